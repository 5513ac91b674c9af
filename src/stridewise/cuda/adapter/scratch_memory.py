"""Memory that a kernel takes for itself, and that no tensor shows. It matters on a named card."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from stridewise._text.frames import SourceLine, own_line
from stridewise._torch.engine import is_in_backward
from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.hollow import Layout, hollow
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.machine import Machine
from stridewise.profiling.watching import Args, tensors_in
from stridewise.trace.usage import Kind

Bound = Callable[[list[Tensor], list[Tensor]], float]  # of the arguments and the results


def _times_the_first(factor: float) -> Bound:
    return lambda given, _: factor * given[0].nbytes


def _strided_copies(given: list[Tensor], _: list[Tensor]) -> float:
    return sum(it.nbytes for it in given if not it.is_contiguous())


def _copies_for_a_product(given: list[Tensor], _: list[Tensor]) -> float:
    """cuBLAS takes rows or columns that lie side by side."""
    return sum(it.nbytes for it in given if it.dim() > 1 and 1 not in it.stride()[-2:])


def _widened(given: list[Tensor], made: list[Tensor]) -> float:
    return 0 if given[0].dtype == made[0].dtype else given[0].numel() * made[0].itemsize


_PRODUCTS = "mm addmm bmm baddbmm mv addmv dot"
# The most that each may take while it runs. Torch's CUDA build showed these on a null driver,
# apart from the convolutions: cuDNN may copy its operands into another layout.
_BOUNDS: dict[str, Bound] = {
    _PRODUCTS: _copies_for_a_product,
    "_softmax _log_softmax _log_softmax_backward_data nll_loss2d_forward": _strided_copies,
    "native_layer_norm native_layer_norm_backward native_group_norm": _strided_copies,
    "_softmax_backward_data": lambda *both: both[0][0].nbytes + _strided_copies(*both),
    "sum cumsum": _widened,
    "sort median randperm": lambda *both: 3 * sum(it.nbytes for it in (*both[0], *both[1])),
    "count_nonzero": lambda given, _: 9 * given[0].numel(),
    "mse_loss smooth_l1_loss binary_cross_entropy logsumexp multinomial": _times_the_first(1),
    "binary_cross_entropy_with_logits embedding_dense_backward": _times_the_first(2),
    "_scaled_dot_product_flash_attention_backward": _times_the_first(4.1),
    "_scaled_dot_product_efficient_attention_backward": _times_the_first(2.1),
    "convolution convolution_backward": lambda given, made: (
        given[0].nbytes + given[1].nbytes + sum(it.nbytes for it in made[:1])
    ),
}


@cache
def _by_operator() -> dict[Any, Bound]:
    """Keyed by the operator, so that a name which torch has changed is an error."""
    return {
        getattr(torch.ops.aten, it): bound
        for names, bound in _BOUNDS.items()
        for it in names.split()
    }


class ScratchMemory:
    def __init__(self, machine: Machine, memory: Memory) -> None:
        self._machine, self._memory = machine, memory
        self._workspaces: dict[tuple[object, ...], Tensor] = {}
        self.highest: tuple[int, SourceLine | None] = (0, None)  # the peak, if the bounds are met

    @property
    def workspace_bytes(self) -> int:
        return sum(it.nbytes for it in self._workspaces.values())

    def after(self, operator: Any, args: Args, result: Any) -> None:
        bound, given = _by_operator().get(operator.overloadpacket), tensors_in(args)
        if bound is None or not any(map(self._memory.on_device, made := tensors_in(result))):
            return
        if bound is _copies_for_a_product:
            self._give_workspace()
        most = self._machine.pools.allocator.allocated + (extra := int(bound(given, made)))
        if extra and most > self.highest[0]:
            self.highest = most, SourceLine.at(*own_line())

    def _give_workspace(self) -> None:
        """Backward runs in a thread of its own on a GPU."""
        user = ("backward" if is_in_backward() else threading.get_ident(), self._machine.current)
        if user in self._workspaces or self._memory.card is None:
            return
        nbytes = self._memory.card.workspace
        with modes_off():
            workspace = hollow(Layout(nbytes, torch.uint8, (nbytes,), (1,), 0), 0)
            self._memory.give_block(workspace.untyped_storage())
        self._workspaces[user] = workspace
        for tracker in self._memory.listeners:
            tracker.inventory.label(workspace, Kind.OTHER, "")

    def close(self) -> None:
        self._workspaces.clear()
