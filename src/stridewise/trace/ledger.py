"""Follows a recording, to find each block's size and how much free memory lies in pieces.

An event has only the size that was requested. The block is larger by the rules for rounding and for
splitting, which need the settings and the room at that address.
"""

from collections import Counter
from typing import NamedTuple

from stridewise.trace.blocks import SMALL_POOL_LIMIT, SMALL_SEGMENT, share_of
from stridewise.trace.events import Action, Event
from stridewise.trace.history import GROWING, SHRINKING, History, Lack, segment_of
from stridewise.trace.ranges import Range, Ranges
from stridewise.trace.reserve import Reserve
from stridewise.trace.snapshots import RecordedSegment

# Memory that can be given back only as a whole, by its start and its size: an ordinary segment, a
# page of an expandable segment, or a run of pages that one block fills.
Piece = tuple[int, int]


class _Active(NamedTuple):
    requested: int
    pieces: set[Piece]


class Ledger:
    """It starts at the history's opening state, and notes there what it finds to be lacking."""

    def __init__(self, history: History) -> None:
        self._history, self._settings = history, history.settings
        self._segments, self._active = Ranges[RecordedSegment](), Ranges[_Active]()
        self._users: Counter[Piece] = Counter()
        self._in_used_pieces = self._allocated = 0
        self.sizes: dict[int, int] = {}  # of the allocated blocks, by address
        for segment in history.segments:
            self._segments.add(*segment)
        # From the top down, so that the room above each block is known.
        for address, block in sorted(history.blocks.items(), reverse=True):
            self._make_way(address, block.requested)
            self._take(address, block.requested, block.size or self._size(address, block.requested))
            if not block.is_allocated:
                self._free(address)

    @property
    def reserve(self) -> Reserve:
        fragmented = self._in_used_pieces - self._active.nbytes
        return Reserve(self._segments.nbytes, self._allocated, fragmented)

    def follow(self, number: int, event: Event) -> list[int]:
        """Returns the addresses of blocks that must have been freed with no event."""
        action, address, nbytes = event.action, event.address, event.nbytes
        if action is Action.ALLOCATE:
            gone = self._make_way(address, nbytes)
            size, survivor = self._size(address, nbytes), self._history.survivors.get(number)
            if (survivor and survivor.size != size) or not self._starts_a_block(address, size):
                self._history.lacks.add(Lack.EARLIER_SETTINGS)
            self._take(address, nbytes, survivor.size if survivor else size)
            return gone
        if action is Action.FREE:
            self._free(address)
        elif action is Action.REUSABLE:
            self._remove(address)
        elif action in GROWING or action in SHRINKING:
            cleared = self._segments.clear(address, address + nbytes)
            if cleared != (0 if action in GROWING else nbytes):
                self._history.lacks.add(Lack.SOME_SEGMENTS)
            if action in GROWING:
                self._segments.add(address, address + nbytes, segment_of(event))
        return []

    def _make_way(self, address: int, requested: int) -> list[int]:
        gone = []
        for other in self._active.overlapping(address, address + max(requested, 1)):
            if other.start + max(other.value.requested, 1) > address:
                self._history.note_gap()
                self._remove(other.start)
                gone.append(other.start)
            else:  # we rounded that block further than torch did
                self._history.lacks.add(Lack.EARLIER_SETTINGS)
                self._active.clear(address, other.end)
        return gone

    def _size(self, address: int, requested: int) -> int:
        size, segment = self._settings.rounded(requested), self._segments.containing(address)
        if segment is None or segment.value.is_expandable:
            return size
        above = self._active.after(address)
        room = min(above.start if above else segment.end, segment.end) - address
        return max(min(share_of(room, size, self._settings, is_expandable=False), room), requested)

    def _starts_a_block(self, address: int, size: int) -> bool:
        """A new block starts where another ends, or where the memory starts."""
        below, segment = self._active.at_or_before(address), self._segments.containing(address)
        if segment is None or (below and below.end == address):
            return True
        return self._piece_at(address, size, segment)[0] == address

    def _piece_at(self, address: int, size: int, segment: Range[RecordedSegment]) -> Piece:
        if not segment.value.is_expandable:
            return segment.start, segment.end - segment.start
        page = SMALL_SEGMENT if size <= SMALL_POOL_LIMIT else self._settings.large_segment
        return address - (address - segment.start) % page, page

    def _pieces(self, address: int, size: int) -> set[Piece]:
        if (segment := self._segments.containing(address)) is None:
            self._history.lacks.add(Lack.SOME_SEGMENTS)
            return {(address, size)}
        first, last = (self._piece_at(end, size, segment) for end in (address, address + size - 1))
        between = last[0] - sum(first)
        return {first, last, (sum(first), between)} if between > 0 else {first, last}

    def _take(self, address: int, requested: int, size: int) -> None:
        above, pieces = self._active.after(address), self._pieces(address, size)
        if above and above.start < address + size:
            self._history.lacks.add(Lack.EARLIER_SETTINGS)
            size = above.start - address
        self._active.add(address, address + max(size, 1), _Active(requested, pieces))
        for piece in pieces:
            if not self._users[piece]:
                self._in_used_pieces += piece[1]
            self._users[piece] += 1
        self.sizes[address] = size
        self._allocated += size

    def _free(self, address: int) -> None:
        self._allocated -= self.sizes.pop(address, 0)

    def _remove(self, address: int) -> None:
        self._free(address)
        block = self._active.pop(address)
        for piece in block.value.pieces if block else ():
            self._users[piece] -= 1
            if not self._users[piece]:
                self._in_used_pieces -= piece[1]
                del self._users[piece]
