"""Runs a real recording through the model of the allocator, and compares the addresses."""

from dataclasses import dataclass

from stridewise.trace.allocator import CachingAllocator
from stridewise.trace.blocks import SMALL_POOL_LIMIT, Block, Segment, share_of
from stridewise.trace.events import Action, Event
from stridewise.trace.history import History, segment_of
from stridewise.trace.ranges import Ranges
from stridewise.trace.snapshots import RecordedSegment, Recording, SnapshotError


@dataclass
class Replay:
    allocations: int = 0
    predicted: int = 0
    peak_allocated: int = 0
    peak_reserved: int = 0


def replay(recording: Recording) -> Replay:
    """After a miss, the model is put right, so that one miss does not cause the next."""
    history = History(recording)
    if history.counts[Action.MAP] or any(part.value.is_expandable for part in history.segments):
        raise SnapshotError(
            "It has expandable segments, and does not say which addresses each of them may use."
        )
    model, result = _Model(history), Replay()
    new_segment: Event | None = None  # the driver chose its address, so the model is told that
    for event in history.events:
        match event.action:
            case Action.RESERVE:
                new_segment = event
            case Action.ALLOCATE:
                result.allocations += 1
                result.predicted += model.predicts(event, new_segment)
                if new_segment is not None:
                    model.add_segment(segment_of(new_segment))
                model.take(event.address, event.nbytes)
                new_segment = None
            case Action.FREE if event.address in model.blocks:
                model.allocator.free(model.blocks[event.address])
            case Action.REUSABLE if event.address in model.blocks:
                model.allocator.make_reusable(model.blocks.pop(event.address))
            case Action.RELEASE:
                model.release(event.address)
    gauges = model.allocator.statistics.gauges
    result.peak_allocated = gauges["allocated_bytes"].peak
    result.peak_reserved = gauges["reserved_bytes"].peak
    return result


class _Model:
    """An allocator that is told where each block goes."""

    def __init__(self, history: History) -> None:
        self.allocator, self._settings = CachingAllocator(None, history.settings), history.settings
        self.blocks: dict[int, Block] = {}
        self._segments = Ranges[Segment]()
        for part in history.segments:
            self.add_segment(part.value)
        # From the top down, so that the room above each block is known.
        for address, block in sorted(history.blocks.items(), reverse=True):
            self.take(address, block.requested, block.size)
            if not block.is_allocated:
                self.allocator.free(self.blocks[address])

    def predicts(self, event: Event, new_segment: Event | None) -> bool:
        size = self._settings.rounded(event.nbytes)
        pool = self.allocator.pool(event.stream, size <= SMALL_POOL_LIMIT)
        block = pool.best_fit(size, self._settings)
        if new_segment is None:
            return block is not None and block.address == event.address
        wanted = (event.address, self.allocator.segment_size_for(size))
        return block is None and (new_segment.address, new_segment.nbytes) == wanted

    def add_segment(self, recorded: RecordedSegment) -> None:
        start, end = recorded.address, recorded.address + recorded.size
        if self._segments.overlapping(start, end):
            raise _inconsistent(start)
        pool = self.allocator.pool(recorded.stream, recorded.is_small)
        self._segments.add(start, end, self.allocator.add_segment(start, recorded.size, pool))

    def release(self, address: int) -> None:
        if found := self._segments.pop(address):
            if found.value.first.is_split or found.value.first.is_active:
                raise _inconsistent(address)
            self.allocator.release(found.value)

    def take(self, address: int, requested: int, size: int = 0) -> None:
        block = self._free_block_at(address)
        if block.address < address:
            pool, before = block.segment.pool, block
            pool.remove(before)
            block = before.cut(address - before.address)
            pool.add(before)
            pool.add(block)
        rounded = self._settings.rounded(requested)
        size = size or share_of(block.size, rounded, self._settings, is_expandable=False)
        self.blocks[address] = self.allocator.take(block, min(size, block.size), requested)

    def _free_block_at(self, address: int) -> Block:
        found = self._segments.containing(address)
        for block in found.value.blocks() if found else ():
            if block.address <= address < block.address + block.size and not block.is_active:
                return block
        raise _inconsistent(address)


def _inconsistent(address: int) -> SnapshotError:
    return SnapshotError(
        f"The events do not agree with the segments, at address {address:#x}. Record again, with "
        "no skip_actions, and take the snapshot while the recording is on."
    )
