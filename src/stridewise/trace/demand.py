"""How much room a run needs. That is more than its peak, because free memory lies in pieces."""

from array import array
from dataclasses import replace

from stridewise.trace.allocator import Block, CachingAllocator
from stridewise.trace.events import Action
from stridewise.trace.ids import StreamId
from stridewise.trace.settings import Settings

_RETURNED, _CACHE_EMPTIED, _CONFIGURED, _HELD = 0, -1, -2, -3  # in place of a size


class Demand:
    """The requests of a run, which can be played again on a card of any size."""

    def __init__(self) -> None:
        self._events = array("q")  # a size, an address and a stream for each
        self._settings: list[Settings] = []

    def note(self, action: Action, address: int, nbytes: int, stream: StreamId) -> None:
        if action in (Action.ALLOCATE, Action.REUSABLE):
            is_request = action is Action.ALLOCATE
            self._events.extend((nbytes if is_request else _RETURNED, address, stream))

    def note_held(self, address: int) -> None:
        """The tensor is gone, and `record_stream` holds its block until another stream is done."""
        self._events.extend((_HELD, address, 0))

    def note_empty_cache(self) -> None:
        self._events.extend((_CACHE_EMPTIED, 0, 0))

    def note_settings(self, settings: Settings) -> None:
        self._events.extend((_CONFIGURED, 0, 0))
        self._settings.append(settings)

    def room_needed(self, live: CachingAllocator) -> int:
        """At most the room that the run had, exactly if the run never went past that room."""
        return self._least_room(live, self._settings)

    def room_if_expandable(self, live: CachingAllocator) -> int:
        """A program makes the same requests under any settings, so it need not run again."""
        settings = [replace(each, is_expandable=True) for each in self._settings]
        return self._least_room(self._replay(live.capacity, live, settings), settings)

    def _least_room(self, live: CachingAllocator, settings: list[Settings]) -> int:
        reserved = live.most_ever_reserved
        has_fitted = live.capacity is None or reserved <= live.capacity
        room = live.most_ever_allocated if has_fitted else reserved
        # With more room, the allocator keeps more in its cache, and may split it in another way.
        while (most := self._replay(room, live, settings).most_ever_reserved) > room:
            room = most
        return min(room, reserved) if has_fitted else room

    def _replay(
        self, room: int | None, live: CachingAllocator, settings: list[Settings]
    ) -> CachingAllocator:
        allocator = CachingAllocator(room, live.settings)
        allocator.ceiling, allocator.outside = 2**62, live.outside
        blocks: dict[int, Block] = {}
        held: set[int] = set()

        def wait_for_held_blocks() -> None:
            """When the card is full, the allocator waits for them, so they need no room."""
            while held:
                allocator.make_reusable(blocks.pop(held.pop()))

        allocator.before_release = wait_for_held_blocks
        numbers, changes = iter(self._events), iter(settings)
        for nbytes, address, stream in zip(numbers, numbers, numbers, strict=True):
            if nbytes == _CACHE_EMPTIED:
                allocator.empty_cache()
            elif nbytes == _CONFIGURED:
                allocator.settings = next(changes)
            elif nbytes == _HELD:
                allocator.free(blocks[address])
                held.add(address)
            elif nbytes == _RETURNED:
                if (block := blocks.pop(address, None)) is not None:
                    if block.is_allocated:
                        allocator.free(block)
                    held.discard(address)
                    allocator.make_reusable(block)
            else:
                blocks[address] = allocator.allocate(nbytes, StreamId(stream))
        return allocator
