"""Decides what a memory figure shows: which storages, which of their cells, and who is on each."""

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import gcd
from typing import Literal, TypeVar

import numpy as np
import torch

from stridewise._text.words import dtype_name, letter, plain, size
from stridewise.memory import solver
from stridewise.memory.footprint import Footprint, Index
from stridewise.memory.mappings import comparable
from stridewise.memory.pieces import index_pieces, pieces
from stridewise.memory.placement import OPAQUE, Array, Piece, Placement

MOST_COLUMNS = 12
MOST_ITEMS = 8

Item = TypeVar("Item")

# What a tensor has on a column: nothing, one element, several, or (in a gap) at least one.
Mark = Index | Literal["several", "some", "unknown"] | None


@dataclass(frozen=True)
class Column:
    position: int
    span: int  # more than 1 for a gap: cells left out of the figure
    value: str


@dataclass(frozen=True)
class Row:
    names: list[str]  # more than one if they are all the same object
    shape: str
    layout: str
    notes: list[str]
    marks: list[Mark]


@dataclass(frozen=True)
class Block:
    """One stretch of memory: a storage, or several storages over the same bytes."""

    title: str
    caption: str
    columns: list[Column]
    rows: list[Row]


@dataclass
class _Subject:
    array: Array
    placement: Placement
    letter: str
    names: list[str] = field(default_factory=list)


def survey(named: Mapping[str, object]) -> list[Block]:
    subjects: dict[int, _Subject] = {}
    letters: dict[int, str] = {}
    unknown = []
    for name, whole in _flatten(named):
        try:
            parts = _shortened(pieces(whole, name)) + index_pieces(whole)
        except solver.UndecidedError as error:
            row = Row([plain(name)], "shape unknown", "", [], [])
            unknown.append(Block("unknown", plain(str(error)), [], [row]))
            continue
        for part in parts:
            label = letters.setdefault(part.placement.storage_id, letter(len(letters)))
            subject = subjects.setdefault(
                id(part.array), _Subject(part.array, part.placement, label)
            )
            subject.names.append(plain(name + part.suffix))
    together = comparable([Piece(each.array, each.placement) for each in subjects.values()])
    for subject, piece in zip(subjects.values(), together.pieces, strict=True):
        subject.placement = piece.placement
    return [_block(group) for group in _by_block(list(subjects.values()))] + unknown


def _shortened(items: list[Item]) -> list[Item]:
    """The indices in the names show what was left out."""
    return items if len(items) <= MOST_ITEMS else [*items[: MOST_ITEMS - 1], items[-1]]


def _flatten(named: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, thing in named.items():
        if not isinstance(thing, list | tuple | Mapping):
            yield name, thing
            continue
        items = list(thing.items() if isinstance(thing, Mapping) else enumerate(thing))
        if not items:
            raise ValueError(f"{name} is empty, so there is nothing to draw")
        yield from ((f"{name}[{key!r}]", item) for key, item in _shortened(items))


def _by_block(subjects: list[_Subject]) -> list[list[_Subject]]:
    def touch(a: Placement, b: Placement) -> bool:
        return a.storage_id == b.storage_id or solver.intersects(a.storage, b.storage)

    groups: list[list[int]] = []
    for number, subject in enumerate(subjects):
        joined = [
            group
            for group in groups
            if any(touch(subject.placement, subjects[other].placement) for other in group)
        ]
        merged = sorted([number, *(other for group in joined for other in group)])
        groups = [*(group for group in groups if group not in joined), merged]
    return [[subjects[number] for number in group] for group in sorted(groups)]


def _block(subjects: list[_Subject]) -> Block:
    places = [subject.placement for subject in subjects]
    start = min(place.storage.start for place in places)
    nbytes = max(place.storage.end for place in places) - start
    used = [place.elements for place in places if not place.elements.is_empty]
    cell = (
        gcd(
            *(subject.array.itemsize for subject in subjects),
            *(
                step
                for footprint in used
                for step in (footprint.address - start, *footprint.strides)
            ),
        )
        or 1
    )
    dtypes = {dtype_name(subject.array.dtype) for subject in subjects}
    uniform = len(dtypes) == 1 and cell == subjects[0].array.itemsize
    caption = size(nbytes) + (f" of {min(dtypes)}" if uniform else f", {size(cell)} to a cell")
    if places[0].device != "cpu":
        caption += f" on {places[0].device}"

    is_opaque = places[0].caveat == OPAQUE
    readable = uniform and places[0].storage.space == "cpu" and not is_opaque
    columns = [
        Column(first, span, _read(start + first * cell, subjects[0].array))
        if readable and span == 1
        else Column(first, span, "")
        for first, span in _choose_columns(nbytes // cell, used, start, cell)
    ]
    extents = [
        Footprint.block(places[0].storage.space, start + column.position * cell, column.span * cell)
        for column in columns
    ]
    letters = list(dict.fromkeys(subject.letter for subject in subjects))
    rows = []
    for subject in subjects:
        notes = [f"storage {subject.letter}"] if len(letters) > 1 else []
        notes += [] if uniform else [dtype_name(subject.array.dtype)]
        marks = [
            _mark(subject.placement.elements, extent, is_gap=column.span > 1 or is_opaque)
            for column, extent in zip(columns, extents, strict=True)
        ]
        shape = f"shape {tuple(subject.array.shape)}"
        rows.append(Row(subject.names, shape, _layout(subject), notes + _notes(subject), marks))
    if len(letters) > 1:
        return Block(f"storages {'+'.join(letters)}", f"one memory, {caption}", columns, rows)
    return Block(f"storage {letters[0]}", caption, columns, rows)


def _choose_columns(
    length: int, used: list[Footprint], start: int, cell: int
) -> list[tuple[int, int]]:
    """(first cell, number of cells) for each column. Long storages keep the tensors' edges."""
    if length <= MOST_COLUMNS:
        return [(position, 1) for position in range(length)]
    firsts = [(footprint.start - start) // cell for footprint in used]
    lasts = [(footprint.end - 1 - start) // cell for footprint in used]
    following = [first + step for step in range(1, MOST_COLUMNS) for first in (0, *firsts)]
    edges = {0, length}
    for position in (0, length - 1, *firsts, *lasts, *following):
        wider = edges | {position, position + 1}
        if position < length and len(wider) - 1 <= MOST_COLUMNS:
            edges = wider
    return [(first, end - first) for first, end in pairwise(sorted(edges))]


def _mark(elements: Footprint, extent: Footprint, *, is_gap: bool) -> Mark:
    try:
        if not solver.intersects(elements, extent):
            return None
        if is_gap:
            return "some"
        first = solver.touching_index(elements, extent)
        return first if first == solver.touching_index(elements, extent, last=True) else "several"
    except solver.UndecidedError:
        return "unknown"


def _read(address: int, like: Array) -> str:
    """Straight from the bytes: no torch op runs on the tensor, so no mode or hook sees a read."""
    raw = bytearray(ctypes.string_at(address, like.itemsize))
    if isinstance(like, np.ndarray):
        value = np.frombuffer(raw, like.dtype)[0].item() if like.dtype.kind in "biufc" else ""
    else:
        value = "" if like.is_quantized else torch.frombuffer(raw, dtype=like.dtype).item()
    if isinstance(value, bool):
        return "T" if value else "F"
    return f"{value:.4g}" if isinstance(value, float | complex) else str(value)


def _layout(subject: _Subject) -> str:
    array = subject.array
    if isinstance(array, np.ndarray):
        return f"byte strides {array.strides}"
    if subject.placement.caveat == OPAQUE:
        return "no strides"
    offset = f"  offset {array.storage_offset()}" if array.storage_offset() else ""
    return f"strides {array.stride()}{offset}"


def _notes(subject: _Subject) -> list[str]:
    array = subject.array
    if isinstance(array, np.ndarray):
        return ["NumPy array"]
    flags = {"conjugated": array.is_conj(), "negated": array.is_neg()}
    notes = [f"{flag} on reading" for flag, is_set in flags.items() if is_set]
    return [*notes, subject.placement.caveat] if subject.placement.caveat else notes
