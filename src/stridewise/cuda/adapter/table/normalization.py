"""Softmax and the normalization layers."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import decompose, modes_off, operator_named, suggested_format
from stridewise.cuda.adapter.table.launch import Launch, scratch
from stridewise.cuda.adapter.table.rows import copies_first, give, kernel_of, temporaries

_RMS_NORM = operator_named("_fused_rms_norm")


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


@kernel_of("_fused_rms_norm")
def _rms_norm(launch: Launch) -> Any:
    x, dims, _copies = launch.input, len(launch.normalized_shape), launch.contiguous()
    return x.new_empty(x.shape), x.new_empty(*x.shape[:-dims], *[1] * dims, dtype=_wide(x))


def _rms_norm_backward(
    gradient: Tensor, x: Tensor, shape: Any, factors: Tensor, weight: Tensor | None, wanted: Any
) -> Any:
    normalized, upstream = x * factors, gradient.to(_wide(x))
    weighted = upstream if weight is None else upstream * weight
    along = (weighted * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
    for_x = ((weighted - normalized * along) * factors).to(x.dtype).contiguous()
    for_weight = (upstream * normalized).sum_to_size(shape).to(x.dtype)
    return for_x if wanted[0] else None, for_weight if wanted[1] else None


give("_fused_rms_norm", is_fused=True, on_cpu=lambda *args: decompose(_RMS_NORM, args, {}))
give("_fused_rms_norm_backward", on_cpu=_rms_norm_backward)
copies_first("_fused_rms_norm_backward native_layer_norm")


def _softmax(operator: Any, /, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return operator(x.float() if half_to_float else x, dim, False)


def _softmax_backward(operator: Any, /, *args: Any) -> Any:
    gradient, output, dim, dtype = args
    return operator(gradient, output, dim, output.dtype).to(dtype)


for _name in ("_softmax", "_log_softmax"):
    give(f"{_name}.default", on_cpu=partial(_softmax, operator_named(_name)))
    _name += "_backward_data"
    give(f"{_name}.default", on_cpu=partial(_softmax_backward, operator_named(_name)))
temporaries("_softmax _log_softmax _log_softmax_backward_data", Launch.contiguous)
temporaries(
    "_softmax_backward_data",
    lambda launch: (
        product := launch.grad_output * launch.output,
        product.contiguous(),
        launch.output.contiguous(),
    ),
)


def _in_its_format(tensor: Tensor, model: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=suggested_format(model))


def _by_channel(tensor: Tensor) -> Tensor:
    return tensor.reshape(*tensor.shape[:2], -1) if tensor.numel() else tensor


def _batch_norm_copies(launch: Launch) -> object:
    x, is_last = launch.input, suggested_format(launch.input) != torch.contiguous_format
    _, for_weight, for_bias = launch.output_mask
    has_no_bias = for_weight and not for_bias
    is_in_cudnn = x.is_contiguous() and takes_cudnn_batch_norm(x, launch.weight) and not has_no_bias
    if launch.train and (is_last or is_in_cudnn):
        return _in_its_format(launch.grad_out, x)
    if is_last:
        return torch.empty_like(x)
    return _by_channel(x), _by_channel(launch.grad_out)


def takes_cudnn_batch_norm(x: Tensor, weight: Tensor | None) -> bool:
    has_floats = weight is not None and weight.dtype in (torch.float32, torch.float64)
    return torch.backends.cudnn.enabled and has_floats and x.dtype != torch.bfloat16 and x.dim() > 2


@kernel_of("native_batch_norm_backward.default")
def _batch_norm_backward(launch: Launch) -> Any:
    for_x, *rest = launch.results()
    _batch_norm_copies(launch)
    return _laid_out(for_x, suggested_format(launch.input)), *rest


def _laid_out(result: Tensor | None, layout: torch.memory_format) -> Tensor | None:
    if result is None:
        return None
    with modes_off():
        strides = torch.empty_like(result, memory_format=layout).stride()
    return result.as_strided_(result.shape, strides)


@kernel_of("native_group_norm.default native_group_norm_backward.default")
def _group_norm(launch: Launch) -> Any:
    """Unlike the CPU, a GPU has no kernel for channels_last."""
    _copies = launch.contiguous()
    first, *rest = launch.results()
    if "grad_out" in launch.given and (launch.HxW > 1 or torch.__version__ < "2.14"):
        scratch(2 * launch.N * launch.C * _wide(launch.input).itemsize)  # two sums for each channel
    return _laid_out(first, torch.contiguous_format), *rest


@kernel_of("native_layer_norm_backward.default")
def _layer_norm_backward(launch: Launch) -> Any:
    _copies, results = launch.contiguous(), launch.results()
    width = math.prod(launch.normalized_shape)
    rows = launch.input.numel() // max(width, 1)
    if rows > 2**16 and width // 32 < launch.chip.processors // 2:  # it adds up in two rounds
        blocks = min(2**15 // math.ceil(width / 32), math.ceil(rows / 32))
        partial_sums = [part.new_empty(blocks, width) for part in results[1:] if part is not None]
        for part in partial_sums:
            part.sum(0)
    return results


@kernel_of("native_batch_norm.default")
def _batch_norm(launch: Launch) -> Any:
    """Without cuDNN, the output has the strides of the input."""
    output, *statistics = launch.results()
    with modes_off():
        strides = torch.empty_like(launch.input).stride()
    return output.as_strided_(output.shape, strides), *statistics


give("native_group_norm.default native_group_norm_backward.default", has_own_layout=True)
