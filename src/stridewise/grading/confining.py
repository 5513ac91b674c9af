"""Keeps a student's code away from the teacher's files, and from the other students'."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from stridewise.course.catalogue import Course

_SYSTEM = (
    *("/usr", "/lib", "/lib64", "/bin", "/nix/store", "/sys", "/dev/urandom"),
    *("/etc/ld.so.cache", "/etc/passwd", "/etc/nsswitch.conf", "/etc/localtime"),
    # Not all of /proc, which has the environment and the arguments of the teacher's processes.
    *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/sys"),
)
# The rest of the teacher's environment may hold tokens, which an answer could print.
_HARMLESS_VARIABLE = re.compile(
    r"PATH|HOME|USER(NAME|PROFILE)?|LOGNAME|LANG|SYSTEMROOT|WINDIR|COMSPEC|PROCESSOR_\w+|WINE\w+"
    r"|(PYTHON|STRIDEWISE|LC|LD|DYLD|OMP|KMP|MKL|OPENBLAS|TORCH|PYTORCH|CONDA_PREFIX|VIRTUAL_ENV)\w*",
    re.IGNORECASE,
)


def environment_for_a_student(temporary: Path) -> dict[str, str]:
    kept = {name: it for name, it in os.environ.items() if _HARMLESS_VARIABLE.fullmatch(name)}
    folders = dict.fromkeys(("TMPDIR", "TEMP", "TMP", "TORCHINDUCTOR_CACHE_DIR"), str(temporary))
    return {**kept, **folders}


def copies_of(packs: Iterable[Path], folder: Path) -> list[Path]:
    """A worker reads these, and deletes them before it runs an answer."""
    copies = []
    for number, pack in enumerate(packs):
        copies.append(copy := folder / f"pack-{number}")
        for part in ("solutions", "tests/grading"):
            shutil.copytree(pack / part, copy / part, copy_function=shutil.copyfile)
    return copies


def confine(course: Course, writable: list[str], hidden: list[str]) -> None:
    """Call it in the worker, before any thread is started."""
    from stridewise.guard import landlock
    from stridewise.guard.python import guard_for_good
    from stridewise.guard.rules import in_force

    for copy in course.packs:
        shutil.rmtree(copy)
    package = Path(__file__).parents[1]
    of_the_course = [course.root / it for it in ("solutions", "tests/grading", "lessons")]
    # A teacher may have put their own folder on the path.
    imported = set(_real(sys.path)) - set(_real(hidden))
    prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix}
    readable: list[str | Path] = [*_SYSTEM, *prefixes, *imported, package, *of_the_course]
    private: list[str | Path] = [*hidden, *(["/"] if sys.platform == "linux" else [Path.home()])]
    guard_for_good(_real(writable), 0, _real(private), _real(readable))
    landlock.enforce(in_force[-1])


def _real(paths: Iterable[str | Path]) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, paths))
