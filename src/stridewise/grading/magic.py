"""`%%exercise ID`: a notebook cell that is graded when it runs."""

import atexit
import logging
import os
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from html import escape
from io import StringIO
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError

from stridewise._text import evidence
from stridewise._text.words import plain
from stridewise.course.catalogue import Exercise, load_course
from stridewise.course.errors import CourseError
from stridewise.course.notebook_answers import LOADING_LINE, keep_answer
from stridewise.course.text import same_code
from stridewise.grading.supervisor import Grader
from stridewise.grading.verdict import Verdict

_COLOURS = {"solved": "#16a34a", "failed": "#d97706", "error": "#dc2626", "todo": "#808080"}
_NOT_STARTED = "not started. Write your answer in this cell, and run the cell again."


def install(shell: Any) -> None:
    # These are notices for torch's own developers.
    logging.getLogger("torch.fx._symbolic_trace").disabled = True
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")

    def exercise(line: str, cell: str) -> Outcome:
        """Grade this cell as the answer to one exercise, as in `%%exercise own_copy`."""
        try:
            outcome = _grade(line.strip(), cell)
            if outcome.verdict and outcome.verdict.solved:
                folders = [Path(shell.starting_dir), Path()]  # a cell may change the folder
                outcome = replace(outcome, note=keep_answer(outcome.exercise, cell, folders))
            if outcome.verdict is None or not outcome.verdict.is_fatal:
                _define(cell, shell.user_ns)
        # IPython shows a UsageError with no traceback, and does not run the cells that wait.
        except KeyboardInterrupt:
            raise UsageError("You stopped this cell. To get a verdict, run it again.") from None
        except CourseError as error:
            raise UsageError(str(error)) from None
        return outcome

    shell.register_magic_function(exercise, "cell")
    shell.register_magic_function(_ask_to_run_again, "line", "%exercise")
    if _without_the_loading_line not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_without_the_loading_line)


def _without_the_loading_line(lines: list[str]) -> list[str]:
    """A cell magic must be on the first line. The empty line keeps the lines' numbers."""
    if len(lines) > 1 and lines[0].strip() == LOADING_LINE and lines[1].startswith("%%exercise"):
        return [lines[1], "\n", *lines[2:]]
    return lines


def _ask_to_run_again(_: str) -> None:
    """A new kernel reads a whole cell before it loads us, and takes `%%exercise` for this magic."""
    raise UsageError(
        "Stridewise is loaded now. Run this cell again to grade it. "
        f"Only `{LOADING_LINE}` may stand above the line `%%exercise`."
    )


@cache
def _grader() -> Grader:
    """Its worker is another process, so an endless loop or a crash does not stop the notebook."""
    grader = Grader(load_course())
    atexit.register(grader.close)
    return grader


def _grade(name: str, cell: str) -> "Outcome":
    if not name:
        raise UsageError("Name the exercise in the first line, as in: %%exercise own_copy")
    exercise = load_course().exercise(name)
    if same_code(cell.encode(), exercise.solution.starter):
        return Outcome(exercise, None)
    source = f"\n{cell}".encode()  # so that its lines have the numbers that the cell shows
    return Outcome(exercise, _grader().grade(exercise, source, Path(f"{exercise.id}.py")))


def _define(cell: str, names: dict[str, Any]) -> None:
    """So that the reader can call the answer in another cell. The verdict has shown any error."""
    with suppress(Exception, SystemExit), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        exec(compile(f"\n{cell}", "<your answer>", "exec"), names)


@dataclass(frozen=True, repr=False)
class Outcome:
    exercise: Exercise
    verdict: Verdict | None  # None for a starter
    note: str = ""  # where a right answer was saved

    def __repr__(self) -> str:
        if self.verdict is None:
            return f"{self.exercise.id}: {_NOT_STARTED}"
        return "\n\n".join(filter(None, [self.verdict.diagnosis(self.exercise), self.note]))

    def _repr_html_(self) -> str:
        verdict = self.verdict
        status = verdict.status if verdict else "todo"
        headline = (verdict.headline or "solved.") if verdict else _NOT_STARTED
        parts = [f"<p><b>{evidence.as_prose(f'{self.exercise.id}: {headline}')}</b></p>"]
        if verdict:
            parts.append(evidence.as_html(verdict.explanation))
        if verdict and verdict.output.strip():
            parts.append(f"<p>Your code printed:</p><pre>{escape(plain(verdict.output))}</pre>")
        if self.note:
            parts.append(f"<p>{evidence.as_prose(self.note)}</p>")
        if status in ("todo", "failed"):
            parts.append(self._hints())
        style = f"border-left: 4px solid {_COLOURS[status]}; padding-left: 1em"
        return f'<div style="{style}">{"".join(parts)}</div>'

    def _hints(self) -> str:
        """Each is inside the one before it, so that they open one at a time."""
        hints = self.exercise.hints
        opened = (
            f'<details><summary style="cursor: pointer">Hint {number} of {len(hints)}</summary>'
            f"<p>{evidence.as_prose(hint)}</p>"
            for number, hint in enumerate(hints, 1)
        )
        return "".join(opened) + "</details>" * len(hints)
