"""The CSV file of grades. It belongs to the teacher, who may have added rows and columns to it."""

import csv
import io
import json
import os
from pathlib import Path

from stridewise._text.words import plain
from stridewise.course.errors import CourseError
from stridewise.course.files import keep_copy, require_writable, write_atomically
from stridewise.marking.assignment import Assignment
from stridewise.marking.marks import Submission, spelled

_STATUSES = ("solved", "failed", "todo")
_KEY = "workspace"
_COLUMNS = (_KEY, *_STATUSES, "total", "problem")
_LARGEST = 2**26


class Gradebook:
    """Each row is written as soon as it is known, so an interruption loses none that is done."""

    def __init__(self, path: Path, names: list[str], assignment: Assignment) -> None:
        self._path, self._assignment = path, assignment
        self._order = {_identity(_as_text(name)): at for at, name in enumerate(names)}
        self._added: set[str] = set()
        self.backup: Path | None = None
        require_writable(path, "--csv", b"")
        rows, top, _ = self._read()
        for row in rows[top + 1 :]:
            self._require_same_points(dict(zip(rows[top], row, strict=False)))

    def _require_same_points(self, old: dict[str, str]) -> None:
        """The table does not keep each exercise's points, so a new sum would leave some out."""
        if not (old.get("points") and _identity(old.get(_KEY, "")) in self._order):
            return
        graded = {exercise.id for exercise in self._assignment.points}
        if left_out := sorted(_statuses(old).keys() - graded):
            raise CourseError(
                f"In {self._path}, the points of {plain(old[_KEY])} include {plain(left_out[0])}, "
                "which this run does not grade. Grade with the same --assignment and --only as "
                "before, or give --csv another name."
            )

    def add(self, submission: Submission) -> None:
        rows, top, separator = self._read()
        cells, header = _row(submission, self._assignment), rows[top]
        if new := [name for name in cells if name not in header]:
            header += [""] * (max(map(len, rows[top:])) - len(header)) + new
        key, own = header.index(_KEY), _identity(cells[_KEY])

        def student(row: list[str]) -> str:
            return _identity(row[key]) if len(row) > key and row[key] else ""

        row = next((it for it in rows[top + 1 :] if student(it) == own), None)
        if row is None:
            self._added.add(own)
            later = (
                at
                for at, it in enumerate(rows)
                if student(it) in self._added and self._order[student(it)] > self._order[own]
            )
            rows.insert(next(later, len(rows)), row := [])
        row += [""] * (len(header) - len(row))
        cells |= _counts(dict(zip(header, row, strict=False)) | cells)
        for name, value in cells.items():
            if row[column := header.index(name)] not in ("", value) and self.backup is None:
                self.backup = keep_copy(
                    self._path, self._path.with_name(f"{self._path.name}.backups")
                )
            row[column] = value
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        # Without the mark, Excel reads UTF-8 as a legacy encoding.
        write_atomically(self._path, text.getvalue().encode("utf-8-sig", errors="backslashreplace"))

    def _read(self) -> tuple[list[list[str]], int, str]:
        """Anew each time, as the teacher may edit it: the rows, the header's row, the separator."""
        path, advice = self._path, "Give --csv another name, or delete the file."
        if not path.exists() or not path.stat().st_size:
            return [[]], 0, ","
        with path.open("rb") as file:
            content = file.read(_LARGEST)
        try:
            text = content.decode(json.detect_encoding(content))
            for separator in ",;\t":
                rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
                for top, row in enumerate(rows):
                    if (
                        _KEY in row
                        and not set(_COLUMNS[1:]).isdisjoint(row)
                        and len(content) < _LARGEST
                    ):
                        return rows, top, separator
        except (UnicodeDecodeError, csv.Error):
            if _KEY.encode() in content:
                raise CourseError(
                    f"{path} is not a CSV file in UTF-8, so we cannot add to it without damaging "
                    'it. In Excel, save it as "CSV UTF-8". Or give --csv another name.'
                ) from None
        raise CourseError(f"{path} exists, and this command did not write it. {advice}")


def _statuses(row: dict[str, str]) -> dict[str, str]:
    """By exercise. An earlier run may have graded other exercises."""
    return {
        name: cell
        for name, cell in row.items()
        if cell in (*_STATUSES, "error") and name.isidentifier() and name not in _COLUMNS
    }


def _counts(row: dict[str, str]) -> dict[str, str]:
    statuses = list(_statuses(row).values())
    counts = {name: str(statuses.count(name)) for name in (*_STATUSES, "error")}
    return {**counts, "total": str(len(statuses))}


def _identity(name: str) -> str:
    """The same for `ada`, `./ada/` and the whole path."""
    return os.path.normcase(os.path.abspath(name.removeprefix("'")))  # noqa: PTH100


def _row(it: Submission, assignment: Assignment) -> dict[str, str]:
    """In the order of the columns. The counts stay empty, as they include earlier runs."""
    row = dict.fromkeys(_COLUMNS, "") | {_KEY: _as_text(it.name), "problem": _as_text(it.problem)}
    if assignment.has_points:
        row |= {"points": spelled(it.points), "max_points": spelled(assignment.total)}
    for mark in it.marks:
        row[mark.exercise.id] = mark.status
        if assignment.has_points and mark.exercise.lesson.has_capstones:
            row[f"{mark.exercise.id} points"] = spelled(mark.points)
    return {**row, "error": ""}


def _as_text(cell: str) -> str:
    """A spreadsheet would run a folder named =HYPERLINK(...) as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{plain(cell)}" if is_formula else plain(cell)
