"""One device's memory over time: what was alive at the peak, and enough samples to draw it.

It keeps what is alive, what was alive at the peak and a fixed number of samples. So its own size
does not depend on the length of the run.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

_MOST_SAMPLES = 256
_TIME = attrgetter("time")


class Kind(StrEnum):
    """In the order in which a figure stacks them, from the bottom."""

    PARAMETERS = "parameters"
    OPTIMIZER_STATE = "optimizer state"
    GRADIENTS = "gradients"
    OTHER = "other"
    ACTIVATIONS = "activations"
    TEMPORARIES = "temporaries"


# Reports show a KV cache apart from its kind, which is "activations" or "other".
KV_CACHE = "KV cache"


class Phase(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "the optimizer step"
    NONE = ""


# Memory starts as a temporary. It becomes one of these if it outlives the phase that made it.
KEPT_FROM = {
    Phase.FORWARD: Kind.ACTIVATIONS,
    Phase.BACKWARD: Kind.GRADIENTS,
    Phase.OPTIMIZER: Kind.OPTIMIZER_STATE,
    Phase.NONE: Kind.OTHER,
}


class Site(NamedTuple):
    """Where memory was allocated. With no filename, that is not known."""

    filename: str = ""
    lineno: int = 0
    module: str = ""
    # The innermost line in an installed package that the user's line has called, if there is one.
    library_file: str = ""
    library_lineno: int = 0


@dataclass(slots=True)
class SwitchedOn:
    """One call of a module that has checkpointing switched on."""

    module: str
    is_training: bool
    has_run: bool = False  # a checkpoint
    has_inner: bool = False  # module with a switch, which answers for itself
    builds_a_graph: bool = False
    has_returned: bool = False

    @property
    def is_skipped(self) -> bool:
        """Memory can run out in the call, before the call reaches its checkpoint."""
        is_too_late = self.has_returned or not self.is_training
        return is_too_late and self.builds_a_graph and not (self.has_run or self.has_inner)


@dataclass(slots=True, eq=False)
class Item:
    nbytes: int
    kind: Kind
    site: Site
    module: str = ""  # a gradient belongs to its parameter's module, wherever it was made
    if_kept: Kind | None = None  # while its kind is undecided
    born: int = 0  # 0 if it existed at the start
    outlived_backward: bool = False
    is_kv_cache: bool = False
    node: str = ""  # of autograd, if backward made the item
    checkpointing: SwitchedOn | None = None


@dataclass(slots=True)
class Sample:
    """The fullest moment of a stretch of time. Time counts allocations."""

    time: int
    total: int
    phase: Phase
    by_kind: Counter[str] = field(default_factory=Counter)  # with KV_CACHE


class Moment(NamedTuple):
    time: int = 0
    phase: Phase = Phase.NONE
    site: Site = Site()
    steps_done: tuple[int, ...] = ()  # by each way of counting steps


def most_of(kinds: Collection[Kind], samples: Iterable[Sample]) -> int:
    """The most bytes that these kinds had together."""
    return max(sum(sample.by_kind[kind] for kind in kinds) for sample in samples)


class Usage:
    def __init__(self) -> None:
        self.total = self.peak_bytes = self.start_bytes = self.time = 0
        self.peak = Moment()
        self.alive: dict[Item, None] = {}
        self.by_site: dict[Site, tuple[int, int]] = {}  # bytes and items
        self.ever_made: dict[Site, int] = {}  # bytes
        self._undecided: dict[Kind, set[Item]] = {kind: set() for kind in Kind}
        self._freed_since_peak: list[Item] = []
        self._samples = [Sample(0, 0, Phase.NONE)]
        # Bytes that each sample from a position on still has to get. A loop for each item is slow.
        self._unsettled: defaultdict[tuple[int, str], int] = defaultdict(int)
        self._stretch, self._stretch_ends = 1, 0

    def add_existing(self, item: Item) -> None:
        """It was there all along, even if it is found late."""
        self.alive[item] = None
        self.total += item.nbytes
        self.start_bytes += item.nbytes
        self.peak_bytes += item.nbytes
        for sample in self._samples:
            sample.total += item.nbytes

    def add(self, item: Item, phase: Phase, steps_done: tuple[int, ...]) -> None:
        item.born = self.time = self.time + 1
        self.alive[item] = None
        if item.if_kept:
            self._undecided[item.if_kept].add(item)
        nbytes, items = self.by_site.get(item.site, (0, 0))
        self.by_site[item.site] = (nbytes + item.nbytes, items + 1)
        self.ever_made[item.site] = self.ever_made.get(item.site, 0) + item.nbytes
        self.total += item.nbytes
        if self.total > self.peak_bytes:
            self.peak_bytes, self.peak = self.total, Moment(self.time, phase, item.site, steps_done)
            self._freed_since_peak.clear()
        if self.time > self._stretch_ends or self.total > self._samples[-1].total:
            self._sample(phase)

    def remove(self, item: Item) -> None:
        del self.alive[item]
        self.total -= item.nbytes
        if item.if_kept:
            self._undecided[item.if_kept].discard(item)
            item.if_kept = None
        if item.born:
            nbytes, items = self.by_site[item.site]
            self.by_site[item.site] = (nbytes - item.nbytes, items - 1)
        if item.born <= self.peak.time:
            self._freed_since_peak.append(item)
        if self._samples[-1].time >= item.born:
            self._charge(item)  # only now is its kind final

    def label(self, item: Item, kind: Kind) -> None:
        if item.if_kept:
            self._undecided[item.if_kept].discard(item)
        item.kind, item.if_kept = kind, None

    def keep(self, *kinds: Kind) -> None:
        """A phase has ended, so what it made and did not free is no temporary."""
        for kind in kinds:
            for item in self._undecided[kind]:
                item.kind, item.if_kept = kind, None
            self._undecided[kind].clear()

    def end_backward(self) -> None:
        self.keep(Kind.GRADIENTS)
        for item in self.alive:
            if item.kind is Kind.ACTIVATIONS:
                item.outlived_backward = True

    def at_peak(self) -> list[Item]:
        return [it for it in self.alive if it.born <= self.peak.time] + self._freed_since_peak

    def samples(self) -> list[Sample]:
        """The last one is the present."""
        self._settle()
        samples = [replace(it, by_kind=it.by_kind.copy()) for it in self._samples]
        samples.append(Sample(self.time + 1, self.total, Phase.NONE))
        newest_last = sorted(self.alive, key=lambda it: -it.born)
        alive: Counter[str] = Counter()
        for sample in samples:
            while newest_last and newest_last[-1].born <= sample.time:
                item = newest_last.pop()
                alive[KV_CACHE if item.is_kv_cache else item.if_kept or item.kind] += item.nbytes
            sample.by_kind += alive
        return samples

    def _sample(self, phase: Phase) -> None:
        samples = self._samples
        if self.time > self._stretch_ends:
            if len(samples) > _MOST_SAMPLES:
                self._settle()
                pairs = zip(samples[1::2], samples[2::2], strict=True)
                samples[1:] = [max(pair, key=lambda it: it.total) for pair in pairs]
                self._stretch *= 2
            self._stretch_ends += self._stretch
            samples.append(Sample(self.time, self.total, phase))
        elif self.total > samples[-1].total:
            samples[-1] = Sample(self.time, self.total, phase)

    def _charge(self, item: Item) -> None:
        """Adds a dead item to the samples in which it was alive."""
        kind, last = KV_CACHE if item.is_kv_cache else item.kind, len(self._samples) - 1
        self._samples[last].by_kind[kind] += item.nbytes  # at once: this one may be replaced
        if (first := bisect_left(self._samples, item.born, key=_TIME)) < last:
            self._unsettled[first, kind] += item.nbytes
            self._unsettled[last, kind] -= item.nbytes

    def _settle(self) -> None:
        for kind in {kind for _, kind in self._unsettled}:
            changes = (self._unsettled.get((at, kind), 0) for at in range(len(self._samples)))
            for sample, nbytes in zip(self._samples, accumulate(changes), strict=True):
                if nbytes:
                    sample.by_kind[kind] += nbytes
        self._unsettled.clear()
