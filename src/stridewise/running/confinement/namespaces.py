"""Runs a command on Linux with every write diverted into one folder, and with no network.

It runs by its path, in a fresh Python: only a process with one thread may enter a user namespace.
The folder `files` mirrors the root. Each real folder gets an overlay, whose changes go there. The
kernel refuses an overlay on a folder with a mount below it, so such a folder is rebuilt instead.
"""

import ctypes
import fcntl
import json
import os
import re
import shutil
import socket
import stat
import struct
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_LOCKED_FLAGS = 2 | 4 | 8 | 1024 | 2048  # no setuid, devices, programs or access times
_SET_FLAGS, _UP = 0x8914, 1
_KERNELS = (Path("/proc"), Path("/sys"), Path("/dev"))  # they hold no files of the user's
_LARGEST_COPY, _MOST_COPIED, _MOST_REBUILT = 2**24, 2**26, 5000

_libc = ctypes.CDLL(None, use_errno=True)


def _require(result: int, what: object) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number), str(what))


def _mount(source: object, target: Path, flags: int, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(str(it)) for it in (source, target, kind)]
    _require(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()), target)


def _bind_read_only(source: Path, target: Path) -> None:
    _mount(source, target, _BIND)
    _mount("", target, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(source).f_flag & _LOCKED_FLAGS)


def _enter_namespaces() -> bool:
    """Whether a user namespace was needed. In one, root could not read other users' files."""
    if _libc.unshare(_NEW_MOUNTS | _NEW_NETWORK) == 0:
        return False
    user, group = os.geteuid(), os.getegid()
    _require(_libc.unshare(_NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK), "a user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def _mount_points() -> dict[Path, str]:
    """With the kind of each."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        where = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])
        found[Path(os.fsdecode(where))] = line.partition(b" - ")[2].split()[0].decode()
    return found


class _View:
    def __init__(self, scratch: Path, is_unprivileged: bool) -> None:
        self.root, self._files, self._work = scratch / "root", scratch / "files", scratch / "work"
        self.rebuilt: dict[str, tuple[int, int]] = {}  # each entry's inode and time, to see changes
        self.overlays = 0
        self._options = ",userxattr" if is_unprivileged else ""
        self._mounts, self._numbers, self._copied = _mount_points(), count(), 0
        self._above_a_mount = {parent for it in self._mounts for parent in it.parents}
        for folder in (self.root, self._files, self._work):
            folder.mkdir(exist_ok=True)
        _mount(self._files, self.root, _BIND)

    def seen(self, real: Path) -> Path:
        return self.root / real.relative_to("/")

    def _mirror(self, real: Path) -> Path:
        return self._files / real.relative_to("/")

    def prepare(self, real: Path) -> None:
        """An overlay cannot copy a folder that belongs to another user or group, so we do."""
        for folder in (*reversed(real.parents), real):
            if folder.is_dir() and not (mirror := self._mirror(folder)).exists():
                mirror.mkdir()
                mirror.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)

    def divert(self, real: Path) -> None:
        self.prepare(real)
        if real in _KERNELS:
            _mount(real, self.seen(real), _BIND | _RECURSIVE)
        elif real in self._above_a_mount or self._mounts.get(real) == "autofs":
            self._rebuild(real)
        elif os.statvfs(real).f_flag & os.ST_RDONLY:
            _mount(real, self.seen(real), _BIND)
        else:
            self._overlay(real)

    def _overlay(self, real: Path) -> None:
        (work := self._work / str(next(self._numbers))).mkdir()
        # By descriptor, because a comma or a colon in a name would end the option.
        layers = [os.open(it, os.O_PATH) for it in (real, self._mirror(real), work)]
        options = "lowerdir={},upperdir={},workdir={}".format(
            *(f"/proc/self/fd/{it}" for it in layers)
        )
        try:
            _mount("overlay", self.seen(real), 0, "overlay", options + self._options)
            self.overlays += 1
        except OSError:  # some file systems cannot be a layer
            _bind_read_only(real, self.seen(real))
        finally:
            for layer in layers:
                os.close(layer)

    def _rebuild(self, real: Path) -> None:
        known = (*self._mounts, *self._above_a_mount, *self._mirror(real).iterdir())
        names = {it.name for it in known if it.parent in (real, self._mirror(real)) and it.name}
        with suppress(OSError):  # we may enter some folders, and not list them
            names.update(it.name for it in real.iterdir())
        if len(names) > _MOST_REBUILT:
            raise OSError(f"{real} has a mount below it, and too many entries to rebuild")
        for entry in (real / name for name in sorted(names)):
            try:
                found = entry.lstat()
            except OSError:
                continue
            if stat.S_ISDIR(found.st_mode):
                self.divert(entry)
            elif stat.S_ISLNK(found.st_mode) or stat.S_ISREG(found.st_mode):
                self._add_file(entry, found)

    def _add_file(self, real: Path, found: os.stat_result) -> None:
        mirror, nbytes = self._mirror(real), found.st_size
        is_small = nbytes <= _LARGEST_COPY and self._copied + nbytes <= _MOST_COPIED
        if stat.S_ISLNK(found.st_mode):
            mirror.symlink_to(real.readlink())
        elif is_small and os.access(real, os.R_OK | os.W_OK):
            self._copied += nbytes
            shutil.copy2(real, mirror)
        else:
            mirror.touch()
            _bind_read_only(real, self.seen(real))
        self.rebuilt[str(real)] = (mirror.lstat().st_ino, mirror.lstat().st_mtime_ns)


def _only_door(port: int) -> socket.socket:
    """The parent listens on this socket from outside."""
    door = socket.socket()
    fcntl.ioctl(door, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    door.bind(("127.0.0.1", port))
    door.listen(128)
    return door


def main(plan: dict[str, Any], parent: socket.socket) -> None:
    scratch, here = Path(plan["scratch"]), Path.cwd()
    is_unprivileged = _enter_namespaces()
    _mount("", Path("/"), _RECURSIVE | _PRIVATE)
    view = _View(scratch, is_unprivileged)
    for folder in plan["likely"]:
        with suppress(OSError):
            view.prepare(Path(folder))
    view.divert(Path("/"))
    if (shared_memory := Path("/dev/shm").resolve()).is_relative_to("/dev"):
        view.divert(shared_memory)
    if not view.overlays:
        raise OSError(f"{scratch} is on a file system that cannot hold an overlay")
    _mount(plan["channel"], view.seen(Path(plan["channel"])), _BIND)
    (scratch / "rebuilt.json").write_text(json.dumps(view.rebuilt))
    door = _only_door(plan["port"])
    os.chroot(view.root)
    os.chdir(here)
    socket.send_fds(parent, [b"ready"], [door.fileno()])
    parent.close()
    os.execv(plan["command"][0], plan["command"])


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[2])) as _parent:
        try:
            main(json.loads(sys.argv[1]), _parent)
        except OSError as _error:
            _parent.sendall(str(_error).encode())
            sys.exit(1)
