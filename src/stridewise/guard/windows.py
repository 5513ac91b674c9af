"""Puts the rules between Windows' own libraries and the three system calls that change files.

Every library opens files through kernel32 and kernelbase, which call ntdll through a table.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_size_t, c_uint32
from functools import cache, partial
from typing import Any

from stridewise.guard.rules import may_change, may_read

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32")
_DENIED = 0xC0000022
# Data, appending, attributes of both kinds, deleting, permissions, the owner, and the two generics.
_WRITING = 0x2 | 0x4 | 0x10 | 0x100 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
_READING = 0x1 | 0x80000000
_OPEN, _CREATE, _OPEN_OR_CREATE, _DELETE_ON_CLOSE = 1, 2, 3, 0x1000
_RENAMING, _CHANGING = {10, 11, 65, 72}, {4, 13, 64}  # classes of information about a file
_ON_DISK, _WRITABLE_PAGE = 1, 4
_DEVICES = ("nul", "con", "conin$", "conout$")


def _number(address: int, code: str) -> int:
    return int(struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))[0])


def path_of(folder: int, name: str) -> str | None:
    """None for a pipe, a socket or the console."""
    if folder:
        if _kernel.GetFileType(c_size_t(folder)) != _ON_DISK:
            return None
        found = ctypes.create_unicode_buffer(2**15)
        _kernel.GetFinalPathNameByHandleW(c_size_t(folder), found, len(found), 0)
        name = f"{found.value}\\{name}".removesuffix("\\")
    if name.startswith(("\\??\\", "\\\\?\\")):
        name = name[4:]
    lower = name.lower()
    if lower.startswith("\\device\\"):
        return name if lower.startswith(("\\device\\harddisk", "\\device\\mup")) else None
    if lower in _DEVICES or lower.startswith("pipe\\"):
        return None
    return f"\\{name[3:]}" if lower.startswith("unc\\") else name


def _named_by(attributes: int) -> str | None:
    text = _number(attributes + 16, "Q")
    name = ctypes.wstring_at(_number(text + 8, "Q"), _number(text, "H") // 2) if text else ""
    return path_of(_number(attributes + 8, "Q"), name)


def _creates(access: int, attributes: int, disposition: int, options: int) -> bool:
    disposition &= 0xFFFFFFFF
    is_writing = access & _WRITING or options & _DELETE_ON_CLOSE
    if not is_writing and disposition == _OPEN:
        return not access & _READING or may_read(partial(_named_by, attributes))
    if (path := _named_by(attributes)) is None:
        return True
    if os.path.lexists(path):
        is_harmless = disposition == _CREATE or (disposition == _OPEN_OR_CREATE and not is_writing)
    else:
        is_harmless = disposition == _OPEN
    return is_harmless or may_change(path)


def _sets(file: int, _status: int, information: int, _size: int, kind: int) -> bool:
    kind, paths = kind & 0xFFFFFFFF, []
    if kind in _RENAMING:
        name = ctypes.wstring_at(information + 20, _number(information + 16, "I") // 2)
        paths.append(path_of(_number(information + 8, "Q"), name))
    if kind in _RENAMING | _CHANGING:
        paths.append(path_of(file, ""))
    return all(may_change(path, follows_link=False) for path in paths if path)


# For each call: how many arguments it has, and whether it may go ahead.
_TESTS: dict[bytes, tuple[int, Callable[..., bool]]] = {
    b"NtCreateFile": (11, lambda *given: _creates(given[1], given[2], given[7], given[8])),
    b"NtOpenFile": (6, lambda *given: _creates(given[1], given[2], _OPEN, given[5])),
    b"NtSetInformationFile": (5, _sets),
}


@cache
def _hook(name: bytes) -> Any:
    arguments, test = _TESTS[name]
    signature = ctypes.WINFUNCTYPE(c_uint32, *[c_size_t] * arguments)
    original = signature((name.decode(), ctypes.WinDLL("ntdll")))

    def guarded(*given: int) -> int:
        try:
            is_allowed = test(*given)
        except BaseException:  # C cannot take an error, and must not be told that it succeeded
            is_allowed = False
        return int(original(*given)) if is_allowed else _DENIED

    return signature(guarded)


def _slots(library: str) -> Iterator[tuple[int, bytes]]:
    """From the table of imports in the library's header."""
    base = ctypes.WinDLL(library)._handle
    entry = base + _number(base + _number(base + 0x3C, "I") + 0x90, "I")
    while table := _number(entry + 16, "I"):
        names, slot = base + _number(entry, "I"), base + table
        while name_at := _number(names, "q"):
            if name_at > 0 and (name := ctypes.string_at(base + name_at + 2)) in _TESTS:
                yield slot, name
            names, slot = names + 8, slot + 8
        entry += 20


def _swap(slot: int, function: int) -> int:
    protection, cell = c_uint32(), c_size_t.from_address(slot)
    if not _kernel.VirtualProtect(c_size_t(slot), c_size_t(8), _WRITABLE_PAGE, byref(protection)):
        raise ctypes.WinError()
    held, cell.value = cell.value, function
    _kernel.VirtualProtect(c_size_t(slot), c_size_t(8), protection, byref(protection))
    return held


@contextmanager
def hooked() -> Iterator[None]:
    with ExitStack() as undo:
        for slot, name in (*_slots("kernelbase"), *_slots("kernel32")):
            hook = ctypes.cast(_hook(name), ctypes.c_void_p).value or 0
            undo.callback(_swap, slot, _swap(slot, hook))
        yield
