"""Has Linux itself enforce the rules, for good. Code in this process could undo the other hooks."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stridewise.guard.rules import Rules

_CREATE, _ADD_RULE, _RESTRICT, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_READING, _OF_A_FILE = 0b1101, 0b111 | 1 << 14
_RIGHTS_BY_VERSION = {1: 13, 2: 14}  # how many rights over files it knows; 15 from then on
_DEVICES = ("/dev/null", "/dev/zero", "/dev/shm")


def enforce(rules: Rules) -> bool:
    """For this thread, and all that it starts. False if the system has no Landlock."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    if (version := libc.syscall(_CREATE, None, 0, 1)) < 1:
        return False
    everything = (1 << _RIGHTS_BY_VERSION.get(version, 15)) - 1
    # No TCP; and no signal to a process outside, nor a connection to its abstract socket.
    handled = struct.pack("3Q", everything, 0b11 * (version >= 4), 0b11 * (version >= 6))
    ruleset = libc.syscall(_CREATE, handled, len(handled), 0)
    allowed = dict.fromkeys(_visible(rules, Path("/")), _READING)
    allowed |= dict.fromkeys(map(Path, (*rules.folders, *_DEVICES)), everything)
    for path, rights in allowed.items():
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            rule = struct.pack("=Qi", rights if is_folder else rights & _OF_A_FILE, descriptor)
            libc.syscall(_ADD_RULE, ruleset, 1, rule, 0)
            os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    is_enforced: bool = libc.syscall(_RESTRICT, ruleset, 0) == 0
    os.close(ruleset)
    return is_enforced


def _visible(rules: Rules, folder: Path) -> Iterator[Path]:
    """Landlock can only allow a whole tree, so we go around each hidden path."""
    if rules.is_hidden(folder):
        inside = {Path(it) for it in rules.readable if folder in Path(it).parents}
        yield from (path for it in inside for path in _visible(rules, it))
    elif any(folder in Path(it).parents for it in rules.hidden if it not in rules.readable):
        with suppress(OSError):
            yield from (path for it in list(folder.iterdir()) for path in _visible(rules, it))
    else:
        yield folder
