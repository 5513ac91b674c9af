"""The files that this process has open for writing. A guard sees no later write to those."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_MOST_DESCRIPTORS = 1024
_NOT_DATA = ("history.sqlite", ".coverage", ".lock")  # IPython's and other tools' own


def open_for_writing() -> set[str]:
    """Not the file that the output goes to, nor one that has no name."""
    names, output = set(), set()
    for descriptor in range(1, _MOST_DESCRIPTORS):
        with suppress(OSError):
            file = os.fstat(descriptor)
            if descriptor <= 2:
                output.add(file.st_ino)
            elif stat.S_ISREG(file.st_mode) and file.st_nlink and file.st_ino not in output:
                names.add(_name_if_writable(descriptor))
    return {it for it in names if it and not any(word in Path(it).name for word in _NOT_DATA)}


if sys.platform == "win32":
    import _winapi
    import msvcrt

    from stridewise.guard.windows import path_of

    def _name_if_writable(descriptor: int) -> str | None:
        _winapi.WriteFile(handle := msvcrt.get_osfhandle(descriptor), b"")  # raises if it is not
        name = path_of(handle, "")
        return None if Path(name or "").name.startswith("tmp") else name  # all have a name here
else:
    import fcntl

    def _name_if_writable(descriptor: int) -> str | None:
        if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
            return None
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return str(Path(f"/proc/self/fd/{descriptor}").readlink())
