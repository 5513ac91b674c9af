"""A host, its streams and one device. The host runs ahead; work takes effect when it finishes."""

import threading
from collections.abc import Callable
from dataclasses import replace
from heapq import heappop, heappush

from stridewise._text.frames import SourceLine
from stridewise.cuda.clocks import HOST, Clock, Lane, Marker, Queue, absorb
from stridewise.cuda.guesses import Guess
from stridewise.cuda.pools import Allocation, Pools, Recorder
from stridewise.cuda.races import Access, Origin, Race, Region, kind_of
from stridewise.cuda.syncs import Notes, Syncs
from stridewise.cuda.timeline import (
    HOST_STEP,
    Kind,
    Operation,
    Stall,
    Timeline,
    Wait,
    usual_duration,
)
from stridewise.cuda.world import World
from stridewise.trace.events import Stack
from stridewise.trace.ids import DEFAULT_STREAM, GPU
from stridewise.trace.settings import MIB

Touch = tuple[Allocation, Region, bool]  # the last is True for a write
Effect = Callable[[], object]

QUEUE_DEPTH = 512  # how far the host may run ahead; being held back orders nothing
_POLLS_THAT_BLOCK = 8  # fewer may be a loop that asks once for each of its tensors
_MOST_HELD = 4 * MIB  # by queued effects, or an eighth of the peak if that is more


class _OfThread(threading.local):
    current: Queue | None = None


class Machine:
    def __init__(
        self,
        where: Callable[[], SourceLine],
        origin_of: Callable[[SourceLine], Origin | None],
        stack: Callable[[], Stack],
        capacity: int | None,
    ) -> None:
        self.where, self._origin_of = where, origin_of  # of the line that is running
        self.lock = threading.RLock()  # threads take turns, and have one clock between them
        self.is_closed = False
        self.before_blocking: Callable[[str], None] = lambda _: None
        self.on_guess: Callable[[Guess], None] = lambda _: None
        self.syncs, self.notes = Syncs(), Notes()
        self.duration_of: Callable[[Kind, int], float] = usual_duration
        self.timeline = Timeline()
        self.world = World()
        self.now = 0.0
        self.has_raced = False
        self._pools = Pools(capacity, Recorder(stack), lambda: self.now)
        self._pools.allocator.before_release = self._wait_for_held_blocks
        self._held_by_effects = 0  # bytes
        self._waited_for: Clock = {}  # by the host, and so before all that it launches from now on
        self._queues: dict[Lane, Queue] = {}
        self._engine_free_at = {"upload": 0.0, "download": 0.0}
        self._pending: list[tuple[float, int, Effect, int]] = []
        self._died: list[tuple[Allocation, list[Marker], Stack]] = []
        self._polls = 0
        self._last_poll: tuple[SourceLine, float] | None = None
        self._of_thread = _OfThread()
        self._default = self.queue(DEFAULT_STREAM)

    @property
    def current(self) -> Queue:
        return self._of_thread.current or self._default

    @current.setter
    def current(self, queue: Queue) -> None:
        self._of_thread.current = queue

    def note(self, sentence: str, guess: Guess | None = None) -> None:
        if guess:
            self.on_guess(guess)
        if sentence not in self.notes:
            self.notes.append(sentence)

    def queue(self, lane: Lane) -> Queue:
        return self._queues.get(lane) or self._queues.setdefault(lane, Queue(lane))

    # Work

    def launch(
        self,
        kind: Kind,
        name: str,
        touches: list[Touch],
        effect: Effect | None,
        duration: float | None = None,
        *,
        holds: int = 0,
    ) -> Operation:
        """Queue work on the current stream, and return at once. Its effect `holds` some bytes."""
        queue = self.current
        if self._waited_for:
            absorb(queue.clock, self._waited_for)
        queue.clock[queue.lane] = queue.clock.get(queue.lane, 0) + 1
        if duration is None:
            nbytes = 0
            for _, region, _ in touches:
                nbytes += region.end - region.start
            duration = self.duration_of(kind, nbytes)
        start = max(self.now, queue.free_at, self._engine_free_at.get(kind, 0.0))
        queue.free_at = start + duration
        if kind != "kernel":
            self._engine_free_at[kind] = queue.free_at
        operation = self._log(queue.lane, kind, name, start, queue.free_at)
        self._check(operation, touches, queue.clock)
        if effect is not None:
            heappush(self._pending, (operation.end, operation.number, effect, holds))
            self._held_by_effects += holds
            if holds and self.will_run_ahead(0):
                self.run_effects(everything=True)
        if len(self._pending) > QUEUE_DEPTH:
            self.now = max(self.now, self._pending[0][0])
        return operation

    def touch_from_host(self, name: str, touches: list[Touch]) -> None:
        operation = self._log(HOST, "kernel", name, self.now, self.now + HOST_STEP)
        self._check(operation, touches, self._waited_for)

    def run_effects(self, *, everything: bool = False) -> None:
        """Call this before the host looks at any bytes."""
        pending = self._pending
        while pending and (everything or pending[0][0] <= self.now):
            _, _, effect, holds = heappop(pending)
            self._held_by_effects -= holds
            effect()

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def will_run_ahead(self, more: int) -> bool:
        """With no race, the order of effects does not matter, so they run early to save memory."""
        held = self._held_by_effects + more
        if self.has_raced or held <= _MOST_HELD:
            return False
        return held > self._pools.allocator.most_ever_allocated // 8

    def _log(self, lane: Lane, kind: Kind, name: str, start: float, end: float) -> Operation:
        log = self.timeline.operations
        log.append(Operation(len(log) + 1, lane, kind, name, self.where(), self.now, start, end))
        self.now += HOST_STEP
        return log[-1]

    def _check(self, by: Operation, touches: list[Touch], clock: Clock) -> None:
        lane, name, line, number = by.lane, by.name, by.line, by.number
        tick, origin = clock.get(lane, 0), self._origin_of(line)
        for allocation, region, is_write in touches:
            if region.start == region.end:
                continue
            access = Access(lane, is_write, name, line, number, tick, region, origin)
            history = allocation.history
            if len(history.latest) > (lane in history.latest):  # another stream has used it
                for earlier in history.conflicts(access, clock):
                    self._report(kind_of(earlier, access), earlier, access)
            for earlier in allocation.suspects:
                if earlier.lane != lane and not earlier.is_before(clock):
                    self._check_reuse(allocation, earlier, access, clock)
            if lane != HOST:  # the host's accesses are before all that it launches later
                history.add(access)

    def _check_reuse(self, by: Allocation, suspect: Access, access: Access, clock: Clock) -> None:
        for old in by.predecessors():
            there = replace(access, region=access.region.moved(by.address - old.address))
            for earlier in old.history.conflicts(there, clock):
                if not earlier.is_before(old.settled or {}):
                    self._report("reuse", earlier, access, by.owner)
        if access.is_write:
            self._report("may-reuse", suspect, access, by.owner)

    def _report(self, kind: str, first: Access, second: Access, owner: Lane | None = None) -> None:
        self.has_raced = True
        self.timeline.races.note(Race(kind, first, second, owner, self.timeline.names))

    # Waiting

    def mark(self, queue: Queue) -> Marker:
        clock = dict(queue.clock)
        absorb(clock, self._waited_for)
        return Marker(queue.lane, clock, max(queue.free_at, self.now))

    def wait(self, queue: Queue, marker: Marker) -> None:
        """The stream's later work comes after the marker. The host does not stop."""
        absorb(queue.clock, marker.clock)
        queue.free_at = max(queue.free_at, marker.time, self.now)
        if marker.lane != queue.lane:
            self.timeline.waits.append(
                Wait(queue.lane, marker.lane, self.where(), self.now, marker.time, queue.free_at)
            )
            self.now += HOST_STEP

    def block(self, why: str, markers: list[Marker]) -> None:
        """The host stops until the markers are reached."""
        self._pools.start()
        self.before_blocking(why)
        origin = self._origin_of(line := self.where())
        self.syncs.note(line, origin.caller if origin else None, why)
        for marker in markers:
            absorb(self._waited_for, marker.clock)
        end = max([self.now + HOST_STEP, *(marker.time for marker in markers)])
        self._stall(why, tuple(marker.lane for marker in markers), end)

    def mark_all(self) -> list[Marker]:
        return [self.mark(queue) for queue in list(self._queues.values())]

    def idle(self, why: str, duration: float) -> None:
        """Time passes, and that orders nothing."""
        self._stall(why, (), self.now + duration)

    def poll(self, marker: Marker) -> bool:
        """Asking over and over, with nothing in between, is a way to block."""
        line = self.where()
        if marker.time <= self.now:
            absorb(self._waited_for, marker.clock)
            return True
        self._polls = self._polls + 1 if self._last_poll == (line, self.now) else 0
        if self._polls >= _POLLS_THAT_BLOCK:
            self._stall("polling", (marker.lane,), self.now + HOST_STEP)
        else:
            self.now += HOST_STEP
        self._last_poll = (line, self.now)
        return False

    def _stall(self, why: str, on: tuple[Lane, ...], end: float) -> None:
        stalls, line = self.timeline.stalls, self.where()
        last = stalls[-1] if stalls else None
        if last and (last.why, last.on, last.line, last.end) == (why, on, line, self.now):
            last.end = end
        else:
            stalls.append(Stall(why, on, line, self.now, end))
        self.now = end

    # Memory

    @property
    def pools(self) -> Pools:
        while self._died:
            self._pools.free(*self._died.pop(0))
        return self._pools

    @property
    def has_limit(self) -> bool:
        return self._pools.allocator.limit is not None

    def allocate(self, nbytes: int) -> Allocation:
        return self.pools.allocate(nbytes, self.current.lane)

    def pin(self, nbytes: int) -> Allocation:
        return self.pools.pin(nbytes, self.current.lane)

    def free(self, allocation: Allocation) -> None:
        """Only takes a note: the garbage collector may call this in the middle of anything."""
        markers = [
            self.mark(queue)
            for queue in allocation.recorded or ()
            if queue.lane != allocation.owner or allocation.device != GPU
        ]
        self._died.append((allocation, markers, self._pools.recorder.stack()))

    def empty_cache(self) -> None:
        # Giving memory back stalls the host. Whether any is given back depends on what else is in
        # each segment, so no ordering is promised.
        allocator = self.pools.allocator
        reserved = allocator.reserved
        allocator.empty_cache()
        if self._pools.demand:
            self._pools.demand.note_empty_cache()
        if allocator.reserved < reserved:
            finish = max(marker.time for marker in self.mark_all())
            self.idle("empty_cache", finish - self.now + HOST_STEP)

    def _wait_for_held_blocks(self) -> None:
        if (until := self._pools.held_until) > self.now:
            self.idle("empty_cache", until - self.now)
        self._pools.release_held(self.now)
