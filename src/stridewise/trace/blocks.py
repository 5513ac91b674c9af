"""The allocator's segments, the blocks that they are cut into, and the lists of free blocks.

An ordinary segment is memory of a fixed size. An expandable segment is a long range of addresses,
and only its *mapped* pages are memory.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stridewise.trace.events import Stack
from stridewise.trace.ids import StreamId
from stridewise.trace.settings import MIB, Settings

SMALL_POOL_LIMIT = MIB
SMALL_SEGMENT = 2 * MIB  # also the page of a small expandable segment


def share_of(free: int, size: int, settings: Settings, *, is_expandable: bool) -> int:
    """How much of a free block a rounded request gets. A small rest is not split off."""
    if is_expandable or size <= SMALL_POOL_LIMIT:
        return size
    is_split = free - size > SMALL_POOL_LIMIT and not settings.is_oversize(size)
    return size if is_split else free


@dataclass(eq=False)
class Segment:
    address: int
    size: int
    pool: "Pool"
    page: int = 0  # 0 if it is not expandable
    first: "Block" = field(init=False)
    contents: Any = None  # for whoever keeps the bytes

    def __post_init__(self) -> None:
        self.first = Block(self, self.address, self.size, is_mapped=not self.page)

    def blocks(self) -> Iterator["Block"]:
        block: Block | None = self.first
        while block is not None:
            yield block
            block = block.next


@dataclass(eq=False, slots=True)
class Block:
    segment: Segment
    address: int
    size: int
    previous: "Block | None" = None
    next: "Block | None" = None
    is_mapped: bool = True
    requested: int = 0
    is_allocated: bool = False
    is_active: bool = False  # allocated, or freed and still held for another stream
    free_since: int = 0  # in searches for a free block
    stack: Stack = ()

    @property
    def is_split(self) -> bool:
        return self.size != self.segment.size

    @property
    def size_if_expanded(self) -> int:
        following = self.next
        return self.size + (following.size if following and not following.is_mapped else 0)

    def cut(self, size: int) -> "Block":
        """Keep the first `size` bytes, and return the rest as a block of its own."""
        rest = Block(
            self.segment, self.address + size, self.size - size, self, self.next, self.is_mapped
        )
        if self.next is not None:
            self.next.previous = rest
        self.size, self.next = size, rest
        return rest

    def absorb_next(self) -> None:
        gone = self.next
        assert gone is not None
        self.size, self.next = self.size + gone.size, gone.next
        if gone.next is not None:
            gone.next.previous = self


@dataclass
class Searches:
    """The clock by which garbage collection tells the age of a free block."""

    count: int = 0


class Pool:
    """The free blocks of one stream, either for small requests or for large requests."""

    def __init__(self, stream: StreamId, is_small: bool, searches: Searches) -> None:
        self.stream, self.is_small, self.searches = stream, is_small, searches
        self.free: list[tuple[int, int, Block]] = []  # by size, and then by address
        self.unmapped: list[tuple[int, int, Block]] = []  # by address

    def add(self, block: Block) -> None:
        if block.is_mapped:
            block.free_since = self.searches.count
            insort(self.free, (block.size, block.address, block))
        else:
            insort(self.unmapped, (0, block.address, block))

    def remove(self, block: Block) -> None:
        if block.is_mapped:
            del self.free[bisect_left(self.free, (block.size, block.address))]
        else:
            del self.unmapped[bisect_left(self.unmapped, (0, block.address))]

    def add_merged(self, block: Block) -> tuple[Block, int]:
        """Join a block with its free neighbours. Returns the result, and how many those were."""
        joined = 0
        before, after = block.previous, block.next
        if before is not None and not before.is_active and before.is_mapped == block.is_mapped:
            self.remove(before)
            before.absorb_next()
            block, joined = before, 1
        if after is not None and not after.is_active and after.is_mapped == block.is_mapped:
            self.remove(after)
            block.absorb_next()
            joined += 1
        self.add(block)
        return block, joined

    def best_fit(self, size: int, settings: Settings) -> Block | None:
        """The smallest free block that is large enough, and the lowest address among equals."""
        free = self.free
        position = bisect_left(free, (size,))
        while position < len(free) and free[position][2].segment.page:
            if settings.is_expandable and not self._is_better_kept(position):
                break
            position += 1
        if position == len(free):
            return None
        block = free[position][2]
        if settings.max_split_size is None:
            return block
        if settings.is_oversize(size):
            return block if block.size < size + settings.max_oversize_waste else None
        return None if settings.is_oversize(block.size) else block

    def _is_better_kept(self, position: int) -> bool:
        """A block that can grow counts as large as it could become."""
        if position + 1 == len(self.free):
            return False
        return self.free[position + 1][2].size_if_expanded < self.free[position][2].size_if_expanded

    def room_to_expand(self, size: int) -> Block | None:
        """The start of the lowest run of free addresses that is long enough, mapped or not."""
        for *_, start in self.unmapped:
            if start.previous is not None and not start.previous.is_active:
                start = start.previous
            block: Block | None = start
            while block is not None and not block.is_active:
                if block.address + block.size >= start.address + size:
                    return start
                block = block.next
        return None
