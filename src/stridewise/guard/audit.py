"""For macOS, where we cannot hook the C library: the writes that Python itself announces."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from stridewise.guard.rules import GuardError, may_change, may_read

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# The positions of the paths that each event changes.
_FILES = dict.fromkeys(["open", "os.truncate", "os.chmod", "os.chown", "os.utime"], (0,))
_FILES["sqlite3.connect"] = (0,)
_ENTRIES = dict.fromkeys(["os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"], (0,))
_ENTRIES |= {"os.symlink": (1,)}
_EVENTS: dict[str, tuple[int, ...]] = {**_FILES, **_ENTRIES, "os.rename": (0, 1), "os.link": (0, 1)}
_is_on: list[None] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _is_on:
        return
    if event == "open" and not arguments[2] & _WRITING:
        if not isinstance(arguments[0], int) and not may_read(lambda: os.fsdecode(arguments[0])):
            raise GuardError(f"This program may not read {arguments[0]}")
        return
    # Only rmtree works from a folder's descriptor, and it has announced the whole tree.
    if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
        return
    for given in (arguments[position] for position in _EVENTS[event]):
        if isinstance(given, int) or (path := os.fsdecode(given)) in ("", ":memory:"):
            continue
        if event == "os.mkdir" and os.path.lexists(path):
            continue
        if not may_change(path, follows_link=event in _FILES):
            raise GuardError(f"This program may not change {path}")


@cache
def _install() -> None:
    """Python cannot remove an audit hook, so it is only switched off."""
    sys.addaudithook(_audit)


@contextmanager
def hooked() -> Iterator[None]:
    _install()
    _is_on.append(None)
    try:
        yield
    finally:
        _is_on.pop()
