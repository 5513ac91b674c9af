"""Puts the rules between every loaded library and the C library's functions that change files."""

import _imp
import ctypes
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int, c_ssize_t
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from stridewise.guard import elf
from stridewise.guard.rules import may_change, may_connect, may_read, may_start

# Each of these functions takes at most six arguments, all in registers.
_Function = ctypes.CFUNCTYPE(c_ssize_t, *[c_ssize_t] * 6, use_errno=True)
Test = Callable[..., bool]  # of a call's arguments: whether it may go ahead

_HERE = -100  # in place of a folder's descriptor
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_RETURN_A_POINTER = (b"fopen", b"freopen", b"mkdtemp", b"popen")


def _path(folder: int, name: int) -> str:
    text, folder = os.fsdecode(ctypes.string_at(name)) if name else "", c_int(folder).value
    return text if folder == _HERE else str(Path(f"/proc/self/fd/{folder}", text))


def _writes(folder: int, name: int, *_: int) -> bool:
    return may_change(_path(folder, name))


def _opens(folder: int, name: int, flags: int, *_: int) -> bool:
    return _writes(folder, name) if flags & _WRITING else may_read(partial(_path, folder, name))


def _opens_a_stream(name: int, mode: int, *_: int) -> bool:
    only_reads = set(ctypes.string_at(mode)).isdisjoint(b"wa+")
    return _opens(_HERE, name, os.O_RDONLY if only_reads else os.O_RDWR)


def _makes(folder: int, name: int, *_: int) -> bool:
    """If it exists, the call fails by itself, as `makedirs` expects it to."""
    return os.path.lexists(path := _path(folder, name)) or may_change(path, follows_link=False)


def _removes(folder: int, name: int, *_: int) -> bool:
    return not os.path.lexists(path := _path(folder, name)) or may_change(path, follows_link=False)


def _renames(folder: int, name: int, to_folder: int, to_name: int, *_: int) -> bool:
    return may_change(_path(to_folder, to_name), follows_link=False) and _removes(folder, name)


def _starts(program: int, *_: int) -> bool:
    return may_start(_path(_HERE, program))


def _connects(_socket: int, address: int, length: int, *_: int) -> bool:
    if not address:
        return True
    raw = ctypes.string_at(address, c_int(length).value)
    (family,), port = struct.unpack_from("H", raw), int.from_bytes(raw[2:4])
    if family in (socket.AF_INET, socket.AF_INET6):
        host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
        return may_connect((host, port))
    return family != socket.AF_UNIX or may_connect(raw[2:].rstrip(b"\0"))


_TESTS: dict[str, Test] = {
    "open open64 __open_2 __open64_2": partial(_opens, _HERE),
    "openat openat64 __openat_2 __openat64_2": _opens,
    "fopen fopen64 freopen freopen64": _opens_a_stream,
    "creat creat64 truncate truncate64 chmod chown utime utimes": partial(_writes, _HERE),
    "setxattr removexattr": partial(_writes, _HERE),
    "fchmodat fchownat utimensat futimesat": _writes,
    "fchmod fchown futimens futimes fsetxattr fremovexattr": lambda file, *_: _writes(file, 0),
    "mkdir mkfifo mknod mkdtemp mkstemp mkstemp64 mkostemp mkostemp64": partial(_makes, _HERE),
    "mkdirat mkfifoat mknodat": _makes,
    "symlink": lambda _target, name, *_: _makes(_HERE, name),
    "symlinkat": lambda _target, folder, name, *_: _makes(folder, name),
    "unlink rmdir remove lchmod lchown lutimes lsetxattr lremovexattr": partial(_removes, _HERE),
    "unlinkat": _removes,
    # A hard link counts as a change of its source, because a write through the link would be one.
    "rename link": lambda name, to_name, *_: _renames(_HERE, name, _HERE, to_name),
    "renameat renameat2 linkat": _renames,
    "system popen": _starts,
    "posix_spawn posix_spawnp": lambda _pid, program, *_: _starts(program),
    "connect": _connects,
    "sendto": lambda file, _data, _size, _flags, *address: _connects(file, *address),
}
_TEST_OF = {name.encode(): test for names, test in _TESTS.items() for name in names.split()}
_LOOK_UP = b"dlsym"
_FUNCTIONS = frozenset({*_TEST_OF, _LOOK_UP})
_hooks: list[Any] = []  # C may call one at any later time, so none is ever freed


@cache
def _hook(name: bytes) -> int:
    original = _Function((name.decode(), elf.libc))

    def guarded(*arguments: int) -> int:
        try:
            is_allowed = _TEST_OF[name](*arguments)
        except BaseException:  # C cannot take an error, and must not be told that it succeeded
            is_allowed = False
        if is_allowed:
            return int(original(*arguments))
        ctypes.set_errno(errno.EACCES)
        return 0 if name.startswith(_RETURN_A_POINTER) else -1

    def look_up(library: int, symbol: int, *rest: int) -> int:
        """Code that uses ctypes finds a function by its name, and not through a slot."""
        found, wanted = int(original(library, symbol, *rest)), ctypes.string_at(symbol)
        is_libcs = wanted in _TEST_OF and found == original(elf.libc._handle, symbol, *rest)
        return _hook(wanted) if found and is_libcs else found

    _hooks.append(_Function(look_up if name == _LOOK_UP else guarded))
    return ctypes.cast(_hooks[-1], ctypes.c_void_p).value or 0


@contextmanager
def hooked() -> Iterator[None]:
    held: dict[int, tuple[elf.Library, int]] = {}
    hooks = {name: _hook(name) for name in _FUNCTIONS if hasattr(elf.libc, name.decode())}

    def hook_new_libraries() -> None:
        for library in elf.libraries():
            is_ctypes = "_ctypes" in library.name or not library.name
            for slot, name in elf.slots(library, _FUNCTIONS):
                if slot not in held and name in hooks and (name != _LOOK_UP or is_ctypes):
                    held[slot] = library, elf.swap(slot, hooks[name])

    def and_then_hook(load: Callable[..., Any], *args: Any) -> Any:
        try:
            return load(*args)
        finally:
            hook_new_libraries()

    with ExitStack() as patches:
        for owner, name in ((_imp, "create_dynamic"), (_imp, "exec_dynamic"), (ctypes, "_dlopen")):
            loader = partial(and_then_hook, getattr(owner, name))
            patches.enter_context(patch.object(owner, name, loader))
        try:
            hook_new_libraries()
            yield
        finally:
            loaded = set(elf.libraries())
            for slot, (library, function) in held.items():
                if library in loaded:
                    elf.swap(slot, function)
