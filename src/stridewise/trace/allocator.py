"""A model of PyTorch's CUDA caching allocator, which predicts the real one's addresses.

Memory is reserved from the driver in segments. A segment belongs to one stream and one pool, small
or large, and is split into blocks. A request takes the smallest free block that fits.
"""

from collections.abc import Callable

from stridewise.trace import out_of_memory
from stridewise.trace.blocks import (
    SMALL_POOL_LIMIT,
    SMALL_SEGMENT,
    Block,
    Pool,
    Searches,
    Segment,
    share_of,
)
from stridewise.trace.events import Action
from stridewise.trace.ids import StreamId
from stridewise.trace.out_of_memory import OutOfMemory
from stridewise.trace.settings import GRAIN, MIB, Settings, round_up
from stridewise.trace.statistics import Statistics

__all__ = ["GRAIN", "Block", "CachingAllocator", "OutOfMemory", "round_up"]

_MEDIUM_LIMIT = 10 * MIB
_LARGE_GRAIN = 2 * MIB
_FIRST_ADDRESS = 0x7_0000_0000


class CachingAllocator:
    def __init__(self, capacity: int | None = None, settings: Settings | None = None) -> None:
        self.capacity, self.settings = capacity, settings or Settings()
        self.allowed: int | None = None  # by set_per_process_memory_fraction
        self.outside = 0  # what the device has beyond the capacity, for CUDA's context
        self.ceiling: int | None = None  # if set, a request may go past the capacity, up to here
        self.when_full: Callable[[int], None] = lambda _: None  # told the size of that request
        self.always_advises = False  # expandable segments, even if they are in use
        self.statistics = Statistics()
        self.most_ever_allocated = self.most_ever_reserved = 0  # the statistics can be reset
        self.segments: dict[int, Segment] = {}
        self.before_release: Callable[[], None] = lambda: None  # makes the held blocks reusable
        self.record: Callable[[Action, int, int, StreamId], None] | None = None
        self._pools: dict[tuple[bool, StreamId], Pool] = {}
        self._searches = (Searches(), Searches())  # by `is_small`
        self._end = _FIRST_ADDRESS

    @property
    def limit(self) -> int | None:
        return _least(self.capacity, self.allowed)

    @property
    def hard_limit(self) -> int | None:
        """Tensors can never use more than this."""
        limit = _least(self.ceiling or self.capacity, self.allowed)
        return None if limit is None else max(limit, self.reserved)

    @property
    def allocated(self) -> int:
        return self.statistics.gauges["allocated_bytes"].current

    @property
    def reserved(self) -> int:
        return self.statistics.gauges["reserved_bytes"].current

    @property
    def unreserved(self) -> int:
        return max(self.total - self.outside - self.reserved, 0)

    @property
    def total(self) -> int:
        """A device with no limit still has to report a size."""
        return (
            self.capacity + self.outside if self.capacity else max(80 * 1024 * MIB, self.reserved)
        )

    def allow(self, fraction: float) -> None:
        self.allowed = int(fraction * self.total) if fraction < 1 else None

    def start(self) -> None:
        """Torch looks at these two settings only when CUDA starts."""
        self.allow(self.settings.fraction)
        self.statistics.max_split_size = self.settings.max_split_size or -1

    def pool(self, stream: StreamId, is_small: bool) -> Pool:
        if (pool := self._pools.get((is_small, stream))) is None:
            pool = self._pools[is_small, stream] = Pool(stream, is_small, self._searches[is_small])
        return pool

    # Blocks

    def allocate(self, nbytes: int, stream: StreamId) -> Block:
        settings = self.settings
        size = settings.rounded(nbytes)
        pool = self.pool(stream, size <= SMALL_POOL_LIMIT)
        if settings.collection_threshold and self.allowed is not None:
            pool.searches.count += 1
        block = pool.best_fit(size, settings) or self._find_room(nbytes, pool)
        share = share_of(block.size, size, settings, is_expandable=settings.is_expandable)
        return self.take(block, share if block.size - size >= GRAIN else block.size, nbytes)

    def lend(self, nbytes: int, stream: StreamId) -> None:
        """Reserve what a block would need that is freed at once. With no room, go without it."""
        size = self.settings.rounded(nbytes)
        pool = self.pool(stream, size <= SMALL_POOL_LIMIT)
        if pool.best_fit(size, self.settings) or self._reserve(size, pool, self.capacity):
            return
        self.empty_cache()
        self._reserve(size, pool, self.capacity)

    def take(self, block: Block, size: int, requested: int) -> Block:
        """Allocate the first `size` bytes of a free block."""
        segment, rest = block.segment, block.size - size
        tallies = self.statistics.of_pool[segment.pool.is_small]
        if not segment.page:
            if block.size == segment.size:
                tallies.split.change(1 if rest else 0, rest)
            else:
                tallies.split.change(0 if rest else -1, -size)
        segment.pool.remove(block)
        if rest:
            segment.pool.add(block.cut(size))
        block.requested, block.is_allocated, block.is_active = requested, True, True
        tallies.allocated.add(size)
        tallies.active.add(size)
        tallies.requested.add(requested)
        if self.settings.is_oversize(size):
            tallies.oversize_blocks.add(size)
        if (allocated := self.allocated) > self.most_ever_allocated:
            self.most_ever_allocated = allocated
        self._note(Action.ALLOCATE, block)
        return block

    def free(self, block: Block) -> None:
        """The tensor is gone. The block is held until `make_reusable`."""
        block.is_allocated = False
        tallies = self.statistics.of_pool[block.segment.pool.is_small]
        tallies.allocated.remove(block.size)
        if self.settings.is_oversize(block.size):
            tallies.oversize_blocks.remove(block.size)
        self._note(Action.FREE, block)

    def make_reusable(self, block: Block) -> None:
        self._note(Action.REUSABLE, block)
        segment, size = block.segment, block.size
        tallies = self.statistics.of_pool[segment.pool.is_small]
        tallies.active.remove(size)
        tallies.requested.remove(block.requested)
        block.is_active, block.requested, block.stack = False, 0, ()
        merged, neighbours = segment.pool.add_merged(block)
        if not segment.page:
            if merged.size == segment.size:
                tallies.split.change(-neighbours, size - merged.size)
            else:
                tallies.split.change(1 - neighbours, size)

    def _note(self, action: Action, block: Block) -> None:
        if self.record:
            self.record(action, block.address, block.requested, block.segment.pool.stream)

    # Getting memory from the driver

    def segment_size_for(self, size: int) -> int:
        if size <= SMALL_POOL_LIMIT:
            return SMALL_SEGMENT
        return self.settings.large_segment if size < _MEDIUM_LIMIT else round_up(size, _LARGE_GRAIN)

    def _find_room(self, nbytes: int, pool: Pool) -> Block:
        """When the device is full, release some of the cache, then all of it, and try again."""
        size = self.settings.rounded(nbytes)
        self._collect_garbage()
        block = self._reserve(size, pool, self.capacity)
        if block is None and self._release_oversize(size, pool):
            block = self._reserve(size, pool, self.capacity)
        if block is None:
            self.empty_cache()
            self.statistics.counts["num_alloc_retries"] += 1
            block = self._reserve(size, pool, self.capacity)
        if block is None:
            self.when_full(nbytes)
            block = self._reserve(size, pool, self.ceiling) if self.ceiling else None
        if block is None:
            raise self._failure(size, pool)
        return block

    def _failure(self, size: int, pool: Pool) -> OutOfMemory:
        self.statistics.counts["num_ooms"] += 1
        if self.record:
            self.record(Action.OUT_OF_MEMORY, self.unreserved, size, pool.stream)
        message = out_of_memory.message(
            self.segment_size_for(size),
            total=self.total,
            outside=self.outside,
            allowed=self.allowed,
            reserved=self.reserved,
            allocated=self.allocated,
            advises=self.always_advises or not self.settings.is_expandable,
        )
        return OutOfMemory(message)

    def _reserve(self, size: int, pool: Pool, capacity: int | None) -> Block | None:
        wanted = self.segment_size_for(size)
        if not self._has_room(wanted, self.allowed):  # even if fewer pages would be enough
            return None
        if self.settings.is_expandable:
            return self._expand(size, pool, capacity)
        if not self._has_room(wanted, capacity):
            return None
        return self.add_segment(self._new_address(wanted), wanted, pool).first

    def _has_room(self, size: int, limit: int | None) -> bool:
        return limit is None or self.reserved + size <= limit

    def _new_address(self, size: int) -> int:
        """An address is never used for a second segment."""
        address, self._end = self._end, self._end + round_up(size, _LARGE_GRAIN)
        return address

    def add_segment(self, address: int, size: int, pool: Pool, page: int = 0) -> Segment:
        segment = self.segments[address] = Segment(address, size, pool, page)
        pool.add(segment.first)
        if not page:
            self._count(Action.RESERVE, segment.first, 1)
        return segment

    def _expand(self, size: int, pool: Pool, capacity: int | None) -> Block | None:
        """Map pages until a free block is large enough. After a failure, those pages stay."""
        block = pool.room_to_expand(size) or self._new_expandable(size, pool, capacity).first
        while not block.is_mapped or block.size < size:
            gap, missing = (block.next, size - block.size) if block.is_mapped else (block, size)
            if gap is None:
                return None
            pages = min(round_up(missing, gap.segment.page), gap.size)
            if not self._has_room(pages, capacity):
                return None
            pool.remove(gap)
            if pages < gap.size:
                pool.add(gap.cut(pages))
            gap.is_mapped = True
            self._count(Action.MAP, gap, 1)
            block, _ = pool.add_merged(gap)
        return block

    def _new_expandable(self, size: int, pool: Pool, capacity: int | None) -> Segment:
        page = SMALL_SEGMENT if pool.is_small else self.settings.large_segment
        addresses = self.total + self.total // 8
        if capacity is None or capacity > self.total:  # a tensor may then be larger than the device
            addresses = max(addresses, size)
        addresses = round_up(addresses, page)
        return self.add_segment(self._new_address(addresses), addresses, pool, page)

    # Giving memory back

    def empty_cache(self) -> None:
        """Give back each ordinary segment that is wholly free, and each page that is."""
        self.before_release()
        self.statistics.counts["num_sync_all_streams"] += 1
        for is_small in (False, True):
            free = self._free_blocks(is_small)
            for block in free:
                if not (block.segment.page or block.is_split):
                    self.release(block.segment)
            for block in free:
                if block.segment.page:
                    self._unmap(block)

    def _free_blocks(self, is_small: bool) -> list[Block]:
        pools = (pool for _, pool in sorted(self._pools.items()) if pool.is_small == is_small)
        return [block for pool in pools for *_, block in pool.free]

    def release(self, segment: Segment) -> None:
        segment.pool.remove(segment.first)
        del self.segments[segment.address]
        if not segment.page:
            self._count(Action.RELEASE, segment.first, -1)

    def _unmap(self, block: Block) -> None:
        segment, pool = block.segment, block.segment.pool
        offset = block.address - segment.address
        head = round_up(offset, segment.page) - offset
        pages = (block.size - head) // segment.page * segment.page
        if pages <= 0:
            return
        pool.remove(block)
        if head:
            before, block = block, block.cut(head)
            pool.add(before)
        if pages < block.size:
            pool.add(block.cut(pages))
        block.is_mapped = False
        self._count(Action.UNMAP, block, -1)
        if not pool.add_merged(block)[0].is_split:
            self.release(segment)

    def _release_oversize(self, size: int, pool: Pool) -> bool:
        """One free oversize block that is large enough, or else the largest ones, if they are."""
        if self.settings.max_split_size is None:
            return False
        needed = max(size, self.settings.max_split_size)
        oversize = [block for *_, block in pool.free if self.settings.is_oversize(block.size)]
        large_enough = [block for block in oversize if block.size >= needed][:1]
        if large_enough and large_enough[0].segment.page:  # torch then looks only below this block
            oversize, large_enough = oversize[: oversize.index(large_enough[0])], []
        for block in large_enough or reversed(oversize):
            if needed > 0 and not (block.segment.page or block.is_split):
                needed -= block.size
                self.release(block.segment)
        return needed <= 0

    def _collect_garbage(self) -> None:
        """Past the threshold, release the free segments that are older than the average."""
        if not self.settings.collection_threshold or self.allowed is None:
            return
        threshold = int(self.settings.collection_threshold * self.allowed)
        if self.reserved <= threshold:
            return
        whole = [block for block in self._free_blocks(False) if not block.is_split]
        while whole and self.reserved > threshold:
            total, number = sum(block.free_since for block in whole), len(whole)
            for block in whole:
                if block.free_since * number <= total:
                    self.release(block.segment)
            whole = [block for block in whole if block.free_since * number > total]

    def _count(self, action: Action, block: Block, sign: int) -> None:
        """The driver gave or got this block's memory. Torch counts no expandable segment."""
        segment = block.segment
        tallies = self.statistics.of_pool[segment.pool.is_small]
        tallies.segments.change(0 if segment.page else sign, sign * block.size)
        if not segment.page and self.settings.is_oversize(block.size):
            tallies.oversize_segments.change(sign, 0)
        self.statistics.counts["num_device_alloc" if sign > 0 else "num_device_free"] += 1
        self.most_ever_reserved = max(self.most_ever_reserved, self.reserved)
        if self.record:
            self.record(action, block.address, block.size, segment.pool.stream)


def _least(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return min(first, second)
