"""One run of a loop: whether more iterations could show anything new, and what stays in doubt."""

import time
from collections.abc import Hashable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

from stridewise._text.frames import SourceLine
from stridewise.running.inside.schedules import NONE
from stridewise.running.report import Cause, Doubt

HORIZON = 100_000  # iterations that we assume of a loop whose length is not known
_SAME_SIZE = 0.005
_numbers = count()


class Moment(NamedTuple):
    work: int  # operations so far
    allocated: int
    tensors: int
    on_cpu: int
    optimizers_started: int  # that have made their state


Sizes = dict[Hashable, int]  # the largest allocation that each place made in forward


class Loop:
    def __init__(self, line: SourceLine, length: int | None, now: Moment) -> None:
        self.line, self.length, self.start = line, length, now
        self.done, self.number = 0, next(_numbers)
        self.has_backward = self.has_short_loops = self.sizes_vary = False
        self.is_the_scripts = False  # as against a DataLoader's, which a library may start again
        self.is_a_range = self.may_never_end = False
        self.schedule, self.started = NONE, time.monotonic()
        self.sizes: Sizes = {}
        self._earlier_sizes: Sizes = {}
        self._ends: list[Moment] = []  # since the last optimizer made its state

    def end_iteration(self, now: Moment) -> None:
        self.done += 1
        if self._ends and self._ends[-1].optimizers_started != now.optimizers_started:
            self._ends.clear()
        if now.work > self.start.work:
            self._ends.append(now)
        shared = self.sizes.keys() & self._earlier_sizes.keys()
        before = sum(self._earlier_sizes[it] for it in shared)
        change = sum(self.sizes[it] for it in shared) - before
        # The first iteration may also make what later ones reuse.
        self.sizes_vary |= (change if self.done == 2 else abs(change)) > _SAME_SIZE * before
        self._earlier_sizes.update(self.sizes)
        self.sizes = {}

    @property
    def settled_iterations(self) -> int:
        return len(self._ends)

    @property
    def remaining(self) -> int:
        return HORIZON if self.length is None else max(self.length - self.done, 0)

    def growth(self) -> int:
        """Bytes for each iteration. Tensors pile up, or only ever get larger."""
        ends = self._ends[len(self._ends) > 2 :]  # the second often keeps what the first did not
        if len(ends) < 2:
            return 0
        early, late = ends[: len(ends) // 2], ends[len(ends) // 2 :]
        rise = min(it.allocated for it in late) - min(it.allocated for it in early)
        piles_up = min(it.tensors for it in late) > min(it.tensors for it in early)
        never_falls = all(a.allocated < b.allocated for a, b in pairwise(ends))
        return max(rise, 0) // len(early) if piles_up or never_falls else 0

    def leak_among(self, samples: list[Moment]) -> int:
        """Bytes that pile up now and then, as seen in the iterations that we picked."""
        ends = [*self._ends[-1:], *samples]
        rises = [b.allocated - a.allocated for a, b in pairwise(ends) if b.tensors > a.tensors]
        is_kept = len(rises) > 1 and ends[-1].tensors - ends[0].tensors >= len(rises)
        return max([*rises, 0]) if is_kept else 0

    def collected_on_cpu(self) -> int:
        ends = self._ends
        is_rising = len(ends) > 1 and all(a.on_cpu < b.on_cpu for a, b in pairwise(ends))
        return ends[-1].on_cpu - self.start.on_cpu if is_rising else 0

    def doubts(self) -> Iterator[Doubt]:
        """If it ends now."""
        if growth := self.growth() * self.remaining:
            yield Doubt(Cause.GROWS, self.line, growth)
        if self.sizes_vary:
            yield Doubt(Cause.SIZES_VARY, self.line)
