"""`stridewise fit`: whether a script fits on a card."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from stridewise.cli import scripts
from stridewise.course.errors import CourseError
from stridewise.course.files import require_writable, write_atomically
from stridewise.cuda.cards import CARDS, Card, card_sold_as
from stridewise.running import fit_text, launch
from stridewise.running.report import Ending
from stridewise.running.request import Request
from stridewise.running.verdict import judge

_SECONDS_BETWEEN_LINES = 10


def fit(request: Request, gpu: str | None, memory: str | None, json_file: Path | None) -> int:
    card = _card(gpu, memory)
    request, notices = scripts.checked(replace(request, has_values=False))
    if card is None:
        raise CourseError(
            f"Name the card with --gpu ({', '.join(CARDS)}), or give its size with --memory, such "
            "as --memory 24GB. Put the option before the script's name."
        )
    if json_file:
        require_writable(json_file, "--json", b'"verdict"')
    python = _python(request.python) if request.python else None
    request = replace(request, python=python, card=card, finds_need=True)
    progress = _Progress()
    try:
        report = launch.run(request, progress.show)
    finally:
        progress.clear()
    verdict = judge(report, card)
    if json_file:
        summary = {**verdict.as_json(), "answer": fit_text.headline(verdict)}
        write_atomically(json_file, f"{json.dumps(summary, indent=2)}\n".encode())
    print(fit_text.as_words(verdict, notices))
    return scripts.INTERRUPTED if report.ending is Ending.INTERRUPTED else verdict.exit_code


def _card(gpu: str | None, memory: str | None) -> Card | None:
    if gpu is not None and memory is not None:
        raise CourseError("Give either --gpu or --memory, and not both.")
    if memory is None:
        return None if gpu is None else scripts.card_option(gpu)
    try:
        return card_sold_as(memory)
    except ValueError as error:
        raise CourseError(f"--memory: {error}") from None


def _python(given: str) -> str:
    """An environment's folder will do. A link is not followed, as it selects the environment."""
    inside = (Path(given, it) for it in ("bin/python", "Scripts/python.exe", "python.exe"))
    # The folder first, because `env` is also the name of a program.
    found = next(filter(None, map(shutil.which, (*map(str, inside), given))), None)
    if found is None:
        raise CourseError(
            f"--python: {given} is not a Python that can be run. Give the path that "
            '`python -c "import sys; print(sys.executable)"` prints in your environment.'
        )
    return os.path.abspath(found)  # noqa: PTH100


class _Progress:
    """One line that changes on a terminal, and a new line now and then anywhere else."""

    def __init__(self) -> None:
        self._is_terminal, self._lines, self._width = sys.stderr.isatty(), 0, 0

    def show(self, seconds: float, doing: str) -> None:
        line = f"Running for {seconds:.0f} s: {doing or 'starting'}"
        if self._is_terminal:
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(line)
        elif seconds > (self._lines + 1) * _SECONDS_BETWEEN_LINES:
            self._lines += 1
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
