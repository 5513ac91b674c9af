"""Which exercises count, and for how many points: `--only` and `--assignment`."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from stridewise._text.words import plain
from stridewise.course.catalogue import Course, Exercise
from stridewise.course.errors import CourseError
from stridewise.course.text import decode

_LARGEST_FILE = 2**20
_MOST_POINTS = 1_000_000
_SEPARATORS = ",;\t"
_NAMES = ("exercise", "exercises", "name", "names", "id", "ids")
_POINTS = (
    "point",
    "pts",
    "mark",
    "score",
    "weight",
    "credit",
    "value",
    "max",
    "worth",
    "grade",
    "punkt",
    "punt",
    "pont",
    "total",
)
_EXAMPLE = "Write one exercise on each line, with its points, as in: own_copy, 2"


@dataclass(frozen=True)
class Assignment:
    points: dict[Exercise, float]
    is_chosen: bool  # as against the whole course
    has_points: bool  # as against one point for each exercise

    @classmethod
    def of(cls, course: Course, only: str | None, file: Path | None) -> "Assignment":
        points = dict.fromkeys(course.exercises.values(), 1.0)
        if file is not None:
            points = _read(file, course)
        if only is not None:
            names = [it.strip() for it in only.split(",") if it.strip()]
            chosen = [it for name in names for it in exercises_named(name, course)]
            if not chosen:
                raise CourseError("Give --only some exercises or lessons, separated by commas.")
            if outside := [it.id for it in chosen if it not in points]:
                raise CourseError(f"--only names {outside[0]}, which is not in {file}.")
            points = {exercise: it for exercise, it in points.items() if exercise in chosen}
        return cls(points, only is not None or file is not None, file is not None)

    @property
    def total(self) -> float:
        return sum(self.points.values())


def exercises_named(name: str, course: Course) -> list[Exercise]:
    """`name` is an exercise, or a lesson by its folder or its number."""
    folder = re.split(r"[\\/]", name.rstrip("\\/"))[-1].removesuffix(".md")
    for lesson in course.lessons:
        if folder == lesson.id or (folder.isdecimal() and int(folder) == lesson.number):
            return lesson.exercises
    if folder.isdecimal():
        raise CourseError(f"There is no lesson {plain(folder)}.")
    return [course.exercise(name)]


def _read(file: Path, course: Course) -> dict[Exercise, float]:
    if not file.is_file():
        raise CourseError(f"There is no file {file}. Give --assignment a text file. {_EXAMPLE}")
    if file.stat().st_size > _LARGEST_FILE or (data := file.read_bytes()).startswith(b"PK"):
        raise CourseError(f"{file} is not a small text file. Save it as CSV. {_EXAMPLE}")
    points: dict[Exercise, float] = {}
    without_points: list[int] = []
    headings: list[str] = []
    for number, line in enumerate(decode(data).split("\n"), 1):
        try:
            if not any(cells := _cells(line)) or cells[0].startswith("sep="):
                continue
            if not points and _column_of_names(cells) is not None:
                headings = cells
                continue
            exercises, value = _entry(cells, headings, course)
            if twice := [it.id for it in exercises if it in points]:
                raise CourseError(f"{twice[0]} is listed twice. Keep one of its lines.")
        except CourseError as error:
            raise CourseError(f"{file}, line {number}: {error}\n{_EXAMPLE}") from None
        points |= dict.fromkeys(exercises, 1 if value is None else value)
        without_points += [number for _ in exercises if value is None]
    if not points:
        raise CourseError(f"{file} names no exercise. {_EXAMPLE}")
    if 0 < len(without_points) < len(points):
        problem = f"{file}, line {without_points[0]} has no points, but other lines do."
        raise CourseError(f"{problem} {_EXAMPLE}")
    return points


def _cells(line: str) -> list[str]:
    """Each line is read by itself, because people who type such a list mix their separators."""
    line = f" {line} ".partition(" # ")[0].strip(" ")  # not a spreadsheet's #REF!
    if line.lstrip().startswith("#"):
        return []
    separator = next((it for it in line if it in _SEPARATORS), ",")
    name, *rest = line.partition(separator)[0].replace(":", " ").replace("=", " ").split() or [""]
    if rest and rest[0][0] in "0123456789.-":  # typed as `own_copy: 2,5` or `own_copy 2, hard`
        line, separator = f"{name};{line[line.index(rest[0], len(name)) :]}".replace(", ", ";"), ";"
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise CourseError(f"This is not a line of a table ({error}).") from None
    cells = [it.strip().strip("'") for it in row]
    return cells[: max((at + 1 for at, it in enumerate(cells) if it), default=0)]


def _column_of_names(headings: list[str]) -> int | None:
    """None if these are no headings."""
    words = [it.lower().strip("[]").partition(" ")[0] for it in headings]
    is_heading = not any(it[:1].isdecimal() for it in headings)
    return next((words.index(it) for it in _NAMES if it in words and is_heading), None)


def _column_of_points(headings: list[str]) -> int | None:
    named = [at for at, it in enumerate(headings) if any(word in it.lower() for word in _POINTS)]
    if not named and sum(map(bool, headings)) > 1:
        raise CourseError(
            'No column is headed "points", so the numbers may mean something else. Write "points" '
            "above the points. To give 1 point each, keep only the column of exercises."
        )
    return named[0] if named else None


def _entry(
    cells: list[str], headings: list[str], course: Course
) -> tuple[list[Exercise], float | None]:
    first = _column_of_names(headings)
    if first is None:
        first = next(at for at, it in enumerate(cells) if it)
    name = "".join(cells[first : first + 1])
    if not name or (first and not headings and name.isdecimal() and len(cells) == first + 1):
        raise CourseError("This line does not start with an exercise.")
    exercises, column = exercises_named(name, course), _column_of_points(headings)
    column = first + 1 if column is None else column
    if not (text := "".join(cells[column : column + 1])):
        return exercises, None
    # A decimal comma cannot be told from the comma between two columns, or in 1,000.
    if len(headings) <= column + 1 < len(cells) and cells[column + 1].isdecimal():
        text = ",".join(cells[column : column + 2])
    elif len(text.partition(",")[2]) < 3:
        text = text.replace(",", ".")
    if not text.replace(".", "", 1).isdecimal() or float(text) > _MOST_POINTS:
        raise CourseError(f"{text[:60]!r} is not a number of points, such as 2 or 1.5.")
    return exercises, float(text)
