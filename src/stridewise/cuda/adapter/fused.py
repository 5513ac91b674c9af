"""Functions for which a GPU has fused kernels, which save less for backward than the CPU's do."""

from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import below_autograd, operator_named, suggested_format
from stridewise.cuda.adapter.table.normalization import takes_cudnn_batch_norm

_RMS_NORM = operator_named("_fused_rms_norm")
_RMS_NORM_BACKWARD = operator_named("_fused_rms_norm_backward")


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """A GPU saves a mask of bools, where the CPU saves floats."""
    if train and 0 < p < 1 and input.numel():
        return torch.native_dropout(input, p, train)[0]
    return torch.dropout(input, p, train)


def batch_norm(input: Tensor, weight: Tensor | None, *rest: Any, **options: Any) -> Tensor:
    """cuDNN needs a contiguous input, and that copy is what backward keeps."""
    if takes_cudnn_batch_norm(input, weight):
        input = input.contiguous(memory_format=suggested_format(input))
    return torch.batch_norm(input, weight, *rest, **options)


def group_norm(input: Tensor, *rest: Any, **options: Any) -> Tensor:
    """Before torch 2.14, backward keeps a contiguous copy of the input."""
    input = input.contiguous() if torch.__version__ < "2.14" else input
    return torch.group_norm(input, *rest, **options)


def softmax(
    original: Any, /, input: Tensor, dim: int, dtype: torch.dtype | None = None, **options: Any
) -> Any:
    """From float16 to float32, the kernel converts as it goes."""
    if (input.dtype, dtype) == (torch.float16, torch.float32) and not options:
        return operator_named(f"_{original.__name__}")(input, dim, True)
    return original(input, dim, dtype=dtype, **options)


def linear(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """For a strided input. Under a dispatch mode, torch would not add the bias in place."""
    return torch.matmul(input, weight.t()).add_(bias)


def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Any:
    shape = tuple(normalized_shape)
    is_wrong = not shape or shape != input.shape[-len(shape) :]  # torch has the error for that
    is_mixed = weight is not None and (weight.dtype, weight.shape) != (input.dtype, shape)
    if is_wrong or is_mixed or not input.is_floating_point():  # a GPU does not fuse these either
        return torch.rms_norm(input, normalized_shape, weight, eps)
    return _RmsNorm.apply(input, shape, weight, eps)  # type: ignore[no-untyped-call]


class _RmsNorm(torch.autograd.Function):
    """For a tensor on the CPU, autograd would take the fused operator apart."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: Any, weight: Tensor | None, eps: float | None) -> Any:
        with below_autograd():
            output, factors = _RMS_NORM(x, shape, weight, eps)
        ctx.save_for_backward(x, factors, weight)
        ctx.shape, ctx.eps = shape, eps
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, factors, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad[::2]
        if torch.is_grad_enabled():  # for a second derivative, a GPU takes the plain operators too
            learning = [
                part for part, is_wanted in zip((x, weight), wanted, strict=True) if is_wanted
            ]
            output, _ = _RMS_NORM(x, ctx.shape, weight, ctx.eps)
            found = iter(torch.autograd.grad(output, learning, gradient, create_graph=True))
            for_x, for_weight = (next(found) if is_wanted else None for is_wanted in wanted)
        else:
            for_x, for_weight = _RMS_NORM_BACKWARD(gradient, x, ctx.shape, factors, weight, wanted)
        return for_x, None, for_weight, None
