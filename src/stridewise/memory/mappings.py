"""One file, or one piece of shared memory, can be mapped at several addresses.

Pieces of such mappings are compared by their positions in the file. Linux says what each address
maps. Elsewhere, a question that depends on it is not answered.
"""

import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from stridewise.memory import unions
from stridewise.memory.footprint import Footprint
from stridewise.memory.placement import Piece
from stridewise.memory.roots import Root, Source, root_of

MAPS = Path("/proc/self/maps")
_TWICE = "a file that is mapped more than once"
_PRIVATE = (
    "one maps a file as shared, and the other maps the same bytes as private. A write to the "
    "shared mapping may show in the private one, but only until the private page is first written"
)
_NOT_TOLD = (
    "they may be two mappings of one file, and this operating system does not say what is mapped"
)
_SEVERAL = "one of them lies across several mappings, and one file is mapped more than once"


class _Region(NamedTuple):
    start: int
    end: int
    file: Hashable  # None for memory of this mapping alone
    shift: int  # from an address to a position in the file
    is_shared: bool


class Doubt(NamedTuple):
    """A piece on the left may have bytes in common with a piece on the right."""

    left: list[int]
    right: list[int]
    why: str


@dataclass
class Comparable:
    """The same pieces, in the same order, placed so that equal bytes have equal addresses."""

    pieces: list[Piece]
    roots: list[Root]
    doubts: list[Doubt] = field(default_factory=list)

    def doubt_between(self, count: int) -> str:
        """Why the first `count` pieces may share more with the others than their addresses say."""
        for left, right, why in self.doubts:
            if (min(left) < count <= max(right)) or (min(right) < count <= max(left)):
                return why
        return ""


# Reading the table takes a millisecond, and what a live buffer maps does not change.
_known: dict[tuple[int, Footprint], list[_Region]] = {}


def comparable(pieces: list[Piece]) -> Comparable:
    found = Comparable(list(pieces), list(map(root_of, pieces)))
    roots = {at: root for at, root in enumerate(found.roots) if root.source is not Source.HEAP}
    if not roots:
        return found
    try:
        regions = _regions_of(roots)
    except OSError:
        found.doubts += _without_a_table(pieces, roots)
    else:
        _place_in_files(found, regions)
    return found


def _without_a_table(pieces: list[Piece], roots: dict[int, Root]) -> Iterator[Doubt]:
    by_block = defaultdict(list)
    for position, root in roots.items():
        if not pieces[position].placement.elements.is_empty:
            by_block[root.block].append(position)
    for block, positions in by_block.items():
        sources = {roots[position].source for position in positions}
        if Source.MAPPING in sources:
            suspects = set(Source)
        elif Source.UNKNOWN in sources:  # what another library has lent may be a mapping too
            suspects = {Source.UNKNOWN}
        else:
            continue
        apart = (each for other, each in by_block.items() if not _overlap(block, other))
        if others := [at for each in apart for at in each if roots[at].source in suspects]:
            yield Doubt(positions, others, _NOT_TOLD)


def _overlap(a: Footprint | _Region, b: Footprint | _Region) -> bool:
    return a.start < b.end and b.start < a.end


def _regions_of(roots: dict[int, Root]) -> dict[int, list[_Region]]:
    table: list[_Region] = []
    for root in roots.values():
        if (key := (id(root.owner), root.block)) not in _known:
            table = table or _read_table()
            first = bisect_right(table, root.block.start, key=lambda region: region.end)
            stop = bisect_right(table, root.block.end - 1, key=lambda region: region.start)
            _known[key] = table[first:stop]
            weakref.finalize(root.owner, _known.pop, key, None)
    return {position: _known[id(root.owner), root.block] for position, root in roots.items()}


def _read_table() -> list[_Region]:
    table: list[_Region] = []
    for line in MAPS.read_bytes().splitlines():
        addresses, permissions, offset, device, inode, *name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        # System V numbers its shared memory from 0, apart from the files of the same device.
        is_system_v = b"".join(name).startswith(b"/SYSV")
        file = (device, inode, is_system_v) if int(inode) or is_system_v else None
        region = _Region(start, end, file, int(offset, 16) - start, permissions.endswith(b"s"))
        if table and table[-1].end == start and table[-1][2:] == region[2:]:
            region = region._replace(start=table.pop().start)  # madvise splits a mapping
        table.append(region)
    return table


def _place_in_files(found: Comparable, regions: dict[int, list[_Region]]) -> None:
    by_file: dict[Hashable, list[tuple[int, _Region]]] = defaultdict(list)
    for position, each in regions.items():
        for region in each:
            if region.file and _overlap(region, found.pieces[position].placement.storage):
                by_file[region.file].append((position, region))
    for users in by_file.values():
        shifts = {region.shift for _, region in users}
        if len(shifts) == 1 or not any(region.is_shared for _, region in users):
            continue  # a write to a private mapping reaches no other mapping
        positions = [position for position, _ in users]
        if any(not _holds(region, found.pieces[position]) for position, region in users):
            found.doubts.append(Doubt(positions, positions, _SEVERAL))
            continue
        moved = [_in_file(found.pieces[position], region) for position, region in users]
        is_shared = [region.is_shared for _, region in users]
        for (position, region), piece in zip(users, moved, strict=True):
            if region.is_shared:
                root = found.roots[position]
                found.pieces[position] = piece
                found.roots[position] = root._replace(block=_moved(root.block, region))
        if not all(is_shared):
            grouping = unions.group([piece.placement.elements for piece in moved])
            for group in (*grouping.groups, *grouping.undecided):
                shared = [positions[member] for member in group if is_shared[member]]
                private = [positions[member] for member in group if not is_shared[member]]
                if shared and private:
                    found.doubts.append(Doubt(shared, private, _PRIVATE))


def _holds(region: _Region, piece: Piece) -> bool:
    storage = piece.placement.storage
    return region.start <= storage.start and storage.end <= region.end


def _moved(footprint: Footprint, region: _Region) -> Footprint:
    return replace(footprint, space=region.file, address=footprint.address + region.shift)


def _in_file(piece: Piece, region: _Region) -> Piece:
    place = piece.placement
    elements, storage = _moved(place.elements, region), _moved(place.storage, region)
    return replace(
        piece, placement=replace(place, elements=elements, storage=storage, caveat=_TWICE)
    )
