"""Copies that take their time and their place in a stream, and move no bytes."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.hollow import (
    Layout,
    as_scalar,
    has_no_values,
    hollow,
    keeps_values,
    set_stand_in,
    stand_in_of,
)
from stridewise.cuda.adapter.memory import Buffer, Memory
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.transfers import Transfers
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine
from stridewise.profiling.module_calls import running
from stridewise.trace.settings import MIB

_STAND_IN = (
    "The program read a tensor that has no values, so it got a made-up value. That is usually 1, "
    "or False for a test such as isnan."
)
_LARGEST_FILLED = 16 * MIB
_MOST_READS_IN_A_LOOP = 20_000


class TransfersWithNoValues(Transfers):
    def __init__(self, machine: Machine, memory: Memory) -> None:
        super().__init__(machine, memory)
        self._reads, self._modules_called = 0, 0

    def note_a_read(self, tensor: Tensor | None, why: str = "") -> None:
        """A loop that waits for a value to change would never end."""
        dtype = torch.bool if tensor is None else tensor.dtype
        is_whole = not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
        guess = Guess.WHOLE_NUMBER if is_whole else Guess.FRACTION
        self._machine.note(_STAND_IN, Guess.PRINTED if why == "print" else guess)
        self._memory.before_export()
        self._reads = self._reads + 1 if self._modules_called == running.calls else 0
        self._modules_called = running.calls
        if self._reads > _MOST_READS_IN_A_LOOP:
            self._reads = 0
            what = f"a loop that has read {_MOST_READS_IN_A_LOOP:,} values and called no module"
            raise refusal(f"{what}, with no values", "It may never end. Run it with values=True.")

    def readable(self, tensor: Tensor, why: str) -> Tensor:
        if not has_no_values(tensor):
            return tensor
        self.note_a_read(tensor, why)
        filled = as_scalar(tensor).expand(tensor.shape)
        return filled.contiguous() if tensor.nbytes <= _LARGEST_FILLED else filled

    def _empty_like(self, source: Tensor, **options: Any) -> Tensor:
        layout = Layout.of(torch.empty_like(source, device="meta", **options))
        is_known = not has_no_values(source) and keeps_values(layout.dtype, layout.nbytes)
        return torch.empty_like(source, **options) if is_known else hollow(layout, 1)

    def _fill(self, to: Tensor, source: Tensor) -> None:
        source.expand(to.shape)  # raises if the shapes do not fit
        if has_no_values(to) or has_no_values(source):
            set_stand_in(to, stand_in_of(source))
        else:
            self._memory.before_write(to)
            to.copy_(source)

    def _upload(self, to: Tensor, target: Buffer, source: Tensor, pinned: Buffer | None) -> None:
        self._fill(to, source)
        touches = target.touch(to, True) + (pinned.touch(source, False) if pinned else [])
        upload = self._machine.launch("upload", "to GPU", touches, None)
        upload.is_pageable = not self._memory.is_pinned(source)

    def _download(self, to: Tensor, pinned: Buffer | None, source: Tensor, origin: Buffer) -> None:
        self._fill(to, source)
        touches = origin.touch(source, False) + (pinned.touch(to, True) if pinned else [])
        self._machine.launch("download", "to CPU", touches, None)
