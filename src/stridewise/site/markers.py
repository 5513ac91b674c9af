"""The parts of pages that come from the course itself, and so cannot go stale."""

import re

from stridewise.course.catalogue import Course, Lesson
from stridewise.course.rules import Rule
from stridewise.site.library import document

EXERCISES_MARKER = "<!-- exercises -->"
_LIBRARY_MARKER = re.compile(r"<!-- library ([\w.]+) -->")
_RELATIVE_LINK = re.compile(r"\]\((?!https?://)([^()\s]+)\)")


def fill_in(markdown: str, course: Course) -> str:
    """All but the exercises, which differ between a page and a notebook."""
    fillers = {"lessons": _contents, "rules": _rules, "summary": _summary}
    for name, filler in fillers.items():
        if (marker := f"<!-- {name} -->") in markdown:
            markdown = markdown.replace(marker, filler(course))
    return _LIBRARY_MARKER.sub(lambda marker: document(marker[1]), markdown)


def _rules(_: Course) -> str:
    return "\n".join(f"- {rule}" for rule in Rule)


def _contents(course: Course) -> str:
    rows = ["| Part | Lesson | Minutes | Exercises |", "|---|---|--:|--:|"]
    part = ""
    for lesson in course.lessons:
        link = f"[{lesson.number}. {lesson.title}]({lesson.id}.md)"
        heading, part = lesson.part if lesson.part != part else "", lesson.part
        ids = lesson.exercise_ids
        count = f'<span data-exercises="{" ".join(ids)}">{len(ids)}</span>'  # for progress.js
        rows.append(f"| {heading} | {link} | {lesson.minutes} | {count} |")
    return "\n".join(rows)


def _summary(course: Course) -> str:
    """For a page in reference/."""
    pieces, part = [], ""
    for lesson in course.lessons:
        if lesson.part != part:
            pieces.append(f"## {(part := lesson.part)}")
        title = f"**[{lesson.number}. {lesson.title}](../{lesson.id}.md)**"
        pieces += [title, _closing_lines(lesson)]
    return "\n\n".join(pieces)


def _closing_lines(lesson: Lesson) -> str:
    def from_the_reference(link: re.Match[str]) -> str:
        return f"](../{lesson.path.name if link[1].startswith('#') else ''}{link[1]})"

    lines = lesson.path.read_text("utf-8").partition("\n## Remember\n")[2].partition("\n## ")[0]
    return _RELATIVE_LINK.sub(from_the_reference, lines.strip())


def exercise_list(lesson: Lesson) -> str:
    items = []
    for number, exercise in enumerate(lesson.exercises, 1):
        path = exercise.relative_path.as_posix()
        name = f'**{number}. `{exercise.id}`**{{ data-exercise="{exercise.id}" }}'
        items.append(
            f"{name}: {exercise.solution.summary} Open `{path}`, then run:"
            f"\n\n```text\npython course.py pytest {path}\n```"
        )
    if items:
        hint = f"python course.py hint {lesson.exercise_ids[0]}"
        rules = "[rules for every exercise](index.md#rules-for-every-exercise)"
        items.append(f"Remember the {rules}. If you need help, ask for a hint: `{hint}`.")
    return "\n\n".join(items)


def byline(lesson: Lesson, course: Course) -> str:
    parts = [f"Lesson {lesson.number}", f"{lesson.minutes} minutes"]
    if needed := [it for it in course.lessons if it.id in lesson.needs]:
        parts.append(
            "After " + ", ".join(f"[{it.number}. {it.title}]({it.id}.md)" for it in needed)
        )
    script, notebook = (f"{lesson.id}.{suffix}" for suffix in ("py", "ipynb"))
    return f"""\
{" · ".join(parts)}
{{ .sw-byline }}

This page is one program, so an example may use names from earlier examples. To
[run it yourself](index.md#running-the-code-of-a-lesson), download
[the script]({script}){{ download="{script}" }} or
[the notebook]({notebook}){{ download="{notebook}" }}, or click the icon in the corner of an
example. The icon copies the example together with the earlier code that it needs.
{{ .sw-byline }}"""
