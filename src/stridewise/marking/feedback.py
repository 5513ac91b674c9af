"""Pages of feedback: one for each student, and one for the teacher."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from stridewise._text.evidence import Markup, Table, as_html, as_markup, as_prose
from stridewise._text.words import count
from stridewise.course.errors import CourseError
from stridewise.course.files import keep_copy, require_writable, write_atomically
from stridewise.course.text import decode
from stridewise.marking.assignment import Assignment
from stridewise.marking.marks import Mark, Submission, spelled

_OUR_MARK = '<meta name="generator" content="stridewise">'
_RECORD, _FORMAT = "class.json", 1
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


class _Entry(NamedTuple):
    """What the teacher's page needs of one student. It is kept for the next run."""

    student: str
    page: str
    score: str
    problem: str
    statuses: dict[str, str]  # by exercise
    mistakes: list[tuple[str, str]]  # each with its exercise


class Feedback:
    """A run adds to the folder. A page that it replaces is first copied to `backups/`."""

    def __init__(self, folder: Path, names: list[str], assignment: Assignment) -> None:
        self._assignment, self._folder, self.index = assignment, folder, folder / "index.html"
        try:
            (folder / "students").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"Cannot make {folder / 'students'} ({error.strerror})."
            raise CourseError(f"{problem} Give --feedback another folder.") from None
        require_writable(self.index, "--feedback", _OUR_MARK.encode())
        self._entries, self._replaced = _read_entries(folder / _RECORD), set[Path]()
        self._students = dict(zip(names, _short_names(names), strict=True))
        self._pages: dict[str, str] = {}
        taken = {it.page.casefold() for it in self._entries.values()}
        for name, student in self._students.items():
            earlier = self._entries.get(self._key(name))
            self._pages[name] = earlier.page if earlier else _file_name(student, taken)
            require_writable(self._path(name), "--feedback", _OUR_MARK.encode())

    def _key(self, name: str) -> str:
        """From the feedback's folder, so that the teacher can move both together."""
        with suppress(ValueError):  # on another drive
            return os.path.relpath(name, self._folder)
        return str(Path(name).absolute())

    def _path(self, name: str) -> Path:
        return self._folder / "students" / self._pages[name]

    def add(self, submission: Submission) -> None:
        name, is_chosen = submission.name, self._assignment.is_chosen
        student = self._students[name]
        self._write(self._path(name), f"Feedback for {student}", self._for_the_student(submission))
        self._entries[self._key(name)] = _Entry(
            student,
            self._pages[name],
            self._score(submission),
            submission.problem,
            {
                it.exercise.id: it.status
                for it in submission.marks
                if is_chosen or it.status != "todo"
            },
            [(it.exercise.id, words) for it in submission.marks for words in _mistakes_of(it)],
        )
        record = {"format": _FORMAT, "students": self._entries}
        write_atomically(self._folder / _RECORD, json.dumps(record).encode())
        self._write(self.index, "The class", self._for_the_teacher())

    def _write(self, path: Path, title: str, parts: Iterator[str]) -> None:
        top = f"{_PAGE}<title>{as_markup(title)}</title></head><body><h1>{as_markup(title)}</h1>"
        page = "\n".join([top, *parts, "</body></html>\n"]).encode(errors="backslashreplace")
        if path not in self._replaced and path.exists():
            if path.read_bytes() == page:
                return
            keep_copy(path, self._folder / "backups")
        self._replaced.add(path)
        write_atomically(path, page)

    def _score(self, it: Submission) -> str:
        solved = f"{it.count('solved')} of {len(it.marks)} solved"
        points = f"{spelled(it.points)} of {spelled(self._assignment.total)} points"
        return f"{points}; {solved}" if self._assignment.has_points else solved

    def _for_the_student(self, submission: Submission) -> Iterator[str]:
        yield f"<p><b>{self._score(submission)}.</b></p>"
        if submission.problem:
            yield f"<p><b>Your files.</b> {as_prose(submission.problem)}</p>"
        is_chosen, has_points = self._assignment.is_chosen, self._assignment.has_points
        rows = []
        for mark in (it for it in submission.marks if is_chosen or it.status != "todo"):
            points = f"{spelled(mark.points)} of {spelled(self._assignment.points[mark.exercise])}"
            status = Markup(f'<span class="{mark.status}">{_WORDS[mark.status]}</span>')
            rows.append([mark.exercise.id, status, *[points] * has_points])
        yield as_html([Table(rows, ["Exercise", "Result", *["Points"] * has_points])])
        for mark in submission.marks:
            if mark.verdict is not None and mark.status in ("failed", "error"):
                yield f"<h2>{as_prose(f'{mark.exercise.id}: {mark.verdict.headline}')}</h2>"
                yield as_html(mark.verdict.explanation)
                if not mark.exercise.lesson.is_private:
                    yield f"<p>Read again: {as_markup(mark.exercise.lesson.label)}.</p>"
                yield _folded("What your code printed", mark.verdict.output)
                yield _folded("Your code", decode(mark.source)[:_MOST_CODE])

    def _for_the_teacher(self) -> Iterator[str]:
        entries = sorted(self._entries.values())
        listed = {it.page for it in entries}
        pages = sorted(it for it in self._folder.glob("students/*.html") if it.name not in listed)
        entries += [_Entry(it.stem, it.name, "see the page", "", {}, []) for it in pages]
        yield f"<p>{count(len(entries), 'submission')}. This page is not for students.</p>"
        yield "<h2>The most common mistakes</h2>"
        order = [it.id for it in self._assignment.points]
        order += sorted({name for it in entries for name in it.statuses} - set(order))
        who: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for entry in entries:
            for exercise, mistake in entry.mistakes:
                who[exercise, mistake].append(_link(entry))
        ranked = sorted(who.items(), key=lambda it: (-len(it[1]), order.index(it[0][0]), it[0][1]))
        rows = [
            [str(len(links)), exercise, as_prose(mistake), Markup(", ".join(links))]
            for (exercise, mistake), links in ranked[:_MOST_MISTAKES]
        ]
        headings = ["Students", "Exercise", "First diagnosis", "Who"]
        yield as_html([Table(rows, headings)]) or "<p>None.</p>"
        yield "<h2>Exercises</h2>"
        rows = []
        for exercise in (name for name in order if any(name in it.statuses for it in entries)):
            statuses = [it.statuses.get(exercise, "todo") for it in self._entries.values()]
            rows.append([exercise, *(str(statuses.count(it)) for it in _WORDS)])
        yield as_html([Table(rows, ["Exercise", *map(str.capitalize, _WORDS.values())])])
        yield "<h2>Students</h2>"
        rows = [[_link(it), it.score, as_prose(it.problem)] for it in entries]
        yield as_html([Table(rows, ["Student", "Result", "Problem"])])


def _link(entry: _Entry) -> Markup:
    return Markup(f'<a href="students/{quote(entry.page)}">{as_markup(entry.student)}</a>')


def _read_entries(path: Path) -> dict[str, _Entry]:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == _FORMAT:
            return {name: _Entry(*fields) for name, fields in record["students"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise CourseError(
        f"{path} is damaged, or is from a newer release. Delete it: the teacher's page will then "
        "only link to the earlier pages. Or give --feedback another folder."
    )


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


def _file_name(student: str, taken: set[str]) -> str:
    """Safe on every system, and new to `taken` even where case does not count."""
    stem = re.sub(r"\.(zip|ipynb|py)$", "", student, flags=re.IGNORECASE)
    stem = re.sub(r"[^\w-]+", "_", stem)[-_LONGEST_FILE_NAME:].strip("_-") or "student"
    name, number = stem, 1
    while f"{name}.html".casefold() in taken or _RESERVED_ON_WINDOWS.fullmatch(name):
        name = f"{stem}-{(number := number + 1)}"
    taken.add(f"{name}.html".casefold())
    return f"{name}.html"


def _folded(title: str, text: str) -> str:
    folded = f"<details><summary>{title}</summary><pre>{as_markup(text)}</pre></details>"
    return folded if text.strip() else ""
