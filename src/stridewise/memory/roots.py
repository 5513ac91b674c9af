"""The whole buffer behind a tensor or an array, which may have borrowed only a part of it."""

import mmap
from array import array as python_array
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, UntypedStorage

from stridewise._torch.lenders import lender_of
from stridewise.memory.footprint import Footprint
from stridewise.memory.placement import Piece, span_of

_OWNS_ITS_MEMORY = "_stridewise_owns_its_memory"  # an attribute of a storage


class Source(Enum):
    HEAP = auto()  # no other address has these bytes
    TORCH_MAPPING = auto()  # shared memory, or a file that torch has mapped as private
    MAPPING = auto()  # a file that others may map too
    UNKNOWN = auto()  # another library lent it, and may keep more alive than we see


class Root(NamedTuple):
    block: Footprint
    source: Source
    owner: Any  # it lives no longer than the block, and takes a weak reference


def as_its_own(storage: UntypedStorage) -> None:
    """For the simulator's pinned memory, whose lender is no part of the user's program."""
    setattr(storage, _OWNS_ITS_MEMORY, True)


def root_of(piece: Piece) -> Root:
    block, thing = piece.placement.storage, piece.array
    if block.space != "cpu" or block.borrower or block.is_empty or getattr(thing, "is_mkldnn", 0):
        return Root(block, Source.HEAP, None)
    link: Any = thing
    if isinstance(thing, Tensor):  # the usual case, made quick
        link = thing.untyped_storage()
        if link.resizable() and not link.is_shared():
            return Root(block, Source.HEAP, link)
    owner = None
    while not isinstance(link, Source):
        if isinstance(link, np.ndarray | UntypedStorage):
            owner = link
        if not isinstance(link, Tensor):
            block = _widened(block, link)
        link = _next_link(link)
    return Root(block, link, owner)


def _next_link(link: Any) -> Any:
    """What `link` borrows from, or the `Source` at the end of the chain."""
    if isinstance(link, Tensor):
        return link.untyped_storage()
    if isinstance(link, UntypedStorage):
        return _behind_storage(link)
    if isinstance(link, memoryview):
        with suppress(ValueError):  # it was released
            return link.obj
    if isinstance(link, mmap.mmap):
        return Source.MAPPING
    is_array = isinstance(link, np.ndarray)
    if isinstance(link, bytes | bytearray | python_array) or (is_array and link.flags.owndata):
        return Source.HEAP
    if is_array or type(link).__module__.startswith("numpy"):  # as_strided puts an object between
        return getattr(link, "base", None)
    return Source.UNKNOWN


def _behind_storage(storage: UntypedStorage) -> Any:
    if storage.is_shared():
        return Source.MAPPING if storage.filename else Source.TORCH_MAPPING
    if storage.resizable() or hasattr(storage, _OWNS_ITS_MEMORY):
        return Source.HEAP
    lender = lender_of(storage)
    return Source.HEAP if lender is storage else lender


def _widened(block: Footprint, link: Any) -> Footprint:
    if isinstance(link, UntypedStorage):
        start, end = link.data_ptr(), link.data_ptr() + link.nbytes()
    elif isinstance(link, np.ndarray):
        start, end = span_of(link)
    else:
        try:
            start, end = span_of(np.frombuffer(link, np.uint8))
        except (TypeError, ValueError, BufferError):  # it is no plain buffer
            return block
    if start <= block.start and block.end <= end:
        return Footprint.block("cpu", start, end - start)
    return block
