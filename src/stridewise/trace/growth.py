"""Which places hold more memory at the end of each step than at the end of the step before."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Place = TypeVar("Place", bound=Hashable)

# One rise is not growth: the second step often keeps something that the first did not.
_FEWEST_RISES = 2
FEWEST_STEPS = _FEWEST_RISES + 1
_MOST_HOLDERS = 3


@dataclass(slots=True)
class _Rises:
    """The steps at which a number was higher than ever before."""

    highest: int
    last_step: int = 1
    times: int = 0
    longest_gap: int = 0

    def note(self, value: int, step: int) -> None:
        if value > self.highest:
            if self.times:
                self.longest_gap = max(self.longest_gap, step - self.last_step)
            self.highest, self.last_step, self.times = value, step, self.times + 1

    def go_on(self, step: int) -> bool:
        """A cache that has filled up has stopped rising."""
        return self.times >= _FEWEST_RISES and step - self.last_step <= self.longest_gap


@dataclass(slots=True)
class _Trend:
    first_bytes: int
    last_bytes: int
    of_bytes: _Rises
    of_items: _Rises
    last_requested: int = 0
    has_shrunk: bool = False
    first_used: tuple[int, int] | None = None  # the step and the bytes

    def bytes_per_step(self, steps: int) -> int:
        step, nbytes = 1, self.first_bytes
        # A tensor that gets larger may come from another line at first. Its start is no growth.
        is_one_tensor = not self.of_items.go_on(steps)
        if is_one_tensor and self.first_used and self.first_used[1] < self.last_bytes:
            step, nbytes = self.first_used
        return -(-(self.last_bytes - nbytes) // (steps - step))


@dataclass
class Growth(Generic[Place]):
    steps: int = 0
    _trends: dict[Place, _Trend] = field(default_factory=dict)

    def end_step(
        self, alive: Mapping[Place, tuple[int, int]], padding: Mapping[Place, int] | None = None
    ) -> None:
        """`alive` gives the bytes and the number of items of every place that was ever used.

        `padding` is the part of those bytes that nothing asked for. A GPU's allocator may give a
        tensor a larger block than it gives to the larger tensor of the next step.
        """
        self.steps += 1
        for place, (nbytes, items) in alive.items():
            requested = nbytes - (padding.get(place, 0) if padding else 0)
            if (trend := self._trends.get(place)) is None:
                start, count = (nbytes, items) if self.steps == 1 else (0, 0)
                of_bytes = _Rises(min(start, requested))
                trend = self._trends[place] = _Trend(start, start, of_bytes, _Rises(count))
            if nbytes and not trend.first_used:
                trend.first_used = self.steps, nbytes
            trend.has_shrunk |= requested < trend.last_requested
            trend.last_bytes, trend.last_requested = nbytes, requested
            trend.of_bytes.note(requested, self.steps)
            trend.of_items.note(items, self.steps)

    def risen(self) -> set[Place]:
        """The places that hold more than they did, whether or not they go on growing."""
        return {
            place for place, trend in self._trends.items() if trend.last_bytes > trend.first_bytes
        }

    def bytes_per_step(self) -> dict[Place, int]:
        """Tensors pile up, or only ever get larger. Batches of many sizes do neither."""
        return {
            place: it.bytes_per_step(self.steps)
            for place, it in self._trends.items()
            if it.last_bytes > it.first_bytes
            and (
                it.of_items.go_on(self.steps)
                or (it.of_bytes.go_on(self.steps) and not it.has_shrunk)
            )
        }


class Holders:
    """Which variables hold the growth of one place.

    One line can allocate for several variables, and only some of those grow. So the variables are
    searched more than once. A search is slow, so it is repeated ever more rarely.
    """

    def __init__(self) -> None:
        self._held: dict[str, tuple[int, int]] = {}
        self._shrunk: set[str] = set()
        self._gains: Counter[str] = Counter()
        self._next_search = 0

    def is_due(self, step: int) -> bool:
        return step >= self._next_search

    def note(self, held: Mapping[str, tuple[int, int]], step: int) -> dict[str, str]:
        """`held` gives the bytes and the number of items by path. Returns each path's holder."""
        patterns = {pattern for path in self._held for pattern in _with_any_key(path)}
        names, gains = {}, Counter[str]()
        for path, (nbytes, items) in held.items():
            names[path] = path
            if path not in self._held:
                names[path] = next(filter(patterns.__contains__, _with_any_key(path)), path)
            old_bytes, old_items = self._held.get(path, (0, 0))
            if nbytes < old_bytes:
                self._shrunk.add(path)
            elif items > old_items or path not in self._shrunk:
                gains[names[path]] += nbytes - old_bytes
        for path in self._held.keys() - held.keys():  # an entry that a bounded cache has dropped
            for pattern in filter(gains.__contains__, _with_any_key(path)):
                gains[pattern] -= self._held[path][0]
        is_first = not self._next_search
        self._held, self._gains = dict(held), +gains or self._gains
        # If several variables grow, one may be a cache that is about to be full.
        self._next_search = step + (1 if is_first else step // 4 if len(self._gains) > 1 else step)
        return names

    def shares_of(self, nbytes: int) -> Counter[str]:
        """The growth of one step, by holder. The empty name has what no variable was found for."""
        total, shares = self._gains.total(), Counter[str]()
        for name, gain in self._gains.most_common(_MOST_HOLDERS):
            shares[name] = nbytes * gain // total
        is_all = 0 < len(self._gains) <= _MOST_HOLDERS
        shares[next(iter(shares)) if is_all else ""] += nbytes - shares.total()
        return +shares


def _with_any_key(path: str) -> list[str]:
    """A dict that grows has a new key, and so a new path, for each item."""
    parts = path.split(".")
    return [
        ".".join([".".join(parts[:at]) + "[key]", *parts[at + 1 :]])
        for at in range(len(parts) - 1, 0, -1)
    ]
