"""Decides when a loop has shown enough, and when the whole script has."""

import ast
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NoReturn

from torch import is_grad_enabled
from torch.optim import Optimizer

from stridewise._text.frames import Author, SourceLine, author_of, frames_from, own_line
from stridewise._torch.engine import after_backward, is_in_backward
from stridewise.profiling.tracker import Tracker
from stridewise.running.inside import schedules
from stridewise.running.inside.loop import Loop, Moment
from stridewise.running.inside.source import Reached, Source
from stridewise.running.report import Cause, Doubt, Ending, ShortLoop
from stridewise.trace.allocator import GRAIN, round_up
from stridewise.trace.ids import CPU, SIMULATED
from stridewise.trace.usage import Phase, Site

FEWEST_STEPS = 2  # an optimizer's state exists only after its first step
# Work is counted in operations, so that a verdict does not depend on the computer's speed.
_WORK_OF_A_STEP = 20
_LEAST_WORK, _FREE_WORK, _PATIENT_WORK = 1000, 15_000, 40_000
_SCHEDULED_WORK = 100_000  # for a loop whose iterations may differ
_PATIENT_ITERATIONS, _WAIT_FOR_AN_OPTIMIZER = 8, 300
_STEPS_OF_AN_UNSEEN_LOOP, _SECONDS_WITH_NO_WORK = 30, 60


class Pacer:
    def __init__(
        self,
        tracker: Tracker,
        operations: Callable[[], int],
        stop: Callable[[Ending], NoReturn],
        steps: int | None,
        room: int | None,
    ) -> None:
        """With `steps`, the script stops after those. With only `room`, we choose."""
        self._tracker, self._operations, self._stop = tracker, operations, stop
        self._steps, self._room = steps, room
        self.reached, self.has_evaluated = Reached(), False
        self.short_loops: dict[SourceLine, ShortLoop] = {}
        self.optimizers: weakref.WeakKeyDictionary[Optimizer, SourceLine]
        self.optimizers = weakref.WeakKeyDictionary()
        self.is_cut_short = self.is_scanning = False
        # The iterators that the script calls `next` on, each with the function that gives a batch.
        self.read_by_hand: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.even_data: dict[object, bool] = {}  # its batches have one size; were all of them seen?
        self.has_seen_all_sizes = False  # of some data whose sizes vary
        self._doubts: list[Doubt] = []
        self._schedules: list[schedules.Schedule] = []  # of the loops that did not run whole
        self._collected: list[tuple[SourceLine, int, float]] = []
        self._steps_taken = self._epochs = 0
        self._on_gpu = (0, 0, 0)  # the work so far, and the bytes and tensors that were then alive
        self._idle_since = (0, time.monotonic())
        self._loops: weakref.WeakSet[Loop] = weakref.WeakSet()
        self._whole = self.begin(SourceLine("", 0, ""), None)  # a step is one of its iterations
        tracker.after_step, tracker.after_allocation = self._after_step, self._after_allocation

    def now(self) -> Moment:
        inventory = self._tracker.inventory
        inventory.catch_up()
        if (work := self._work()) != self._on_gpu[0]:
            # As requested, because a block can be larger by chance.
            entries = [it for it in inventory.entries.values() if it.device == SIMULATED]
            nbytes = sum(round_up(it.storage_bytes, GRAIN) for it in entries)
            self._on_gpu = work, nbytes, len(entries)
        started = sum(steps > 0 for steps in self._tracker.steps_of.values())
        return Moment(*self._on_gpu, inventory.usages[CPU].total, started)

    def _work(self) -> int:
        return self._operations() + _WORK_OF_A_STEP * self._steps_taken

    def begin(self, line: SourceLine, length: int | None) -> Loop:
        self._loops.add(loop := Loop(line, length, self.now()))
        return loop

    def innermost_loop(self) -> Loop | None:
        """Of those that are running in the script's own files."""
        loops = (it for it in self._loops if it.is_the_scripts)
        return max(loops, key=lambda it: it.number, default=None)

    def finish(self, loop: Loop) -> None:
        self._loops.discard(loop)
        self._epochs += loop.has_backward
        self.has_seen_all_sizes |= loop.sizes_vary and loop.line not in self.short_loops

    def _after_allocation(self, site: Site, nbytes: int, phase: Phase) -> None:
        frames = (it for it in frames_from(sys._getframe()) if author_of(it) is not Author.TORCH)
        self.reached.allocating.add(frames)
        is_training = is_grad_enabled()
        if phase is Phase.FORWARD:
            self.has_evaluated |= not is_training
        for loop in list(self._loops):
            loop.has_backward |= phase is Phase.BACKWARD
            if phase is Phase.FORWARD or (phase is Phase.NONE and not loop.has_backward):
                place = (site, phase, is_training)
                loop.sizes[place] = max(loop.sizes.get(place, 0), nbytes)
        for line, collected, times in self._collected:
            if 0.5 < nbytes / collected < 2.5:
                self._collected.remove((line, collected, times))
                self._doubts.append(Doubt(Cause.COLLECTED_LESS, line, int(nbytes * times)))
                break

    @property
    def is_training(self) -> bool:
        return self._whole.has_backward or self._steps_taken > 0

    def note_samples(self, loop: Loop, samples: list[Moment]) -> None:
        if leak := loop.leak_among(samples):
            self._doubts.append(Doubt(Cause.GROWS, loop.line, leak * loop.remaining))

    def idle_optimizers(self, steps: int = FEWEST_STEPS) -> list[SourceLine]:
        taken = self._tracker.steps_of
        return [line for it, line in list(self.optimizers.items()) if taken.get(it, 0) < steps]

    # Loops

    def has_shown_enough(self, loop: Loop, can_scan: bool) -> bool:
        """Call it between two iterations. With `can_scan`, the largest item can still be found."""
        work = self._work() - loop.start.work
        if loop.may_never_end:
            self._require_some_work(loop)
        if work < _LEAST_WORK or loop.settled_iterations < (2 if loop.has_short_loops else 3):
            return False
        if self._work() + work * loop.remaining // loop.done <= _FREE_WORK:
            return False  # it is quick to run whole, and then nothing is in doubt
        if loop.has_backward and self.idle_optimizers():
            patience = 2 if loop.has_short_loops else _WAIT_FOR_AN_OPTIMIZER
            return work > _PATIENT_WORK and loop.done > patience
        is_in_doubt = self._may_fill_the_card(loop) or (loop.sizes_vary and not can_scan)
        is_patient = work < _PATIENT_WORK or loop.done < _PATIENT_ITERATIONS
        # If an earlier run of this loop was shortened, its schedule is in doubt already.
        schedule = schedules.NONE if loop.line in self.short_loops else loop.schedule
        can_finish = work * loop.remaining // loop.done < _SCHEDULED_WORK
        if schedule.sizes and can_finish:
            return False
        # Some numbers of a range can be picked. Any other loop has to get there by itself.
        sides = [] if loop.is_a_range else schedule.sides
        is_harmless = all(self.reached.is_harmless(source, side) for source, _, side in sides)
        is_in_doubt |= bool(schedule.sizes) or not is_harmless
        return not (is_patient and is_in_doubt)

    def _may_fill_the_card(self, loop: Loop) -> bool:
        peak = self._tracker.inventory.usages[SIMULATED].peak_bytes
        growth = loop.growth() * loop.remaining
        return growth > max(((self._room or 0) - peak) / 2, peak / 100)

    def _require_some_work(self, loop: Loop) -> None:
        """A loop that waits for something would never show enough."""
        if (work := self._work()) != self._idle_since[0]:
            self._idle_since = work, time.monotonic()
        elif time.monotonic() - max(self._idle_since[1], loop.started) > _SECONDS_WITH_NO_WORK:
            self._doubts.append(Doubt(Cause.WAITS, SourceLine.at(*own_line())))
            self.stop()

    def shorten(self, loop: Loop, ran: int, *, has_seen_all: bool, is_data: bool) -> None:
        for outer in self._loops:
            outer.has_short_loops = True
        self.has_seen_all_sizes |= has_seen_all and loop.sizes_vary
        self._doubts += [
            it for it in loop.doubts() if it.cause is not Cause.SIZES_VARY or not has_seen_all
        ]
        if loop.is_the_scripts:
            self._schedules.append(loop.schedule)
        else:  # the loop that takes these batches is shortened too
            consumer = self.innermost_loop()
            self._schedules.append(consumer.schedule if consumer else schedules.of_a_trainer())
        if collected := loop.collected_on_cpu():
            self._collected.append((loop.line, collected, loop.remaining / loop.done))
        self.short_loops.setdefault(
            loop.line, ShortLoop(loop.line, ran, loop.length, is_data and not has_seen_all)
        )

    # The whole script

    def _after_step(self) -> None:
        self._steps_taken += 1
        if is_in_backward():  # the other parameters have optimizers of their own
            after_backward(self._after_all_steps)
        else:
            self._after_all_steps()

    def _after_all_steps(self) -> None:
        whole, most = self._whole, max(self._tracker.steps_of.values(), default=0)
        if most == whole.done and not self._steps:
            return
        whole.end_iteration(self.now())
        if self._steps:
            has_waited = most >= self._steps + _WAIT_FOR_AN_OPTIMIZER
            is_enough = most >= self._steps and (
                has_waited or not self.idle_optimizers(self._steps)
            )
        elif self._room is None or self._will_end_by_itself():
            is_enough = False
        else:  # the loop is in a library
            whole.has_short_loops = False
            is_enough = whole.done >= _STEPS_OF_AN_UNSEEN_LOOP and self.has_shown_enough(
                whole, self.has_seen_all_sizes
            )
        if is_enough:
            self.stop()

    def _will_end_by_itself(self) -> bool:
        """A library may start a DataLoader again and again. It gets two epochs to evaluate."""
        loops = [it for it in self._loops if it is not self._whole]
        return any(it.is_the_scripts for it in loops) or (bool(loops) and self._epochs < 2)

    def stop(self) -> NoReturn:
        whole = self._whole
        whole.line = SourceLine.at(*own_line())
        whole.sizes_vary &= not self.has_seen_all_sizes
        self._doubts += whole.doubts()
        self.note_what_follows(frames_from(sys._getframe()))
        self._stop(Ending.HAD_ENOUGH)

    def note_what_follows(self, frames: Iterable[FrameType]) -> None:
        """The script stops in these frames."""
        self.is_cut_short = True
        self._schedules.append(schedules.of_a_trainer())
        for frame in (it for it in frames if author_of(it) is Author.USER):
            source = Source.of(frame.f_code.co_filename)
            if source is None or (node := source.node_at(frame)) is None:
                continue
            loops = [it for it in source.ancestors(node) if isinstance(it, ast.For | ast.While)]
            self._schedules += [schedules.of_loop(source.filename, it.lineno) for it in loops]
            later = (it for it in source.after(node) if self._is_missed(source, it, loops))
            self._doubts += [Doubt(Cause.NOT_REACHED, it) for it in map(source.line, later)]

    def _is_missed(
        self, source: Source, statement: ast.stmt, loops: list[ast.For | ast.While]
    ) -> bool:
        is_repeated = any(loop in source.ancestors(statement) for loop in loops[:1])
        return not is_repeated and self.reached.has_missed(source, [statement])

    def doubts(self) -> Iterator[Doubt]:
        yield from self._doubts
        yield from (
            Doubt(Cause.NOT_REACHED, line)
            for it in self._schedules
            for line in it.missed(self.reached)
        )
        yield from (Doubt(Cause.SCHEDULED, line) for it in self._schedules for line in it.sizes)
        if (self.is_cut_short or self.short_loops) and self.is_training:
            yield from (Doubt(Cause.IDLE_OPTIMIZER, line) for line in self.idle_optimizers())
