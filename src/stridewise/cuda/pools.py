"""Connects the allocators to the streams: when a block is reusable, and who may still be using it.

A freed block goes back to its own stream's pool at once. Which later tensor gets it depends on
sizes and on timing, so every later tensor of that pool is checked against the pool's last uses.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count

from stridewise.cuda.clocks import Clock, Lane, Marker, Queue, absorb
from stridewise.cuda.races import Access, History
from stridewise.trace.allocator import Block, CachingAllocator
from stridewise.trace.demand import Demand
from stridewise.trace.events import Action, Event, Stack
from stridewise.trace.ids import CPU, GPU, DeviceId, StreamId
from stridewise.trace.pinned import PinnedAllocator, PinnedBlock
from stridewise.trace.settings import Settings, UnmodelledSettingError

# Beyond this many, a reuse is still reported, but as "may-reuse".
_FREED_REMEMBERED = 256
_WITHOUT_IT = "Remove that setting for the simulated run."


@dataclass(eq=False, slots=True)
class Allocation:
    """One storage's stay in one block. A storage with no bytes has no block."""

    device: DeviceId  # CPU for pinned memory
    owner: Lane
    block: Block | PinnedBlock | None = None
    address: int = 0  # a free block grows and moves, so these two are kept apart from it
    nbytes: int = 0
    born: int = 0
    died: int = 0
    history: History = field(default_factory=History)
    recorded: set[Queue] | None = None
    settled: Clock | None = None  # what record_stream made the allocator wait for
    pool: "_Pool | None" = None
    suspects: tuple[Access, ...] = ()  # each stream's last use of what the pool had got back

    def record_stream(self, queue: Queue) -> None:
        self.recorded = {queue, *(self.recorded or ())}

    def predecessors(self) -> Iterator["Allocation"]:
        """Earlier storages that had some of these bytes, the latest first."""
        for it in reversed(self.pool.freed if self.pool else ()):
            overlaps = (
                it.address < self.address + self.nbytes and self.address < it.address + it.nbytes
            )
            if overlaps and it.died < self.born:
                yield it


@dataclass(eq=False)
class _Pool:
    last_uses: dict[Lane, Access] = field(default_factory=dict)
    freed: deque[Allocation] = field(default_factory=lambda: deque(maxlen=_FREED_REMEMBERED))


class Recorder:
    """The allocator's events, as `_record_memory_history` keeps them."""

    def __init__(self, stack: Callable[[], Stack]) -> None:
        self.events: deque[Event] = deque()
        self.actions: frozenset[Action] = frozenset()  # those that are kept
        self.keeps_stacks = False
        self._stack = stack

    def stack(self) -> Stack:
        return self._stack() if self.keeps_stacks else ()


class Pools:
    def __init__(self, capacity: int | None, recorder: Recorder, now: Callable[[], float]) -> None:
        self.allocator, self.pinned = CachingAllocator(capacity), PinnedAllocator()
        self.allocator.record = self._record
        self.recorder, self._now = recorder, now
        self._pools: defaultdict[tuple[Lane, bool], _Pool] = defaultdict(_Pool)
        self._held: list[tuple[float, int, Block | PinnedBlock]] = []
        self._order = count(1)
        self._stack: Stack = ()
        self._has_settings = self._has_started = False
        self.demand: Demand | None = None
        self.refusal: Callable[[str, str], Exception] = NotImplementedError

    def start(self) -> None:
        """Torch reads the settings when CUDA starts, so a script may set them until then."""
        if not self._has_started:
            self._read_environment()
            self._has_started = True
            self.allocator.start()

    @property
    def has_started(self) -> bool:
        return self._has_started

    def configure(self, text: str) -> None:
        self._read_environment()
        self._use(partial(self.allocator.settings.updated, text))

    def settings_text(self) -> str:
        self._read_environment()
        return self.allocator.settings.text

    def _read_environment(self) -> None:
        if not self._has_settings:
            self._use(partial(Settings.from_environment, os.environ))

    def _use(self, read: Callable[[], Settings]) -> None:
        try:
            settings = read()
        except UnmodelledSettingError as error:
            raise self.refusal(f"the allocator's setting {error}", _WITHOUT_IT) from None
        self.allocator.settings, self._has_settings = settings, True
        if self.demand:
            self.demand.note_settings(settings)

    def allocate(self, nbytes: int, lane: Lane) -> Allocation:
        self.start()
        if not nbytes:
            return Allocation(GPU, lane)
        self._stack = self.recorder.stack()
        if self._held:
            self.release_held(self._now())
        block = self.allocator.allocate(nbytes, lane)
        block.stack, pool = self._stack, self._pools[lane, block.segment.pool.is_small]
        allocation = Allocation(GPU, lane, block, block.address, nbytes, next(self._order))
        allocation.pool, allocation.suspects = pool, tuple(pool.last_uses.values())
        return allocation

    def pin(self, nbytes: int, lane: Lane) -> Allocation:
        self.start()
        self.release_held(self._now())
        return Allocation(CPU, lane, self.pinned.allocate(nbytes) if nbytes else None, 0, nbytes)

    def free(self, allocation: Allocation, recorded: list[Marker], stack: Stack) -> None:
        """`recorded` holds each recorded stream's work as it stood when the tensor died."""
        block, pool, self._stack = allocation.block, allocation.pool, stack
        if block is None:
            return
        allocation.block, allocation.died, allocation.suspects = None, next(self._order), ()
        settled = allocation.settled = {}
        for marker in recorded:
            absorb(settled, marker.clock)
        if isinstance(block, Block) and pool is not None:
            self.allocator.free(block)
            pool.freed.append(allocation)
            uses = pool.last_uses
            for lane, access in allocation.history.latest.items():
                is_newer = lane not in uses or uses[lane].tick < access.tick
                if is_newer and not access.is_before(settled):
                    uses[lane] = access
        if recorded:
            if self.demand and isinstance(block, Block):
                self.demand.note_held(block.address)
            heappush(self._held, (max(it.time for it in recorded), allocation.died, block))
        else:
            self._make_reusable(block)

    @property
    def held_until(self) -> float:
        return max((time for time, _, block in self._held if isinstance(block, Block)), default=0.0)

    def release_held(self, now: float) -> None:
        while self._held and self._held[0][0] <= now:
            self._make_reusable(heappop(self._held)[2])

    def _make_reusable(self, block: Block | PinnedBlock) -> None:
        if isinstance(block, Block):
            self.allocator.make_reusable(block)
        else:
            self.pinned.make_reusable(block)

    def _record(self, action: Action, address: int, nbytes: int, stream: StreamId) -> None:
        if self.demand:
            self.demand.note(action, address, nbytes, stream)
        if action in self.recorder.actions:
            event = Event(action, GPU, address, nbytes, stream, self._stack, int(self._now()))
            self.recorder.events.append(event)
