"""Turns the paths that a teacher gave into one submission for each student."""

import glob
import os
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stridewise.marking.files import NOBODY, is_work
from stridewise.marking.platforms import upload_at

_LITTER = ("__MACOSX", ".DS_Store")


class HandedIn(NamedTuple):
    path: Path
    student: str | None = None  # if the path holds a whole class

    @property
    def name(self) -> str:
        return str(self.path if self.student is None else self.path / self.student)


def roster(paths: list[Path]) -> list[HandedIn]:
    given = _expanded(paths)
    loose = {it: _student(it.name) for it in given if it.is_file()}
    files_of = Counter((it.parent, student) for it, student in loose.items())
    found = []
    for path in given:
        student = loose.get(path, NOBODY)
        if student != NOBODY and files_of[path.parent, student] > 1:  # as from `download/*`
            found.append(HandedIn(path.parent, student))
        elif len((students := _students_in(path)) - {NOBODY}) > 1:
            found += [HandedIn(path, it) for it in sorted(students)]
        else:
            found.append(HandedIn(path))
    return list(dict.fromkeys(found))


def _expanded(paths: list[Path]) -> list[Path]:
    """Windows' shells leave a pattern such as submissions/* to the program."""
    found: list[Path] = []
    for path in paths:
        matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        found += map(Path, matches or [str(path)])
    return list(dict.fromkeys([it for it in found if it.name not in _LITTER] or found))


def _student(name: str) -> str:
    upload = upload_at(PurePosixPath(name))
    return upload.student if upload else NOBODY


def _students_in(path: Path) -> set[str]:
    names: list[str] = []
    with suppress(Exception):  # a damaged file gets its message when it is graded
        if path.is_dir():
            names = os.listdir(path)  # noqa: PTH208
        elif path.suffix.lower() == ".zip" and path.is_file():
            with zipfile.ZipFile(path) as archive:
                names = [it.replace("\\", "/") for it in archive.namelist() if it[-1:] not in "/\\"]
    return {_student(it) for it in names if is_work(PurePosixPath(it))}
