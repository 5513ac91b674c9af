"""Ranges of addresses that never overlap, kept in order so that a look-up is quick."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")


class Range(NamedTuple, Generic[Value]):
    start: int
    end: int
    value: Value


class Ranges(Generic[Value]):
    def __init__(self) -> None:
        self.nbytes = 0
        self._starts: list[int] = []
        self._ranges: dict[int, Range[Value]] = {}

    def __iter__(self) -> Iterator[Range[Value]]:
        return map(self._ranges.__getitem__, self._starts)

    def add(self, start: int, end: int, value: Value) -> None:
        """Nothing may be there yet."""
        if start < end:
            insort(self._starts, start)
            self._ranges[start] = Range(start, end, value)
            self.nbytes += end - start

    def pop(self, start: int) -> Range[Value] | None:
        if found := self._ranges.pop(start, None):
            del self._starts[bisect_left(self._starts, start)]
            self.nbytes -= found.end - start
        return found

    def at_or_before(self, address: int) -> Range[Value] | None:
        position = bisect_right(self._starts, address)
        return self._ranges[self._starts[position - 1]] if position else None

    def after(self, address: int) -> Range[Value] | None:
        position = bisect_right(self._starts, address)
        return self._ranges[self._starts[position]] if position < len(self._starts) else None

    def containing(self, address: int) -> Range[Value] | None:
        found = self.at_or_before(address)
        return found if found and address < found.end else None

    def overlapping(self, start: int, end: int) -> list[Range[Value]]:
        first = max(bisect_right(self._starts, start) - 1, 0)
        near = map(self._ranges.__getitem__, self._starts[first : bisect_left(self._starts, end)])
        return [found for found in near if found.end > start]

    def clear(self, start: int, end: int) -> int:
        """Cut these addresses out of every range, and say how many bytes that removed."""
        before = self.nbytes
        for found in self.overlapping(start, end):
            self.pop(found.start)
            self.add(found.start, start, found.value)
            self.add(end, found.end, found.value)
        return before - self.nbytes
