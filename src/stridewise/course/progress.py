"""What a learner has solved, and how many hints they have seen: `.stridewise/progress.json`."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stridewise.course.commands import shown_path
from stridewise.course.errors import CourseError
from stridewise.course.files import keep_copy, write_atomically

FORMAT = 1


@dataclass
class Record:
    solved: str | None = None  # the digest of the content that passed
    hints: int = 0


def digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


class _DamagedError(Exception):
    pass


class Progress:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: dict[str, Record] = {}  # so that this command, at least, can go on
        self.warning = ""  # why the last change was not saved

    def read(self) -> dict[str, Record]:
        stored: dict[str, Record] = {}
        with suppress(OSError):  # a change will meet the same error, and report it
            try:
                stored = self._parse()
            except _DamagedError:
                with self._lock():
                    stored = self._parse_or_rebuild()
        return stored | self._unsaved

    @contextmanager
    def change(self, exercise_id: str) -> Iterator[Record]:
        """Read, change and write under a lock, so that neither of two commands loses a write."""
        with ExitStack() as stack:
            problem = None
            try:
                stack.enter_context(self._lock())
                records = self._parse_or_rebuild() | self._unsaved
            except OSError as error:
                records, problem = self.read(), error
            yield (record := records.setdefault(exercise_id, Record()))
            try:
                if problem:
                    raise problem
                self._write(records)
            except OSError as error:
                self._unsaved[exercise_id] = record
                self.warning = (
                    f"Your progress was not saved: {shown_path(self._path)} cannot be written "
                    f"({error.strerror}). Free some disk space, or make that folder writable. "
                    "Your answers are safe, and each counts as solved when it is graded again."
                )
            else:
                self._unsaved, self.warning = {}, ""

    def _lock(self) -> AbstractContextManager[object]:
        from filelock import FileLock  # slow to import, and most commands only read

        self._path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._path.with_suffix(".lock"))

    def _parse(self) -> dict[str, Record]:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] > FORMAT:
                raise CourseError(
                    f"{shown_path(self._path)} was written by a newer Stridewise (format "
                    f"{stored['format']}). Update Stridewise; the file was left as it is."
                )
            records = {name: Record(**fields) for name, fields in stored["exercises"].items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise _DamagedError from error
        for record in records.values():
            if not isinstance(record.solved, str | None) or not isinstance(record.hints, int):
                raise _DamagedError
        return records

    def _parse_or_rebuild(self) -> dict[str, Record]:
        try:
            return self._parse()
        except _DamagedError:
            aside = keep_copy(self._path, self._path.parent / "backups")
            self._write({})
            print(
                f"The progress file was damaged, and is now at {shown_path(aside)}. Your answers "
                "are safe: each counts as solved again as soon as it is graded.",
                file=sys.stderr,
            )
            return {}

    def _write(self, records: dict[str, Record]) -> None:
        exercises = {name: vars(record) for name, record in sorted(records.items())}
        text = json.dumps({"format": FORMAT, "exercises": exercises})
        write_atomically(self._path, f"{text}\n".encode())
