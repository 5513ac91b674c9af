"""Memory that NVIDIA's libraries take, and that no tensor shows. It matters on a named card."""

import threading
from typing import Any

import torch
from torch import Tensor

from stridewise._text.frames import SourceLine, own_line
from stridewise._torch.engine import is_in_backward
from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.hollow import Layout, hollow
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.table import Row
from stridewise.cuda.adapter.table.launch import Launch, on_meta
from stridewise.cuda.machine import Machine
from stridewise.profiling.watching import Args, Kwargs, tensors_in
from stridewise.trace.usage import Kind

_ESTIMATED = (
    "The workspaces of cuDNN's convolutions are estimates. They count as reserved memory, and "
    "not as allocated memory. On a nearly full card, ask `stridewise fit` whether the job fits."
)


class Workspaces:
    def __init__(self, machine: Machine, memory: Memory) -> None:
        self._machine, self._memory = machine, memory
        self._of_cublas: dict[tuple[object, ...], Tensor] = {}
        self.highest: tuple[int, SourceLine | None] = (0, None)  # the peak, if the bounds are met

    @property
    def cublas_bytes(self) -> int:
        return sum(workspace.nbytes for workspace in self._of_cublas.values())

    def after(self, func: Any, row: Row, args: Args, kwargs: Kwargs, result: Any) -> None:
        if not (row.uses_cublas or row.may_take or row.workspace):
            return
        if not any(map(self._memory.on_device, made := tensors_in(result))):
            return
        if row.uses_cublas:
            self._give_to_cublas()
        # `fit` looks for the least room that is enough, and there a library gets no workspace.
        if row.workspace and self._machine.pools.demand is None:
            with modes_off():
                operands, options = on_meta(func, args, kwargs)
                launch = Launch(func, tuple(operands), options, self._memory.chip, None, _call)
                nbytes = row.workspace(launch)
            if nbytes:
                self._machine.note(_ESTIMATED)
                self._machine.pools.allocator.lend(nbytes, self._machine.current.lane)
        if row.may_take and (extra := int(row.may_take(tensors_in(args), made))):
            most = self._machine.pools.allocator.allocated + extra
            if most > self.highest[0]:
                self.highest = most, SourceLine.at(*own_line())

    def _give_to_cublas(self) -> None:
        """Backward runs in a thread of its own on a GPU."""
        user = ("backward" if is_in_backward() else threading.get_ident(), self._machine.current)
        if user in self._of_cublas or self._memory.card is None:
            return
        nbytes = self._memory.card.workspace
        with modes_off():
            workspace = hollow(Layout(nbytes, torch.uint8, (nbytes,), (1,), 0), 0)
            self._memory.give_block(workspace.untyped_storage())
        self._of_cublas[user] = workspace
        for tracker in self._memory.listeners:
            tracker.inventory.label(workspace, Kind.OTHER, "")

    def close(self) -> None:
        self._of_cublas.clear()


def _call(func: Any, args: Args, kwargs: Kwargs) -> Any:
    return func(*args, **kwargs)
