"""Pages of feedback: one for each student, and one for the teacher."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from stridewise._text.evidence import Markup, Table, as_html, as_markup
from stridewise._text.words import count
from stridewise.course.catalogue import Exercise
from stridewise.course.errors import CourseError
from stridewise.course.files import require_writable, write_atomically
from stridewise.course.text import decode
from stridewise.marking.assignment import Assignment
from stridewise.marking.marks import Mark, Submission, spelled

_OUR_MARK = '<meta name="generator" content="stridewise">'
_MOST_MISTAKES, _MOST_CODE, _LONGEST_FILE_NAME = 20, 20_000, 60
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_WORDS = {
    "solved": "solved",
    "failed": "not solved",
    "todo": "not handed in",
    "error": "not judged",
}
# The policy lets no script run, and nothing load, whatever a student has written.
_PAGE = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">{_OUR_MARK}
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em;
 color: #111; background: #fff; overflow-wrap: break-word }}
td:last-child {{ overflow-wrap: anywhere; min-width: 5em }}
table {{ border-collapse: collapse }}
th, td {{ padding: 0.3em 0.8em; text-align: left; vertical-align: top;
 border-bottom: 1px solid #ccc }}
pre {{ padding: 0.6em; overflow-x: auto; font-size: 0.85em; background: #f4f4f4 }}
img {{ max-width: 100% }} h2 {{ margin-top: 1.8em }} summary {{ cursor: pointer }}
.solved {{ color: #15803d }} .failed, .error {{ color: #b45309 }}
</style>"""


class Feedback:
    """Each student's page is written as soon as it is known, and only counts are kept."""

    def __init__(self, folder: Path, names: list[str], assignment: Assignment) -> None:
        self._assignment, self.index = assignment, folder / "index.html"
        self._students = dict(zip(names, _short_names(names), strict=True))
        files = _file_names(list(self._students.values()))
        self._pages = {
            name: folder / "students" / it for name, it in zip(names, files, strict=True)
        }
        self._mistakes: defaultdict[tuple[Exercise, str], list[str]] = defaultdict(list)
        try:
            (folder / "students").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"Cannot make {folder / 'students'} ({error.strerror})."
            raise CourseError(f"{problem} Give --feedback another folder.") from None
        for path in (self.index, *self._pages.values()):
            require_writable(path, "--feedback", _OUR_MARK.encode())

    def add(self, submission: Submission) -> None:
        title = f"Feedback for {self._students[submission.name]}"
        _write(self._pages[submission.name], title, self._for_the_student(submission))
        for mark in submission.marks:
            for mistake in _mistakes_of(mark):
                self._mistakes[mark.exercise, mistake].append(submission.name)

    def finish(self, submissions: list[Submission]) -> None:
        _write(self.index, "The class", self._for_the_teacher(submissions))

    def _score(self, it: Submission) -> str:
        solved = f"{it.count('solved')} of {len(it.marks)} solved"
        points = f"{spelled(it.points)} of {spelled(self._assignment.total)} points"
        return f"{points}; {solved}" if self._assignment.has_points else solved

    def _for_the_student(self, submission: Submission) -> Iterator[str]:
        yield f"<p><b>{self._score(submission)}.</b></p>"
        if submission.problem:
            yield f"<p><b>Your files.</b> {as_markup(submission.problem)}</p>"
        is_chosen, has_points = self._assignment.is_chosen, self._assignment.has_points
        rows = []
        for mark in (it for it in submission.marks if is_chosen or it.status != "todo"):
            points = f"{spelled(mark.points)} of {spelled(self._assignment.points[mark.exercise])}"
            status = Markup(f'<span class="{mark.status}">{_WORDS[mark.status]}</span>')
            rows.append([mark.exercise.id, status, *[points] * has_points])
        yield as_html([Table(rows, ["Exercise", "Result", *["Points"] * has_points])])
        for mark in submission.marks:
            if mark.verdict is not None and mark.status in ("failed", "error"):
                yield f"<h2>{as_markup(f'{mark.exercise.id}: {mark.verdict.headline}')}</h2>"
                yield as_html(mark.verdict.explanation)
                if not mark.exercise.lesson.is_private:
                    yield f"<p>Read again: {as_markup(mark.exercise.lesson.label)}.</p>"
                yield _folded("What your code printed", mark.verdict.output)
                yield _folded("Your code", decode(mark.source)[:_MOST_CODE])

    def _link(self, name: str) -> Markup:
        address = quote(f"students/{self._pages[name].name}")
        return Markup(f'<a href="{address}">{as_markup(self._students[name])}</a>')

    def _for_the_teacher(self, submissions: list[Submission]) -> Iterator[str]:
        yield f"<p>{count(len(submissions), 'submission')}. This page is not for students.</p>"
        yield "<h2>The most common mistakes</h2>"
        order = list(self._assignment.points)
        ranked = sorted(
            self._mistakes.items(), key=lambda it: (-len(it[1]), order.index(it[0][0]), it[0][1])
        )
        rows = [
            [
                str(len(names)),
                exercise.id,
                mistake,
                Markup(", ".join(map(self._link, sorted(names)))),
            ]
            for (exercise, mistake), names in ranked[:_MOST_MISTAKES]
        ]
        headings = ["Students", "Exercise", "First diagnosis", "Who"]
        yield as_html([Table(rows, headings)]) or "<p>None.</p>"
        yield "<h2>Exercises</h2>"
        rows = []
        for position, exercise in enumerate(order):
            statuses = [it.marks[position].status for it in submissions]
            if self._assignment.is_chosen or set(statuses) != {"todo"}:
                rows.append([exercise.id, *(str(statuses.count(it)) for it in _WORDS)])
        yield as_html([Table(rows, ["Exercise", *map(str.capitalize, _WORDS.values())])])
        yield "<h2>Students</h2>"
        rows = [[self._link(it.name), self._score(it), it.problem] for it in submissions]
        yield as_html([Table(rows, ["Student", "Result", "Problem"])])


def _mistakes_of(mark: Mark) -> list[str]:
    if mark.status != "failed" or mark.verdict is None:
        return []
    return list(mark.verdict.symptoms) or [mark.verdict.headline]


def _short_names(names: list[str]) -> list[str]:
    """The last part of each path, or as many parts as tell the submissions apart."""
    paths = [Path(it).absolute().parts for it in names]
    for length in range(1, max(map(len, paths)) + 1):
        short = ["/".join(it[-length:]) for it in paths]
        if len(set(short)) == len(set(paths)):
            break
    return short


def _file_names(students: list[str]) -> list[str]:
    """Safe on every system, and different even where case does not count."""
    taken: dict[str, str] = {}
    for student in students:
        stem = re.sub(r"\.(zip|ipynb|py)$", "", student, flags=re.IGNORECASE)
        stem = re.sub(r"[^\w-]+", "_", stem)[-_LONGEST_FILE_NAME:].strip("_-") or "student"
        name, number = stem, 1
        while name.casefold() in taken or _RESERVED_ON_WINDOWS.fullmatch(name):
            name = f"{stem}-{(number := number + 1)}"
        taken[name.casefold()] = f"{name}.html"
    return list(taken.values())


def _folded(title: str, text: str) -> str:
    folded = f"<details><summary>{title}</summary><pre>{as_markup(text)}</pre></details>"
    return folded if text.strip() else ""


def _write(path: Path, title: str, parts: Iterator[str]) -> None:
    top = f"{_PAGE}<title>{as_markup(title)}</title></head><body><h1>{as_markup(title)}</h1>"
    page = "\n".join([top, *parts, "</body></html>\n"])
    write_atomically(path, page.encode(errors="backslashreplace"))
