"""What the checks of an exercise on streams or on ranks import, beside `stridewise.checks`.

Such a file sets `SIMULATED = True`, so that the learner's file is imported under the simulator too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from stridewise._text.evidence import Drawing, EvidenceError, Table
from stridewise._text.frames import SourceLine
from stridewise._torch.process import import_compiler
from stridewise.checks import timeline_excerpts
from stridewise.checks.ranks import as_the_only_rank, on_every_rank, simulated_job
from stridewise.course.rules import BrokenRuleError, Rule
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.refusals import NotSimulatedError
from stridewise.cuda.adapter.simulation import Simulation, simulate_cuda
from stridewise.cuda.adapter.streams import hold_stream, stream_names
from stridewise.cuda.adapter.transfers import BLOCKING_COPY, THROUGH_A_TEMPORARY
from stridewise.cuda.timeline import CYCLES_PER_MICROSECOND, Operation, Timeline
from stridewise.figures import timeline_drawing

__all__ = [
    "THROUGH_A_TEMPORARY",
    "NotSimulatedError",
    "as_the_only_rank",
    "assert_host_not_blocked",
    "assert_no_race",
    "busy",
    "default_stream",
    "fail_with_timeline",
    "launched_during",
    "name_of",
    "new_stream",
    "on_every_rank",
    "read_back",
    "running_simulation",
    "simulate_cuda",
    "simulated_job",
]

import_compiler()  # it takes seconds, which should not count against the learner

_MOST_ROWS = 24
_LONGEST_CODE = 26  # so that three lanes fit in 80 columns
_STREAMS_CAN_WAIT = (
    "synchronize() makes the CPU wait. To make only a stream wait, use wait_stream or wait_event."
)
_WHY_IT_BLOCKS = {
    "print": "To print a tensor, the CPU has to read its values, so it first waits for the current "
    "stream. That delay can hide a race by accident. The race returns when you remove the print.",
    "time.sleep()": "A sleep only lets time pass. It does not wait for any work. On a busier GPU, "
    "the work will still be running when the sleep ends.",
    "torch.cuda.synchronize()": "That call stops the CPU until every stream has finished. The CPU "
    "cannot launch more work during that time, so nothing overlaps.",
    "stream.synchronize()": _STREAMS_CAN_WAIT,
    "event.synchronize()": _STREAMS_CAN_WAIT,
    "polling": "Calling query() in a loop makes the CPU wait, just as synchronize() does.",
    "empty_cache": "To give memory back to the driver, the CPU has to wait for the GPU.",
    BLOCKING_COPY: "A copy between the CPU and the GPU makes the CPU wait for the current "
    "stream, unless you pass non_blocking=True and the CPU tensor is pinned.",
}
_PAGEABLE = (
    "The source of this copy is not pinned, so the CPU may have to wait, even with "
    "non_blocking=True. If you clone or convert a pinned tensor, the result is not pinned."
)
_READS_A_VALUE = "The CPU needs a value from the GPU, so it waits for the current stream."


def default_stream() -> torch.cuda.Stream:
    """Looked up at the call, so that a case made outside the simulation gets the simulated one."""
    return torch.cuda.default_stream()


def new_stream(description: str = "the caller's stream") -> torch.cuda.Stream:
    """From another pool than an answer's ordinary streams, so that it is never one of them.

    A diagnosis uses the description, unless the answer has a name of its own for the stream.
    """
    stream: Any = torch.cuda.Stream(priority=-1)
    stream_names().describe(stream.lane, description)
    return cast(torch.cuda.Stream, stream)


def name_of(stream: Any) -> str:
    """What a sentence calls a stream, or an operation's `lane`. Call it inside the simulation."""
    return stream_names().in_a_sentence(getattr(stream, "lane", stream))


def running_simulation() -> Simulation:
    """For a generator's `use`, which is called inside a simulation."""
    return Simulation.of(active.require())


def busy(microseconds: int = 10_000) -> None:
    """Hold the current stream back, so that what is launched next is still pending."""
    hold_stream(microseconds * CYCLES_PER_MICROSECOND)


def read_back(tensor: torch.Tensor) -> torch.Tensor:
    """The values once all work is done. This waits for everything, so it hides a missing wait."""
    torch.cuda.synchronize()
    return tensor.detach().to("cpu", copy=True)


def _drawn(timeline: Timeline) -> Drawing:
    return timeline_drawing.draw(timeline, _MOST_ROWS, _LONGEST_CODE)


def _quoted(line: SourceLine) -> Table:
    return Table([[line.place, line.code]])


def fail_with_timeline(gpu: Simulation, sentence: str, *shown: Operation) -> None:
    """Draws these operations, and the waits that the answer asked for while it launched them."""
    raise EvidenceError(f"{sentence}.", _drawn(timeline_excerpts.only(shown, gpu.timeline)))


def assert_no_race(gpu: Simulation) -> None:
    """Shows the first race. If the code also sleeps or prints, says why that is no cure."""
    if gpu.races:
        idled = dict.fromkeys(stall.why for stall in gpu.timeline.stalls if not stall.on)
        race = gpu.races[0]
        raise BrokenRuleError(
            Rule.NO_RACE,
            f"The simulator found a race: {race.what_happens}.",
            Table(race.sides()),
            _drawn(timeline_excerpts.around(race, gpu.timeline)),
            race.missing,
            *(_WHY_IT_BLOCKS[why] for why in idled),
        )


@contextmanager
def assert_host_not_blocked(gpu: Simulation, *, allowing: tuple[str, ...] = ()) -> Iterator[None]:
    """No call in the block stops the host, except for the reasons (`Stall.why`) allowed.

    It judges the calls, not the time lost: a wait that happened to be short still counts. Stalls on
    a check's own lines, as in a callback that reads a value, are not the learner's. Nor is a copy
    through a temporary, which comes from the layout that the check chose.
    """
    stalls = gpu.timeline.stalls
    before = len(stalls)
    with launched_during(gpu) as launched:
        yield
    for stall in stalls[before:]:
        if stall.why not in (*allowing, THROUGH_A_TEMPORARY) and not stall.line.is_foreign:
            why = _WHY_IT_BLOCKS.get(stall.why, _READS_A_VALUE)
            raise EvidenceError("The CPU waits at this line:", _quoted(stall.line), why)
    for copy in launched:
        if copy.is_pageable and not copy.line.is_foreign:
            sentence = "The CPU may have to wait at this line:"
            raise EvidenceError(sentence, _quoted(copy.line), _PAGEABLE)


@contextmanager
def launched_during(gpu: Simulation) -> Iterator[list[Operation]]:
    """Afterwards, the list holds what the block launched: `lane`, `kind`, `start`, `end`."""
    launched: list[Operation] = []
    before = len(gpu.timeline.operations)
    yield launched
    launched += gpu.timeline.operations[before:]
