"""The files that this process has open for writing. A guard sees no later write to those."""

import gc
import io
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_MOST_DESCRIPTORS = 1024
_NOT_DATA = ("history.sqlite", ".coverage", ".lock")  # IPython's and other tools' own


def open_for_writing() -> dict[str, int]:
    """The descriptor of each. Not the file that the output goes to, nor one that has no name."""
    names, output = {}, set()
    for descriptor in range(1, _MOST_DESCRIPTORS):
        with suppress(OSError):
            file = os.fstat(descriptor)
            if descriptor <= 2:
                output.add(file.st_ino)
            elif stat.S_ISREG(file.st_mode) and file.st_nlink and file.st_ino not in output:
                name = _name_if_writable(descriptor)
                if name and not any(word in Path(name).name for word in _NOT_DATA):
                    names[name] = descriptor
    return names


def may_be_moved_output(descriptor: int) -> bool:
    """To capture the output, these tools move it to another descriptor, which has no name."""
    if {"pytest", "ipykernel"}.isdisjoint(sys.modules) or _is_also_readable(descriptor):
        return False
    files = (it for it in gc.get_objects() if type(it) is io.FileIO and not it.closed)
    return not any(it.fileno() == descriptor and not isinstance(it.name, int) for it in files)


if sys.platform == "win32":
    import _winapi
    import msvcrt

    from stridewise.guard.windows import path_of

    def _is_also_readable(descriptor: int) -> bool:
        return False

    def _name_if_writable(descriptor: int) -> str | None:
        _winapi.WriteFile(handle := msvcrt.get_osfhandle(descriptor), b"")  # raises if it is not
        name = path_of(handle, "")
        return None if Path(name or "").name.startswith("tmp") else name  # all have a name here
else:
    import fcntl

    def _is_also_readable(descriptor: int) -> bool:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY

    def _name_if_writable(descriptor: int) -> str | None:
        if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
            return None
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return str(Path(f"/proc/self/fd/{descriptor}").readlink())
