"""Operators that work element by element, and yet make a temporary."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of, made_of_steps, temporaries


@kernel_of("equal")
def _equal(launch: Launch) -> None:
    if launch.self.shape == launch.other.shape:
        torch.empty_like(launch.self, dtype=torch.bool)


@kernel_of("allclose")
def _allclose(launch: Launch) -> None:
    torch.isclose(launch.self, launch.other)


@kernel_of("native_dropout.default")
def _dropout(launch: Launch) -> Any:
    """The mask is allocated first, and that order decides which blocks are split."""
    mask = torch.empty_like(launch.input, dtype=torch.bool)
    return torch.empty_like(launch.input), mask


@kernel_of("log_sigmoid_forward.default")
def _log_sigmoid(launch: Launch) -> Any:
    """Only the CPU keeps a buffer for backward."""
    return torch.empty_like(launch.self), launch.self.new_empty(0)


def _log_sigmoid_backward(gradient: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    return gradient * torch.sigmoid(-x)


give(
    "log_sigmoid_forward.default",
    on_cpu=lambda x: (torch.nn.functional.logsigmoid(x), x.new_empty(0)),
)
give(
    "log_sigmoid_backward.default",
    on_cpu=_log_sigmoid_backward,
    kernel=lambda launch: torch.empty_like(launch.grad_output),
)
temporaries("bernoulli.default", lambda launch: launch.self.float())
temporaries(
    "normal.Tensor_float normal.float_Tensor", lambda launch: torch.empty_like(launch.tensors[0])
)
temporaries("normal.Tensor_Tensor", lambda launch: launch.std.contiguous())  # to check its sign
temporaries("pow.Tensor_Scalar", lambda launch: launch.self.to(launch.shapes().dtype))
temporaries("ldexp.Tensor", lambda launch: launch.other.is_floating_point() and launch.other.exp2())
made_of_steps("isinf mvlgamma")
