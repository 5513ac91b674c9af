"""A model of PyTorch's CUDA caching allocator, which predicts the real one's addresses.

Memory is reserved from the driver in segments. A segment belongs to one stream and one pool, small
or large, and is split into blocks. A request takes the smallest free block that fits.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stridewise.trace.events import Action, Stack
from stridewise.trace.ids import StreamId
from stridewise.trace.settings import MIB, Settings
from stridewise.trace.statistics import Statistics, Tally

GRAIN = 512
SMALL_POOL_LIMIT = MIB
SMALL_SEGMENT = 2 * MIB
_MEDIUM_LIMIT = 10 * MIB
_MEDIUM_SEGMENT = 20 * MIB
_LARGE_GRAIN = 2 * MIB
_FIRST_ADDRESS = 0x7_0000_0000

PoolId = tuple[StreamId, bool]  # True for the small pool


def round_up(nbytes: int, grain: int) -> int:
    return -(-nbytes // grain) * grain


@dataclass(eq=False)
class Segment:
    address: int
    size: int
    stream: StreamId
    is_small: bool
    first: "Block" = field(init=False)
    contents: Any = None  # for whoever keeps the bytes

    def __post_init__(self) -> None:
        self.first = Block(self, self.address, self.size)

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
    requested: int = 0
    is_allocated: bool = False
    is_active: bool = False  # allocated, or freed and still held for another stream
    stack: Stack = ()

    @property
    def is_split(self) -> bool:
        return self.size != self.segment.size


class OutOfMemory(Exception):
    """The message is worded as PyTorch's is."""


class CachingAllocator:
    def __init__(self, capacity: int | None = None, settings: Settings | None = None) -> None:
        self.capacity, self.settings = capacity, settings or Settings()
        self.allowed: int | None = None  # by set_per_process_memory_fraction
        self.outside = 0  # what the device has beyond the capacity, for CUDA's context
        self.ceiling: int | None = None  # if set, a request may go past the capacity, up to here
        self.when_full: Callable[[int], None] = lambda _: None  # told the size of that request
        self.statistics = Statistics()
        self.most_ever_allocated = self.most_ever_reserved = 0  # the statistics can be reset
        self.segments: dict[int, Segment] = {}
        self.before_release: Callable[[], None] = lambda: None  # makes the held blocks reusable
        self.record: Callable[[Action, int, int, StreamId], None] | None = None
        self._free: defaultdict[PoolId, list[tuple[int, int, Block]]] = defaultdict(list)
        self._end = _FIRST_ADDRESS

    @property
    def limit(self) -> int | None:
        return self.capacity if self.allowed is None else self.allowed

    @property
    def hard_limit(self) -> int | None:
        """Past this, a request fails."""
        return self.ceiling if self.ceiling and self.allowed is None else self.limit

    @property
    def allocated(self) -> int:
        return self.statistics.gauges["allocated_bytes"].current

    @property
    def reserved(self) -> int:
        return self.statistics.gauges["reserved_bytes"].current

    def allocate(self, nbytes: int, stream: StreamId) -> Block:
        block = self.best_fit(nbytes, stream) or self._reserve(nbytes, stream)
        return self.take(block, self.size_for(nbytes, block), nbytes)

    def best_fit(self, nbytes: int, stream: StreamId) -> Block | None:
        """The smallest free block that is large enough, and the lowest address among equals."""
        size = round_up(nbytes, GRAIN)
        free = self._free[stream, size <= SMALL_POOL_LIMIT]
        position = bisect_left(free, (size,))
        if position == len(free):
            return None
        block = free[position][2]
        if self.settings.max_split_size is None:
            return block
        if self._is_oversize(size):
            return block if block.size < size + _MEDIUM_SEGMENT else None
        return None if self._is_oversize(block.size) else block

    def size_for(self, nbytes: int, block: Block) -> int:
        """How much of a free block a request gets. A small rest is not split off."""
        size = round_up(nbytes, GRAIN)
        if block.segment.is_small:
            return size
        is_split = block.size - size > SMALL_POOL_LIMIT and not self._is_oversize(size)
        return size if is_split else block.size

    @staticmethod
    def segment_size_for(nbytes: int) -> int:
        size = round_up(nbytes, GRAIN)
        if size <= SMALL_POOL_LIMIT:
            return SMALL_SEGMENT
        return _MEDIUM_SEGMENT if size < _MEDIUM_LIMIT else round_up(size, _LARGE_GRAIN)

    def take(self, block: Block, size: int, requested: int) -> Block:
        """Allocate the first `size` bytes of a free block."""
        self._unlist(block)
        if size < block.size:
            self._list(self._cut(block, size))
        block.requested, block.is_allocated, block.is_active = requested, True, True
        tallies = self.statistics.of_pool[block.segment.is_small]
        tallies.allocated.add(size)
        tallies.active.add(size)
        tallies.requested.add(requested)
        if self._is_oversize(size):
            tallies.oversize_blocks.add(size)
        if (allocated := self.allocated) > self.most_ever_allocated:
            self.most_ever_allocated = allocated
        self._note(Action.ALLOCATE, block)
        return block

    def split(self, block: Block, size: int) -> Block:
        """Cut a free block in two, and return the upper part. Only a replay needs this."""
        self._unlist(block)
        rest = self._cut(block, size)
        self._list(block)
        self._list(rest)
        return rest

    def free(self, block: Block) -> None:
        """The tensor is gone. The block is held until `make_reusable`."""
        block.is_allocated = False
        tallies = self.statistics.of_pool[block.segment.is_small]
        tallies.allocated.remove(block.size)
        if self._is_oversize(block.size):
            tallies.oversize_blocks.remove(block.size)
        self._note(Action.FREE, block)

    def make_reusable(self, block: Block) -> None:
        self._note(Action.REUSABLE, block)
        tallies = self.statistics.of_pool[block.segment.is_small]
        tallies.active.remove(block.size)
        tallies.requested.remove(block.requested)
        block.is_active, block.requested, block.stack = False, 0, ()
        if block.previous is not None and not block.previous.is_active:
            block = block.previous
            self._unlist(block)
            self._absorb_next(block)
        if block.next is not None and not block.next.is_active:
            self._unlist(block.next)
            self._absorb_next(block)
        self._list(block)

    def empty_cache(self) -> None:
        """Give back every segment that is wholly free."""
        self.before_release()
        self.statistics.counts["num_sync_all_streams"] += 1
        for segment in sorted(self.segments.values(), key=lambda it: (it.is_small, it.size)):
            if not (segment.first.is_split or segment.first.is_active):
                self.release(segment)

    def add_segment(self, address: int, size: int, pool: PoolId) -> Segment:
        segment = self.segments[address] = Segment(address, size, *pool)
        self._list(segment.first)
        for tally in self._tallies_of(segment):
            tally.add(size)
        self.statistics.counts["num_device_alloc"] += 1
        self.most_ever_reserved = max(self.most_ever_reserved, self.reserved)
        if self.record:
            self.record(Action.RESERVE, address, size, segment.stream)
        return segment

    def release(self, segment: Segment) -> None:
        self._unlist(segment.first)
        del self.segments[segment.address]
        for tally in self._tallies_of(segment):
            tally.remove(segment.size)
        self.statistics.counts["num_device_free"] += 1
        if self.record:
            self.record(Action.RELEASE, segment.address, segment.size, segment.stream)

    # Finding room

    def _is_oversize(self, size: int) -> bool:
        limit = self.settings.max_split_size
        return limit is not None and size >= limit

    def _reserve(self, nbytes: int, stream: StreamId) -> Block:
        """When the device is full, release the cache and try again."""
        size, wanted = round_up(nbytes, GRAIN), self.segment_size_for(nbytes)
        pool = (stream, size <= SMALL_POOL_LIMIT)
        if not self._has_room_for(wanted):
            self._release_oversize(size, pool)
        if not self._has_room_for(wanted):
            self.empty_cache()
            self.statistics.counts["num_alloc_retries"] += 1
            if not self._has_room_for(wanted):
                self.when_full(nbytes)
        if self.hard_limit is not None and self.reserved + wanted > self.hard_limit:
            self.statistics.counts["num_ooms"] += 1
            if self.record:
                self.record(Action.OUT_OF_MEMORY, self.unreserved, size, pool[0])
            raise OutOfMemory(self._out_of_memory(wanted))
        self._end += wanted  # an address is never used for a second segment
        return self.add_segment(self._end - wanted, wanted, pool).first

    def _has_room_for(self, size: int) -> bool:
        return self.limit is None or self.reserved + size <= self.limit

    def _release_oversize(self, size: int, pool: PoolId) -> None:
        """One free oversize block that is large enough, or else the largest ones."""
        free = [it for *_, it in self._free[pool] if self._is_oversize(it.size) and not it.is_split]
        needed = max(size, self.settings.max_split_size or 0)
        for block in [it for it in free if it.size >= needed][:1] or reversed(free):
            if needed > 0:
                needed -= block.size
                self.release(block.segment)

    @property
    def unreserved(self) -> int:
        return max(self.total - self.outside - self.reserved, 0)

    @property
    def total(self) -> int:
        """A device with no limit still has to report a size."""
        return (
            self.capacity + self.outside if self.capacity else max(80 * 1024 * MIB, self.reserved)
        )

    def _out_of_memory(self, wanted: int) -> str:
        allowed = "" if self.allowed is None else f"{_spelled(self.allowed)} allowed; "
        in_use = _spelled(self.reserved + self.outside)
        return (
            f"CUDA out of memory. Tried to allocate {_spelled(wanted)}. GPU 0 has a total capacity "
            f"of {_spelled(self.total)} of which {_spelled(self.unreserved)} is free. Including "
            f"non-PyTorch memory, this process has {in_use} memory in use. "
            f"{allowed}Of the allocated memory {_spelled(self.allocated)} is allocated by PyTorch, "
            f"and {_spelled(self.reserved - self.allocated)} is reserved by PyTorch but "
            "unallocated. If reserved but unallocated memory is large try setting "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
            "documentation for Memory Management  (https://docs.pytorch.org/docs/stable/notes/"
            "cuda.html#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)"
        )

    # Keeping the lists and the counters

    def _cut(self, block: Block, size: int) -> Block:
        rest = Block(block.segment, block.address + size, block.size - size, block, block.next)
        if block.next is not None:
            block.next.previous = rest
        block.size, block.next = size, rest
        return rest

    def _absorb_next(self, block: Block) -> None:
        gone = block.next
        assert gone is not None
        block.size, block.next = block.size + gone.size, gone.next
        if gone.next is not None:
            gone.next.previous = block

    def _list(self, block: Block) -> None:
        segment = block.segment
        insort(self._free[segment.stream, segment.is_small], (block.size, block.address, block))
        if block.size != segment.size:
            self.statistics.of_pool[segment.is_small].split.add(block.size)

    def _unlist(self, block: Block) -> None:
        segment = block.segment
        free = self._free[segment.stream, segment.is_small]
        del free[bisect_left(free, (block.size, block.address))]
        if block.size != segment.size:
            self.statistics.of_pool[segment.is_small].split.remove(block.size)

    def _tallies_of(self, segment: Segment) -> list[Tally]:
        tallies = self.statistics.of_pool[segment.is_small]
        return [tallies.segments] + [tallies.oversize_segments] * self._is_oversize(segment.size)

    def _note(self, action: Action, block: Block) -> None:
        if self.record:
            self.record(action, block.address, block.requested, block.segment.stream)


def _spelled(nbytes: int) -> str:
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if nbytes > unit:
            return f"{nbytes / unit:.2f} {name}"
    return f"{nbytes} bytes"
