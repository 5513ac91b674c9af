"""The CSV file of grades, with a row for each submission."""

import csv
import io
from pathlib import Path

from stridewise._text.words import plain
from stridewise.course.files import require_writable, write_atomically
from stridewise.marking.assignment import Assignment
from stridewise.marking.marks import Submission, spelled

_STATUSES = ("solved", "failed", "todo")
_COLUMNS = ("workspace", *_STATUSES, "total", "problem")


def check_destination(path: Path) -> None:
    require_writable(path, "--csv", ",".join(_COLUMNS).encode())


def write(path: Path, submissions: list[Submission], assignment: Assignment) -> None:
    text = io.StringIO()
    rows = [_row(it, assignment) for it in submissions]
    table = csv.writer(text)
    table.writerow(name for name, _ in rows[0])
    table.writerows([value for _, value in row] for row in rows)
    # Without the mark, Excel reads UTF-8 as a legacy encoding.
    write_atomically(path, text.getvalue().encode("utf-8-sig", errors="backslashreplace"))


def _row(it: Submission, assignment: Assignment) -> list[tuple[str, object]]:
    first = [_as_text(it.name), *map(it.count, _STATUSES), len(it.marks), _as_text(it.problem)]
    row = list(zip(_COLUMNS, first, strict=True))
    if assignment.has_points:
        row += [("points", spelled(it.points)), ("max_points", spelled(assignment.total))]
    for mark in it.marks:
        row.append((mark.exercise.id, mark.status))
        if assignment.has_points and mark.exercise.lesson.has_capstones:
            row.append((f"{mark.exercise.id} points", spelled(mark.points)))
    return [*row, ("error", it.count("error"))]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a folder named =HYPERLINK(...) as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{plain(cell)}" if is_formula else plain(cell)
