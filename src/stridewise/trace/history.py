"""A recording's events, the state before the first of them, and what the recording lacks."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from stridewise.trace.blocks import SMALL_SEGMENT
from stridewise.trace.events import Action, Event
from stridewise.trace.ranges import Ranges
from stridewise.trace.snapshots import RecordedBlock, RecordedSegment, Recording

GROWING, SHRINKING = (Action.RESERVE, Action.MAP), (Action.RELEASE, Action.UNMAP)


class Lack(Enum):
    ALLOCATIONS = auto()
    FREES = auto()  # both kinds
    FREE_REQUESTS = auto()
    FREE_COMPLETIONS = auto()
    SOME_BLOCKS = auto()  # a gap
    SOME_SEGMENTS = auto()
    EARLIER_SETTINGS = auto()


class History:
    """A recording may begin mid-run. Undoing its events, last first, gives the opening state."""

    def __init__(self, recording: Recording) -> None:
        self.settings, self.lacks = recording.settings, set[Lack]()
        self.counts = Counter(event.action for event in recording.events)
        self.events = recording.events
        self.segments = Ranges[RecordedSegment]()  # at the opening
        self.blocks: dict[int, RecordedBlock] = {}  # at the opening; a size of 0 is not known
        self.survivors: dict[int, RecordedBlock] = {}  # by the number of the event that made each
        for segment in recording.segments:
            self._add(segment)
            self.blocks.update((block.address, block) for block in segment.active)
        self._supply_skipped_frees()
        for number, event in reversed(list(enumerate(self.events))):
            self._undo(number, event)

    def note_gap(self) -> None:
        """The events of blocks contradict each other, or the end."""
        if not self.counts[Action.ALLOCATE]:
            self.lacks.add(Lack.ALLOCATIONS)
        elif not (self.counts[Action.FREE] or self.counts[Action.REUSABLE]):
            self.lacks.add(Lack.FREES)
        else:
            self.lacks.add(Lack.SOME_BLOCKS)

    def _supply_skipped_frees(self) -> None:
        """A free is two events. If `skip_actions` left one out, the other stands for both."""
        held = [block for block in self.blocks.values() if not block.is_allocated]
        if self.counts[Action.REUSABLE] and not self.counts[Action.FREE]:
            self.lacks.add(Lack.FREE_REQUESTS)
            self.blocks.update((block.address, block._replace(is_allocated=True)) for block in held)
        elif self.counts[Action.FREE] > len(held) and not self.counts[Action.REUSABLE]:
            self.lacks.add(Lack.FREE_COMPLETIONS)
            for block in held:
                del self.blocks[block.address]
        else:
            return
        self.events = [part for event in self.events for part in _with_both_frees(event)]

    def _undo(self, number: int, event: Event) -> None:
        action, address = event.action, event.address
        if action is Action.ALLOCATE:
            if (block := self.blocks.pop(address, None)) is None:
                self.note_gap()
            elif block.size:
                self.survivors[number] = block
        elif action is Action.REUSABLE:
            if address in self.blocks:
                self.note_gap()
            self.blocks[address] = RecordedBlock(address, 0, event.nbytes, False, ())
        elif action is Action.FREE:
            if (block := self.blocks.get(address)) is None or block.is_allocated:
                self.note_gap()
                block = RecordedBlock(address, 0, event.nbytes, False, ())
            self.blocks[address] = block._replace(is_allocated=True)
        elif action in GROWING:
            if self.segments.clear(address, address + event.nbytes) != event.nbytes:
                self.lacks.add(Lack.SOME_SEGMENTS)
            if action is Action.RESERVE and not self.counts[Action.ALLOCATE]:
                self.note_gap()
        elif action in SHRINKING:
            self._add(segment_of(event))

    def _add(self, segment: RecordedSegment) -> None:
        end = segment.address + segment.size
        if self.segments.clear(segment.address, end):
            self.lacks.add(Lack.SOME_SEGMENTS)
        self.segments.add(segment.address, end, segment)


def segment_of(event: Event) -> RecordedSegment:
    is_small, is_pages = event.nbytes == SMALL_SEGMENT, event.action in (Action.MAP, Action.UNMAP)
    return RecordedSegment(event.address, event.nbytes, event.stream, is_small, is_pages, [])


def _with_both_frees(event: Event) -> Iterator[Event]:
    if event.action in (Action.FREE, Action.REUSABLE):
        yield event._replace(action=Action.FREE)
        yield event._replace(action=Action.REUSABLE)
    else:
        yield event
