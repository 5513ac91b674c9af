"""The fused kernels of attention. B is the batch, H the heads, S the length and D a head's size."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch, rounded_up, scratch
from stridewise.cuda.adapter.table.rows import Kernel, give, kernel_of, made_of_steps

_FLOAT = 4  # bytes


def _by_position(tensor: Tensor) -> Tensor:
    """The kernels take B, S, H, D in that order in memory."""
    return tensor.transpose(1, 2).contiguous()


def _gradient_of(tensor: Tensor) -> Tensor:
    batch, heads, length, width = tensor.shape
    return tensor.new_empty(batch, length, heads, width).transpose(1, 2)


def _for_each_head(launch: Launch) -> list[Tensor]:
    """With grouped queries, each head gets a gradient of its own, and those are then added up."""
    heads = launch.query.shape[1]
    parts = [part for part in (launch.key, launch.value) if part.shape[1] != heads]
    return [part.new_empty(len(part), heads, *part.shape[2:]) for part in parts]


@kernel_of("_scaled_dot_product_flash_attention_backward")
def _flash_backward(launch: Launch) -> Any:
    batch, heads, length, width = launch.query.shape
    _copies = _by_position(launch.grad_out), _by_position(launch.out)
    gradients = tuple(torch.empty_like(part) for part in (launch.query, launch.key, launch.value))
    rows = batch * heads * rounded_up(length, 128)
    padded_width = rounded_up(width, 32 if width <= 128 else 64)
    splits = 1
    if torch.are_deterministic_algorithms_enabled():
        splits = -(-launch.chip.processors // (batch * heads))
    _sums = scratch(_FLOAT * rows), scratch(_FLOAT * splits * rows * padded_width)
    _expanded = _for_each_head(launch)
    return gradients


@kernel_of("_scaled_dot_product_efficient_attention.default")
def _efficient(launch: Launch) -> Any:
    results = launch.results()
    if launch.query.dtype is not torch.float32 and launch.value.shape[-1] > 128:
        scratch(_FLOAT * results[0].numel())  # the output no longer fits in registers
    return results


@kernel_of("_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(launch: Launch) -> Any:
    query, key, value, bias = launch.query, launch.key, launch.value, launch.attn_bias
    batch, heads, length, width = query.shape
    _copy = _by_position(launch.grad_out_)
    gradients = [_gradient_of(part) for part in (query, key, value)]
    _expanded = _for_each_head(launch)
    for_bias = None
    if bias is not None and launch.grad_input_mask[3]:
        keys = bias.shape[-1]
        for_bias = bias.new_empty(*bias.shape[:-1], rounded_up(keys, 16))[..., :keys]
    is_half = query.dtype is not torch.float32
    if not is_half:
        (launch.grad_out_ * launch.out).sum(-1)
    widest = max(width, value.shape[-1])
    floats = rounded_up(length, 128 if widest > 64 else 64) * rounded_up(width, 64)
    if is_half and widest > (
        96 if launch.chip.has_little_shared_memory else 128
    ):  # the sums for keys and values no longer fit in registers
        splits = min(-(-key.shape[2] // 64), max(1, 200 // (batch * heads)))
        floats += splits * 64 * (rounded_up(width, 128) + rounded_up(value.shape[-1], 128))
    scratch(_FLOAT * batch * heads * floats)
    return (*gradients, for_bias)


made_of_steps("_safe_softmax")


def _with_heads_second(kernel: Kernel, **renamed: Any) -> Kernel:
    """For the operators below those, which take B, S, H, D."""

    def run(launch: Launch) -> Any:
        if launch.query.dim() != 4:  # packed sequences
            return launch.results()
        launch.given |= {name: find(launch) for name, find in renamed.items()}
        for name in launch.given.keys() & {"grad_out", "grad_out_", "query", "key", "value", "out"}:
            launch.given[name] = launch.given[name].transpose(1, 2)
        results = kernel(launch)
        return *(gradient.transpose(1, 2) for gradient in results[:3]), *results[3:]

    return run


give("_flash_attention_backward", kernel=_with_heads_second(_flash_backward))
give(
    "_efficient_attention_backward",
    kernel=_with_heads_second(
        _efficient_backward,
        attn_bias=lambda launch: launch.bias,
        grad_input_mask=lambda launch: [launch.bias_requires_grad] * 4,
    ),
)
