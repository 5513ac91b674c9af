"""The folders that runs use, under the system's temporary folder."""

import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from stridewise.course.errors import CourseError

_SECONDS_KEPT = 14 * 24 * 3600


def home() -> Path:
    """Private to this user, because a run's files can hold the user's data."""
    user = os.getuid() if hasattr(os, "getuid") else "runs"
    folder = Path(tempfile.gettempdir(), f"stridewise-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if isinstance(user, int) and (folder.lstat().st_uid != user or folder.is_symlink()):
        raise CourseError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder.resolve()


def new_run() -> Path:
    for old in (*home().glob("run-*"), *home().glob("downloads/*")):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _SECONDS_KEPT:
                remove(old)
    return Path(tempfile.mkdtemp(prefix="run-", dir=home()))


def remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for folder, names, _ in os.walk(path):  # an overlay leaves some that nobody may enter
        for inner in (Path(folder, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
