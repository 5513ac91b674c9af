"""What a script did to its view of the files, read from the folder that took its writes."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stridewise.running.report import Change

_HIDES_THE_REAL_FOLDER = ("user.overlay.opaque", "trusted.overlay.opaque")
_CACHES = {".cache", "__pycache__", ".locks", ".triton", "CACHEDIR.TAG"}


def collect(scratch: Path) -> list[Change]:
    """Afterwards, `files` holds only the files in the list."""
    rebuilt = json.loads((scratch / "rebuilt.json").read_text())
    files = scratch / "files"
    gone = [it for it in rebuilt if not os.path.lexists(files / Path(it).relative_to("/"))]
    changes = [*(Change("deleted", it) for it in gone), *_changes_in(files, Path("/"), rebuilt)]
    return sorted(changes, key=lambda it: (it.kind == "new", it.path))


def _changes_in(
    folder: Path, real: Path, rebuilt: dict[str, list[int]], is_replaced: bool = False
) -> Iterator[Change]:
    folder.chmod(stat.S_IRWXU)
    is_replaced = is_replaced or any(map(os.listxattr(folder).__contains__, _HIDES_THE_REAL_FOLDER))
    if is_replaced:
        with suppress(OSError):
            gone = (it for it in real.iterdir() if not os.path.lexists(folder / it.name))
            yield from (Change("deleted", str(it)) for it in gone)
    for entry in list(folder.iterdir()):
        found, path = entry.lstat(), real / entry.name
        if stat.S_ISDIR(found.st_mode):
            yield from _changes_in(entry, path, rebuilt, is_replaced)
            with suppress(OSError):
                entry.rmdir()
        elif stat.S_ISCHR(found.st_mode):  # how an overlay marks a deleted name
            entry.unlink()
            yield from [Change("deleted", str(path))] if os.path.lexists(path) else []
        elif _is_as_before(found, path, rebuilt) or _is_in_a_cache(path):
            entry.unlink()
        else:
            yield Change("replaced" if os.path.lexists(path) else "new", str(path))


def _is_as_before(found: os.stat_result, real: Path, rebuilt: dict[str, list[int]]) -> bool:
    """An overlay also copies a file that is only opened for writing."""
    if str(real) in rebuilt:
        return rebuilt[str(real)] == [found.st_ino, found.st_mtime_ns]
    with suppress(OSError):
        before = real.lstat()
        return (before.st_size, before.st_mtime_ns) == (found.st_size, found.st_mtime_ns)
    return False


def _is_in_a_cache(path: Path) -> bool:
    """Downloads and locks are not what the script makes, and can be large."""
    parts = path.parts[len(Path.cwd().parts) :] if path.is_relative_to(Path.cwd()) else path.parts
    is_the_hubs = any(it.startswith(("models--", "datasets--", "torchinductor_")) for it in parts)
    return is_the_hubs or not _CACHES.isdisjoint(parts) or path.is_relative_to("/dev/shm")
