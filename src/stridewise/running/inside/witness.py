"""Collects, while the script runs, what a verdict on its memory needs."""

from collections.abc import Iterator
from pathlib import Path

from stridewise._text.frames import (
    Author,
    SourceLine,
    author_of,
    calling_frame,
    own_line,
    users_frame,
)
from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.no_values.transfers import TransfersWithNoValues
from stridewise.cuda.cards import CONTEXT
from stridewise.cuda.guesses import Guess
from stridewise.cuda.world import GPUS_IN_A_MACHINE, MOST_FOR_NCCL, NCCL
from stridewise.profiling.module_calls import running
from stridewise.profiling.result import Findings
from stridewise.running.inside.made_up import MadeUp
from stridewise.running.inside.pacing import Pacer
from stridewise.running.report import Cause, Doubt, Need, Shortage
from stridewise.running.request import HAS_READ_A_VALUE
from stridewise.trace.demand import Demand
from stridewise.trace.usage import Kind, most_of

_CEILING = 2**43  # a script that asks for more and more must run out in the end
_MOST_SHORTAGES = 100
_FOR_ANY_KERNEL = (Kind.PARAMETERS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE)
_SMALLER = {
    Guess.LARGEST_SIZE: Cause.LARGEST_SIZE,
    Guess.COMPILED: Cause.COMPILED,
    Guess.OTHER_KERNEL: Cause.OTHER_KERNEL,
}


class Witness:
    def __init__(self, gpu: Device, pacer: Pacer, channel: Path, *, finds_need: bool) -> None:
        self.shortages: list[Shortage] = []
        self.has_read_values = False
        self._gpu, self._pacer, self._channel = gpu, pacer, channel
        self._allocator, self._made_up = gpu.machine.pools.allocator, MadeUp(pacer.reached)
        self._guesses: dict[Guess, tuple[SourceLine, int]] = {}  # with the peak until then
        self._allocator.when_full, gpu.machine.on_guess = self._note_shortage, self._note_guess
        if finds_need:
            self._allocator.ceiling, gpu.machine.pools.demand = _CEILING, Demand()

    def _note_shortage(self, nbytes: int) -> None:
        if len(self.shortages) < _MOST_SHORTAGES:
            self.shortages.append(Shortage(SourceLine.at(*own_line()), nbytes))

    def _note_guess(self, guess: Guess) -> None:
        peak = self._allocator.most_ever_allocated
        if guess not in (Guess.PRINTED, Guess.FRACTION, Guess.WHOLE_NUMBER, Guess.SPREAD):
            if guess not in self._guesses:
                self._guesses[guess] = SourceLine.at(*own_line()), peak
            return
        if not self.has_read_values:
            self.has_read_values = True
            (self._channel / HAS_READ_A_VALUE).touch()
        # Outside a model, a library reads values to log them, and to choose what to save.
        frame = calling_frame() if running.modules else users_frame()
        if (
            guess is not Guess.PRINTED
            and frame
            and (running.modules or author_of(frame) is Author.USER)
        ):
            self._made_up.note_read(frame, guess, peak)

    def doubts(self, found: Findings) -> Iterator[tuple[Doubt, int]]:
        """Each with the peak up to the moment when it began."""
        yield from self._made_up.doubts(
            has_few_steps=self._pacer.is_training and bool(self._pacer.idle_optimizers())
        )
        for guess, (line, peak) in self._guesses.items():
            if guess is Guess.RECURRENT:  # cuDNN also packs the weights, and takes a workspace
                yield Doubt(Cause.RECURRENT, line, found.peak_bytes, may_be_less=True), peak
            elif guess is Guess.GRAPHS:
                pool = most_of((Kind.ACTIVATIONS, Kind.TEMPORARIES), found.samples)
                yield Doubt(Cause.GRAPHS, line, pool), peak
            elif guess is Guess.REFUSED:
                yield Doubt(Cause.SKIPPED, line), found.peak_bytes
            else:
                yield Doubt(_SMALLER[guess], line, 0, may_be_less=True), peak
        if isinstance(transfers := self._gpu.transfers, TransfersWithNoValues):
            for line, more, may_be_less in transfers.routing.unevenness():
                yield (
                    Doubt(
                        Cause.UNEVEN if more is not None else Cause.FEW_TOKENS,
                        line,
                        more,
                        may_be_less,
                    ),
                    transfers.routing.peak_before,
                )
        yield from ((doubt, found.peak_bytes) for doubt in self._about_the_ranks())
        most, kernel = self._gpu.kernels.workspaces.highest
        if kernel and most > found.peak_bytes:
            yield Doubt(Cause.INSIDE_A_KERNEL, kernel, most - found.peak_bytes), found.peak_bytes

    def _about_the_ranks(self) -> Iterator[Doubt]:
        world = self._gpu.machine.world
        if world.first_collective:
            more = world.communicators * (MOST_FOR_NCCL - NCCL)
            yield Doubt(Cause.NCCL, world.first_collective, more)
        if world.stray and world.has_a_group:
            each = world.stray_bytes or self._allocator.most_ever_reserved
            others = min(world.size, GPUS_IN_A_MACHINE) - 1
            yield Doubt(Cause.SHARED_GPU, world.stray, others * (each + CONTEXT))

    def need(self, found: Findings, certain: int, *, advises: bool = False) -> Need | None:
        pools = self._gpu.machine.pools
        if pools.demand is None:
            return None
        model = sum(row.nbytes for row in found.at_peak if row.kind in _FOR_ANY_KERNEL)
        room = pools.demand.room_needed(self._allocator)
        nccl = self._gpu.machine.world.communicators * NCCL
        can_expand = advises and not self._allocator.settings.is_expandable
        expandable = pools.demand.room_if_expandable(self._allocator) if can_expand else None
        return Need(
            room, self._gpu.kernels.workspaces.cublas_bytes, max(certain, model), nccl, expandable
        )
