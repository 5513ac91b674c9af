"""Finds the slots through which each loaded library calls the C library, on 64-bit Linux."""

import ctypes
import mmap
import struct
from collections.abc import Collection, Iterator
from ctypes import c_int, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

_STRINGS, _SYMBOLS = 5, 6
_FOR_CALLS, _FOR_CALLS_SIZE, _OTHERS, _OTHERS_SIZE, _RELATIVE_COUNT = 23, 2, 7, 8, 0x6FFFFFF9
_HOLDS_A_FUNCTION = {1, 6, 7, 257, 1025, 1026}  # kinds of relocation, on x86-64 and on Arm
_ENTRY = 24  # bytes of a relocation, and of a symbol

libc: Any = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = [c_void_p, c_size_t, c_int]


class Library(NamedTuple):
    name: str
    base: int
    dynamic: int


def libraries() -> list[Library]:
    """The loader's own list. Walking it takes no lock, which a thread that imports may hold."""
    found, entry = [], libc._handle
    while entry:
        base, name, dynamic, entry = struct.unpack("4Q", ctypes.string_at(entry, 32))
        found.append(Library(ctypes.string_at(name).decode(errors="replace"), base, dynamic))
    return found


@cache
def slots(library: Library, functions: Collection[bytes]) -> list[tuple[int, bytes]]:
    """The address of each slot that holds one of the functions."""
    tags = dict(_tags(library.dynamic))
    if _SYMBOLS not in tags:
        return []

    def address(tag: int) -> int:
        """The loader has usually made it absolute."""
        return tags[tag] if tags[tag] >= library.base else tags[tag] + library.base

    relocations = b""
    if _FOR_CALLS in tags:
        relocations += ctypes.string_at(address(_FOR_CALLS), tags[_FOR_CALLS_SIZE])
    if _OTHERS in tags:  # the first of these, which are most, name no symbol
        skipped = tags.get(_RELATIVE_COUNT, 0) * _ENTRY
        relocations += ctypes.string_at(address(_OTHERS) + skipped, tags[_OTHERS_SIZE] - skipped)
    entries = [it for it in struct.iter_unpack("QIIq", relocations) if it[1] in _HOLDS_A_FUNCTION]
    used = {symbol for _, _, symbol, _ in entries}
    symbols = ctypes.string_at(address(_SYMBOLS), (max(used, default=0) + 1) * _ENTRY)
    names = {}
    for symbol in used:
        name_at, _, section = struct.unpack_from("IHH", symbols, symbol * _ENTRY)
        if not section and (name := ctypes.string_at(address(_STRINGS) + name_at)) in functions:
            names[symbol] = name
    return [(library.base + at, names[symbol]) for at, _, symbol, _ in entries if symbol in names]


def _tags(dynamic: int) -> Iterator[tuple[int, int]]:
    while (entry := struct.unpack("2Q", ctypes.string_at(dynamic, 16)))[0]:
        yield entry
        dynamic += 16


def swap(slot: int, function: int) -> int:
    """Returns what the slot held. Its page stays writable, as the loader may need it to be."""
    if libc.mprotect(slot - slot % mmap.PAGESIZE, 1, mmap.PROT_READ | mmap.PROT_WRITE):
        raise OSError(ctypes.get_errno(), "A library's table of functions cannot be changed")
    cell = c_size_t.from_address(slot)
    held, cell.value = cell.value, function
    return held
