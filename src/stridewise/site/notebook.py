"""Renders a lesson as a notebook that stands alone: no site markup, no links into the site."""

import re
import textwrap
from typing import Any

from stridewise.course.catalogue import Exercise, Lesson
from stridewise.course.notebook_answers import LOADING_LINE
from stridewise.course.rules import Rule
from stridewise.site.markers import EXERCISES_MARKER
from stridewise.site.results import Result
from stridewise.site.script import HIDE_THE_GPU
from stridewise.site.wheel import wheel_name

_ADMONITION = re.compile(r'^!!! (\w+)(?: "(.*)")?\n((?:(?: {4}.*)?(?:\n|\Z))+)', re.MULTILINE)
_SITE_LINK = re.compile(r"\[([^\[\]]+)\]\((?!https?://)[^()\s]*(?:\.md|#)[^()\s]*\)(?:\{.*?\})?")
_EXPLORER = re.compile(r'<div class="sw-explorer".*?</div>', re.DOTALL)
_FOLD = re.compile(r'<details markdown="1"><summary>(.*?)</summary>(.*?)</details>', re.DOTALL)
_INTRODUCTION = (
    "> This notebook is a lesson of the Stridewise course. Run its cells in order, from the top. "
    "The first cell installs the course's package, if this Python does not have it yet."
)
# The page's download link fills in an empty address. See assets/downloads.js.
_SET_UP = """\
import importlib.util
import os

{hide_the_gpu}
SITE = "{site}"  # the address of the course's site
if importlib.util.find_spec("stridewise") is None:
    if not SITE:
        raise RuntimeError("Put the address of the course's site into SITE, and run this again.")
    wheel = SITE.rstrip("/") + "/{wheel}"
    %pip install --quiet --no-deps {{wheel}}
    # Only what is missing is installed, so that your torch stays as it is.
    needed = {{"torch": "torch", "numpy": "numpy", "yaml": "pyyaml", "psutil": "psutil"}}
    missing = " ".join(it for name, it in needed.items() if not importlib.util.find_spec(name))
    if missing:
        %pip install --quiet {{missing}}
    importlib.invalidate_caches()

%load_ext stridewise"""
_HOW_TO_SOLVE = (
    "Each cell below is one exercise. Its docstring says what to write. Keep the first two lines, "
    "write your answer in the cell, and run the cell: the verdict appears below it, with hints. "
    "Your answer must not use names from other cells. If this notebook is inside your course "
    "folder, a right answer is also saved in `exercises/`, and counts in `stridewise list`. If "
    "Python cannot find `stridewise`, run the first cell of this notebook again."
)


def render_notebook(lesson: Lesson, cells: list[str | Result], site: str) -> str:
    from nbconvert import NotebookExporter  # slow to import, and most builds have it cached
    from nbformat import from_dict

    made: list[dict[str, Any]] = []
    for cell in cells:
        made += _text(cell, lesson) if isinstance(cell, str) else _code(cell)
    title, _, opening = made[0]["source"].partition("\n")
    made[:1] = [
        _prose(f"{title}\n\n{_INTRODUCTION}"),
        _runnable(_SET_UP.format(site=site, wheel=wheel_name(), hide_the_gpu=HIDE_THE_GPU)),
        _prose(opening),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {
        "cells": [{"id": f"cell-{n}", **cell} for n, cell in enumerate(made) if cell["source"]],
        "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return str(NotebookExporter().from_notebook_node(from_dict(notebook))[0])


def _text(markdown: str, lesson: Lesson) -> list[dict[str, Any]]:
    before, marker, after = markdown.partition(EXERCISES_MARKER)
    if not marker:
        return [_prose(markdown)]
    rules = "\n".join(f"- {rule}" for rule in Rule)
    advice = f"{before}{_HOW_TO_SOLVE}\n\nThese rules hold for every exercise:\n\n{rules}"
    return [_prose(advice), *map(_exercise, lesson.exercises), _prose(after)]


def _exercise(exercise: Exercise) -> dict[str, Any]:
    """The cell loads the extension itself, so that it needs no other cell after a restart."""
    starter = exercise.solution.starter.rstrip()
    return _runnable(f"{LOADING_LINE}\n%%exercise {exercise.id}\n{starter}")


def _prose(markdown: str) -> dict[str, Any]:
    def as_quote(match: re.Match[str]) -> str:
        body = f"**{match[2] or match[1].title()}.** {textwrap.dedent(match[3]).strip()}"
        return textwrap.indent(body, "> ", lambda _: True) + "\n\n"

    markdown = _EXPLORER.sub("*The explorer is on this lesson's page of the site.*", markdown)
    markdown = _FOLD.sub(r"**\1**\2", markdown)
    plain = _SITE_LINK.sub(r"\1", _ADMONITION.sub(as_quote, markdown))
    return {"cell_type": "markdown", "metadata": {}, "source": plain.strip()}


def _runnable(source: str, **metadata: object) -> dict[str, Any]:
    """Outputs are left out: the reader runs the cell, and a prediction is not given away."""
    cell = {"cell_type": "code", "metadata": metadata, "source": source}
    return {**cell, "execution_count": None, "outputs": []}


def _code(result: Result) -> list[dict[str, Any]]:
    code = _runnable(result.code.source, **({"tags": ["raises-exception"]} if result.error else {}))
    prediction = result.code.prediction
    if prediction is None or result.key is None:
        return [code]
    options, explanations = [], []
    for number, choice in enumerate(prediction.choices):
        letter = chr(ord("A") + number)
        lines = ", then ".join(f"`{line.strip()}`" for line in choice.output.splitlines())
        options.append(f"- **{letter}.** {lines}")
        verdict = "right" if number == result.key else "wrong"
        explanations.append(f"**{letter} is {verdict}.** {choice.explanation}")
    question = f"**Predict, before you run the next cell.** {prediction.question}"
    reveal = ["<details><summary>The answer</summary>", *explanations, "</details>"]
    return [_prose("\n".join([question, "", *options])), code, _prose("\n\n".join(reveal))]
