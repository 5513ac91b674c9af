"""Copies that take their time and their place in a stream, and move no bytes."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.hollow import (
    Layout,
    as_scalar,
    give_bytes,
    has_no_values,
    hollow,
    set_stand_in,
    spread_of,
    stand_in_of,
)
from stridewise.cuda.adapter.memory import Buffer, Memory
from stridewise.cuda.adapter.no_values.known import Known, is_float, is_weight
from stridewise.cuda.adapter.no_values.routing import Routing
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
        self.known, self.routing = Known(), Routing(machine)

    def note_a_read(self, tensor: Tensor | None, why: str = "") -> None:
        """A loop that waits for a value to change would never end."""
        dtype = torch.bool if tensor is None else tensor.dtype
        is_whole = not (is_float(dtype) or dtype is torch.bool)
        guess = Guess.WHOLE_NUMBER if is_whole else Guess.FRACTION
        spread = None if tensor is None or why == "print" else spread_of(tensor)
        if tensor is not None and spread and running.modules:
            if spread.is_count and is_whole:
                self.routing.note_counts(tensor, spread)
            if spread.is_count or dtype is torch.bool:
                guess = Guess.SPREAD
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
        if spread := spread_of(tensor):
            return spread.seen_as(tensor).clone()
        filled = as_scalar(tensor).expand(tensor.shape)
        return filled.contiguous() if tensor.nbytes <= _LARGEST_FILLED else filled

    def _empty_like(self, source: Tensor, **options: Any) -> Tensor:
        layout = Layout.of(torch.empty_like(source, device="meta", **options))
        if has_no_values(source) or (is_weight(source) and not self._memory.on_device(source)):
            return hollow(layout, 1)
        if not self.known.fits_on_gpu(layout.dtype, layout.nbytes):
            return hollow(layout, 1)
        self.known.count([moved := torch.empty_like(source, **options)])
        return moved

    def before_filling(self, to: Tensor) -> None:
        """Known values will replace all the elements, so a buffer for ids becomes known again."""
        storage = to.untyped_storage()
        is_whole = to.is_contiguous() and to.nbytes == storage.nbytes()
        is_for_ids = not is_float(to.dtype) and self.known.fits_on_gpu(to.dtype, to.nbytes)
        if is_whole and is_for_ids and has_no_values(to) and self._memory.on_device(to):
            give_bytes(storage)

    def _fill(self, to: Tensor, source: Tensor) -> None:
        source.expand(to.shape)  # raises if the shapes do not fit
        if not has_no_values(source):
            self.before_filling(to)
        if spread := spread_of(source):
            self.routing.copy(to, source, spread)
        elif has_no_values(to) or has_no_values(source):
            # The first element of a weight could be 0, or anything else.
            is_data = has_no_values(source) or not is_float(source.dtype)
            set_stand_in(to, stand_in_of(source) if is_data else 1)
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
