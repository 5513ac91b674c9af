"""The host memory that stands for a segment of the GPU, or for a pinned block."""

import mmap

import torch

from stridewise.profiling.storages import as_ours
from stridewise.trace.blocks import Segment

UNWRITTEN = 0xFF  # NaN as a float, -1 as an integer
_PAGE = 64 * 1024
_FIRST_PAGES = 16  # of an expandable segment
_BLANK_PAGE = bytes([UNWRITTEN]) * _PAGE


class Backing:
    """A page costs nothing until it is first allocated. Use it with the simulator's modes off."""

    def __init__(self, size: int) -> None:
        # Private, or a page that is given back would stay in the system's shared memory.
        options = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        self.bytes = mmap.mmap(-1, max(size, 16), **options)
        self._is_in_use = bytearray(-(-size // _PAGE))
        self._typed: dict[torch.dtype, torch.Tensor] = {}

    @property
    def bytes_in_use(self) -> int:
        return self._is_in_use.count(1) * _PAGE

    def prepare(self, start: int, end: int) -> int:
        """Blank the pages that are new, and say how many bytes those are."""
        page, last, added = start // _PAGE, (end - 1) // _PAGE, 0
        while (page := self._is_in_use.find(0, page, last + 1)) >= 0:
            room = min(_PAGE, len(self.bytes) - page * _PAGE)
            self.bytes[page * _PAGE : page * _PAGE + room] = _BLANK_PAGE[:room]
            self._is_in_use[page], added = 1, added + _PAGE
        return added

    def give_back(self, start: int, end: int) -> None:
        """The whole pages of a range that nothing uses. They will be blank when next allocated."""
        first, stop = -(-start // _PAGE), min(end, len(self.bytes)) // _PAGE
        if first < stop:
            self._is_in_use[first:stop] = bytes(stop - first)
            if hasattr(mmap, "MADV_DONTNEED"):
                self.bytes.madvise(mmap.MADV_DONTNEED, first * _PAGE, (stop - first) * _PAGE)

    def typed(self, dtype: torch.dtype) -> torch.Tensor:
        if dtype not in self._typed:
            whole = as_ours(torch.frombuffer(self.bytes, dtype=torch.uint8))
            self._typed[dtype] = whole.view(dtype)
        return self._typed[dtype]


class SegmentBacking:
    """An expandable segment has more addresses than the host may grant, and a backing cannot move.

    So it has backings that double in size, each from the start of the segment. A block uses the
    smallest that reaches its end, so a block that is reused has the bytes that it had before.
    """

    def __init__(self, segment: Segment) -> None:
        self._smallest = _FIRST_PAGES * segment.page or segment.size
        self._backings: dict[int, Backing] = {}

    @property
    def bytes_in_use(self) -> int:
        return sum(backing.bytes_in_use for backing in self._backings.values())

    def reaching(self, end: int) -> Backing:
        size = self._smallest << ((end - 1) // self._smallest).bit_length()
        if size not in self._backings:
            self._backings[size] = Backing(size)
        return self._backings[size]

    def give_back(self, start: int, end: int) -> None:
        for backing in self._backings.values():
            backing.give_back(start, end)
