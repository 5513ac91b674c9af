"""A race is two accesses to a common byte, at least one a write, with nothing to order them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from textwrap import fill
from typing import NamedTuple

from stridewise._text.frames import SourceLine
from stridewise._text.words import count, plain, table
from stridewise.cuda.clocks import HOST, Clock, Lane
from stridewise.cuda.names import StreamNames, by_number
from stridewise.memory import solver
from stridewise.memory.footprint import Footprint, Shape, Strides


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    """Some bytes of a block, with their bounds worked out once."""

    footprint: Footprint
    start: int
    end: int
    is_dense: bool  # it has every byte from start to end, once

    def moved(self, nbytes: int) -> "Region":
        footprint = replace(self.footprint, address=self.footprint.address + nbytes)
        return Region(footprint, self.start + nbytes, self.end + nbytes, self.is_dense)

    def intersects(self, other: "Region") -> bool:
        if self is other:
            return True
        try:
            return solver.intersects(self.footprint, other.footprint)
        except solver.UndecidedError:
            return True  # report a possible race, so that none is missed


@lru_cache(maxsize=4096)
def region_of(shape: Shape, strides: Strides, offset: int, itemsize: int) -> Region:
    """Strides and offset count elements."""
    steps = tuple(step * itemsize for step in strides)
    footprint = Footprint("block", offset * itemsize, tuple(shape), steps, itemsize)
    if 0 in shape:
        return Region(footprint, 0, 0, is_dense=True)
    covered = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != covered:
            return Region(footprint, footprint.start, footprint.end, is_dense=False)
        covered *= size
    return Region(footprint, footprint.start, footprint.end, is_dense=True)


class Origin(NamedTuple):
    caller: SourceLine | None  # the user's own line, if the access is in an installed package
    module: str
    node: str  # of a backward pass


@dataclass(slots=True, eq=False)
class Access:
    """One side of a race: a read or a write, by a stream or by the host."""

    lane: Lane
    is_write: bool
    operation: str
    line: SourceLine
    number: int  # of the operation, in the timeline
    tick: int
    region: Region
    origin: Origin | None = None

    @property
    def stream(self) -> str:
        return by_number(self.lane)

    @property
    def filename(self) -> str:
        return self.line.filename

    @property
    def lineno(self) -> int:
        return self.line.lineno

    def is_before(self, clock: Clock) -> bool:
        return self.tick <= clock.get(self.lane, 0)


class History:
    """The accesses to one block of memory that a later access could race with."""

    __slots__ = ("_filed", "_unfiled", "latest")

    def __init__(self) -> None:
        # By stream, then by size and place, so that n accesses to n slices do not cost n squared.
        self._filed: dict[Lane, dict[int, dict[int, dict[object, Access]]]] = {}
        self._unfiled: dict[object, Access] = {}  # with one stream, nothing is ever filed
        self.latest: dict[Lane, Access] = {}

    def add(self, access: Access) -> None:
        # A wait that covers an access covers the earlier ones of its stream, so keep the last.
        key = (access.lane, access.region, access.is_write)
        self._unfiled[key] = self.latest[access.lane] = access

    def _file(self) -> None:
        for key, access in sorted(self._unfiled.items(), key=lambda item: item[1].tick):
            region = access.region
            scale = (region.end - region.start).bit_length()
            by_place = self._filed.setdefault(access.lane, {}).setdefault(scale, {})
            shelf = by_place.setdefault(region.start >> scale, {})
            shelf.pop(key, None)
            shelf[key] = access
        self._unfiled.clear()

    def conflicts(self, access: Access, clock: Clock) -> Iterator[Access]:
        """For each stream, its last access that races with this one."""
        for stream, latest in self.latest.items():
            if not latest.is_before(clock):
                self._file()
                racing = [
                    earlier
                    for earlier in self._unordered_near(stream, access.region, clock)
                    if (earlier.is_write or access.is_write)
                    and earlier.region.intersects(access.region)
                ]
                if racing:
                    yield max(racing, key=lambda earlier: (earlier.tick, earlier.is_write))

    def _unordered_near(self, stream: Lane, region: Region, clock: Clock) -> Iterator[Access]:
        for scale, by_place in self._filed[stream].items():
            places = range((region.start >> scale) - 1, ((region.end - 1) >> scale) + 1)
            for place in places if len(places) < len(by_place) else by_place:
                for earlier in reversed(by_place.get(place, {}).values()):
                    if earlier.is_before(clock):
                        break
                    yield earlier


def kind_of(first: Access, second: Access) -> str:
    hazard = f"{'W' if second.is_write else 'R'}A{'W' if first.is_write else 'R'}"
    return f"host-{hazard}" if second.lane == HOST else hazard


DETERMINISTIC_FILL = "fill of empty"  # the name of an operation
_IS_A_FILL = (
    "The {} operation is a write because deterministic algorithms are on. torch.empty, resize_ and "
    "similar functions then launch a kernel that fills the new memory. To switch that kernel off, "
    "set torch.utils.deterministic.fill_uninitialized_memory = False."
)
_MOST_IN_FULL, _MOST_LISTED, _MOST_PAIRS = 3, 10, 10_000
_OR_THE_WRITE = (
    " But first check that the write is meant for this memory. If it is not, a wait only hides "
    "the mistake."
)
_WHAT_HAPPENS = {
    "RAW": "a read does not wait for the write before it",
    "WAR": "a write does not wait for the read before it",
    "WAW": "a write does not wait for the write before it",
    "host-RAW": "the CPU reads pinned memory that a copy may not have filled yet",
    "host-WAR": "the CPU overwrites pinned memory that a copy may not have read yet",
    "host-WAW": "the CPU writes to pinned memory that a copy may still be filling",
    "reuse": "a new tensor gets freed memory that another stream may still use",
    "may-reuse": "a new tensor could get freed memory that a stream may still use",
}


@dataclass(frozen=True, repr=False)
class Race:
    kind: str
    first: Access
    second: Access
    owner: Lane | None = None  # for reuse: the stream that the memory belongs to
    names: StreamNames = field(default_factory=StreamNames, compare=False)

    @property
    def what_happens(self) -> str:
        return _WHAT_HAPPENS[self.kind]

    @property
    def missing(self) -> str:
        name = self.names.in_a_sentence
        first, second = name(self.first.lane), name(self.second.lane)
        if self.first.lane in self.names.of_collectives:
            return (
                f"Missing: {second} must wait for the collective. An asynchronous collective "
                "returns a handle, and runs on a stream of its own. Call wait() on that handle "
                "before the 2nd operation. Only the stream that is current at wait() waits."
            )
        if self.second.lane in self.names.of_collectives:
            return (
                "Missing: a collective waits only for the stream that is current when you call it. "
                f"Make that stream wait for {first} first, with wait_stream or wait_event."
            )
        if self.second.lane == HOST:
            return (
                f"Missing: the CPU must wait for {first} before the 2nd operation. Record an event "
                "after the copy, and call synchronize() on that event. wait_stream does not make "
                "the CPU wait."
            )
        if self.owner is not None and self.owner != self.first.lane:
            owner = name(self.owner)
            return (
                f"Missing: the allocator does not know that {first} uses the freed tensor, which "
                f"was allocated on {owner}. Call the tensor's record_stream with {first}, or make "
                f"{owner} wait for {first} before the tensor is freed."
            )
        why = f"A new tensor can get memory that {first} is still using. "
        why = "" if self.owner is None else why
        return (
            f"Missing: {second} must wait for {first}. {why}Call wait_stream or wait_event after "
            "the 1st operation and before the 2nd."
        )

    def sides(self) -> list[list[str]]:
        """For each side: which it is, its stream, what it does, its place, and its code."""
        rows = []
        for order, it in (("1st", self.first), ("2nd", self.second)):
            caller, module, node = it.origin or Origin(None, "", "")
            own = caller or it.line
            code = f"({it.operation})" if own.is_foreign else own.code
            verb = "writes" if it.is_write else "reads"
            rows.append([order, self.names.as_a_label(it.lane), verb, own.place, code])
            if caller:
                rows.append(["", "", "in", it.line.place, it.line.code])
            for kind, name in (("module", module), ("backward node", node)):
                if name:
                    rows.append(["", "", "in", kind, name])
        return rows

    def __repr__(self) -> str:
        advice = self.missing
        sides = {"1st": self.first, "2nd": self.second}
        is_a_collective = self.names.of_collectives & {self.first.lane, self.second.lane}
        if fills := [order for order in sides if sides[order].operation == DETERMINISTIC_FILL]:
            advice += f" {_IS_A_FILL.format(fills[0])}"
        elif self.owner is None and self.kind in ("RAW", "WAR", "WAW") and not is_a_collective:
            advice += _OR_THE_WRITE
        advice = fill(advice, 88, initial_indent="  ", subsequent_indent="  ")
        return plain(f"Race ({self.kind}): {self.what_happens}.\n{table(self.sides())}\n{advice}")


class Races(list[Race]):
    """The races found, each once however often a loop repeats it."""

    def __init__(self) -> None:
        super().__init__()
        self._position: dict[object, int] = {}
        # Every pair of operations that races, by their numbers, with its position in this list.
        self.pairs: dict[tuple[int, int], int] = {}

    def note(self, race: Race) -> None:
        # One early free endangers every later allocation, and is still one bug.
        is_reuse = race.owner is not None
        key = race.first.line if is_reuse else (race.kind, race.first.line, race.second.line)
        position = self._position.setdefault(key, len(self))
        if position == len(self):
            self.append(race)
        elif (self[position].kind, race.kind) == ("may-reuse", "reuse"):
            self.pairs.pop((self[position].first.number, self[position].second.number), None)
            self[position] = race
        if self[position] is race or (race.kind != "may-reuse" and len(self.pairs) < _MOST_PAIRS):
            self.pairs.setdefault((race.first.number, race.second.number), position)

    def __repr__(self) -> str:
        parts = list(map(repr, self[:_MOST_IN_FULL]))
        if rest := self[_MOST_IN_FULL:]:
            rows = [
                [it.kind, it.first.line.place, it.second.line.place] for it in rest[:_MOST_LISTED]
            ]
            if len(rest) > _MOST_LISTED:
                rows.append(["...", "", ""])
            parts.append(plain(f"And {count(len(rest), 'more race')}:\n{table(rows)}"))
        return "\n\n".join(parts) or "No races."
