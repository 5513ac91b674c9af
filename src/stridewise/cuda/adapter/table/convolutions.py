"""Convolutions."""

from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import suggested_format
from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _in_format_of(launch: Launch, result: Tensor | None) -> Tensor | None:
    """cuDNN answers in channels_last if either is so. The meta kernel knows no device."""
    if result is not None and result.dim() in _CHANNELS_LAST:
        last = _CHANNELS_LAST[result.dim()]
        if last in (suggested_format(launch.input), suggested_format(launch.weight)):
            order = [0, *range(2, result.dim()), 1]
            strides = torch.empty_permuted(result.shape, order, device="meta").stride()
            return result.as_strided_(result.shape, strides)
    return result


@kernel_of("convolution.default")
def _forward(launch: Launch) -> Any:
    return _in_format_of(launch, launch.results())


@kernel_of("convolution_backward.default")
def _backward(launch: Launch) -> Any:
    *gradients, for_bias = launch.results()
    return (*[_in_format_of(launch, gradient) for gradient in gradients], for_bias)


# cuDNN may copy its operands into another layout.
give(
    "convolution convolution_backward",
    may_take=lambda given, made: sum(tensor.nbytes for tensor in (*given[:2], *made[:1])),
)
