"""Writing files so that neither an interruption nor a slip loses anything."""

import os
import tempfile
import time
from itertools import count
from pathlib import Path
from threading import get_ident

from stridewise.course.errors import CourseError

# Windows cannot replace a file while any program has it open, even for a moment.
READERS_BLOCK_REPLACING = os.name == "nt"
_PATIENCE = 2  # seconds
_MARKED_BYTES = 400


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{get_ident()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(path, draft)
    finally:
        draft.unlink(missing_ok=True)


def _replace(path: Path, draft: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            draft.replace(path)
        except PermissionError:
            if not READERS_BLOCK_REPLACING or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return


def keep_copy(original: Path, folder: Path) -> Path:
    """Copy a file into `folder` under a dated name that nothing else has."""
    folder.mkdir(parents=True, exist_ok=True)
    content, stamp = original.read_bytes(), time.strftime("%Y%m%d-%H%M%S")
    for attempt in count(1):
        suffix = "" if attempt == 1 else f"-{attempt}"
        copy = folder / f"{original.stem}-{stamp}{suffix}{original.suffix}"
        try:
            with copy.open("xb") as file:
                file.write(content)
        except FileExistsError:
            continue
        except OSError:  # a part of the file must not pass for a backup
            copy.unlink(missing_ok=True)
            raise
        break
    return copy


def require_writable(path: Path, flag: str, our_mark: bytes) -> None:
    """A file that exists is replaced only if `our_mark` is near its start."""
    if path.is_dir() or not path.parent.is_dir():
        raise CourseError(f"Cannot write {path}. Give {flag} a file in a folder that exists.")
    try:
        if path.is_file():
            with path.open("r+b") as file:  # fails if it is read-only, or open in Excel
                start = file.read(_MARKED_BYTES)
            if start and our_mark not in start:
                raise CourseError(
                    f"{path} exists, and this command did not write it. "
                    f"Give {flag} another name, or delete the file."
                )
        elif path.exists():
            raise CourseError(f"{path} is not an ordinary file. Give {flag} another name.")
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            trial.write(b"room")
            trial.flush()
    except OSError as error:
        raise CourseError(
            f"Cannot write {path} ({error.strerror}). If a program has it open, close it. "
            f"Or give {flag} another place. Nothing has been run."
        ) from None
