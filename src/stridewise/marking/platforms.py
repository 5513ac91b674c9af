"""Whose file is this? A learning platform puts the student's name into each name of a download."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

# `upload` has the numbers that grow with each attempt, and `file` is the student's own name for it.
_CANVAS = r"(?P<name>[^\W\d_][^_]*)(?P<late>_late)?(?P<id>_\d\d+)_(?P<upload>\d+)_(?P<file>.+)"
_MOODLE = r"(?P<name>.+?)_+assignsubmission_[a-z]+_?(?P<file>.*)"
_BLACKBOARD = r".+?_(?P<name>[^_]+)_attempt_(?P<upload>\d{4}(-\d\d){5})(_(?P<file>.+)|\.txt)"
_NAMES = [re.compile(it, re.IGNORECASE) for it in (_MOODLE, _BLACKBOARD, _CANVAS)]


class Upload(NamedTuple):
    student: str
    name: PurePosixPath  # inside that student's submission
    is_late: bool


def upload_at(path: PurePosixPath) -> Upload | None:
    """None for an ordinary path. Folders around the download are left out."""
    for depth, part in enumerate(path.parts):
        if found := next(filter(None, (it.fullmatch(part) for it in _NAMES)), None):
            given = {key: value or "" for key, value in found.groupdict().items()}
            own = PurePosixPath(given.get("upload", ""), given["file"], *path.parts[depth + 1 :])
            return Upload(given["name"] + given.get("id", ""), own, bool(given.get("late")))
    return None
