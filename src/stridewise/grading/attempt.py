"""Grades one attempt at an exercise, in this process. `supervisor.py` isolates it."""

import ast
import io
import signal
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterable
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any

from stridewise.checks import looking
from stridewise.checks.cases import explained, is_about_layout
from stridewise.checks.generated import Comparison
from stridewise.course.catalogue import Exercise
from stridewise.course.errors import CourseError
from stridewise.course.rules import BrokenRuleError, Rule
from stridewise.course.text import decode
from stridewise.grading.check_files import (
    CHECK_SUFFIX,
    Check,
    CheckFile,
    load_checks,
    show_lines_of,
)
from stridewise.grading.explanations import Explainer, said
from stridewise.grading.global_state import restored_afterwards
from stridewise.grading.verdict import Verdict, graders_fault, remaining_symptoms

_MODULE = "exercise"


def grade(
    exercise: Exercise,
    source: bytes,
    filename: str | None = None,
    on_error: Callable[[BaseException], None] = lambda _: None,
    *,
    on_pass: Callable[[], None] = lambda: None,
    thoroughness: int = 1,
) -> Verdict:
    """Run the exercise's checks on `source`, in order, and stop at the first that fails.

    `on_error` is shown each exception behind the verdict, for a debugger. `on_pass` is called
    after each check that passes. `thoroughness` multiplies the number of generated inputs.
    """
    filename = filename or exercise.relative_path.as_posix()
    try:
        attempt = _Attempt(exercise, source, filename, on_error)
        with restored_afterwards() as changed:
            verdict = attempt.load() or attempt.run(on_pass, thoroughness)
        if attempt.suspect is not None and (reason := _fault_at(exercise, attempt.suspect)):
            return graders_fault(
                "The reference answer fails in the same place:", reason, of=exercise
            )
    except BdbQuit:
        raise
    except Exception as error:  # the answer's own have been caught by now
        return graders_fault("The checks stopped with this error:", _located(error), of=exercise)
    finally:
        sys.modules.pop(_MODULE, None)
    return verdict.noting_changes(changed)


@cache
def _fault_at(exercise: Exercise, names: tuple[str, ...]) -> str:
    """Why the reference fails these checks, if it does. Then no answer could have passed them."""
    errors: list[BaseException] = []
    source = exercise.solution.reference.source.encode()
    attempt = _Attempt(exercise, source, str(exercise.solution_path), errors.append)
    with restored_afterwards(), redirect_stdout(io.StringIO()):
        if attempt.load() is None:
            for check in (it for it in attempt.file.checks if it.name in names):
                attempt.run_check(check)
    return _located(errors[0]) if errors else ""


@cache
def _reference(exercise: Exercise) -> Any:
    module = sys.modules[f"reference of {exercise.id}"] = ModuleType(f"reference of {exercise.id}")
    exec(exercise.solution.reference.source, vars(module))
    return getattr(module, exercise.solution.name) if exercise.solution.name else module


def _located(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    checks = [it for it in frames if it.filename.endswith(CHECK_SUFFIX)]
    frame = (checks or frames)[-1]
    filename = Path(frame.filename.removesuffix(CHECK_SUFFIX)).name
    place = "" if isinstance(error, SyntaxError) else f" ({filename}:{frame.lineno})"
    return said(error) + place


class _Attempt:
    def __init__(
        self,
        exercise: Exercise,
        source: bytes,
        filename: str,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.file: CheckFile = load_checks(exercise.checks_path)
        self.suspect: tuple[str, ...] | None = None  # the checks that failed, perhaps unfairly
        self._exercise, self._filename, self._on_error = exercise, filename, on_error
        self._text = decode(source)
        self._explainer = Explainer(exercise, filename, self._text)
        self._module = ModuleType(_MODULE)

    def _caught(self, error: BaseException) -> None:
        """Let through what comes from the person at the keyboard, and not from the code."""
        hears_ctrl_c = signal.getsignal(signal.SIGINT) is not signal.SIG_IGN
        if isinstance(error, BdbQuit) or (isinstance(error, KeyboardInterrupt) and hears_ctrl_c):
            raise error
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if isinstance(error, NameError) and frame.f_code.co_filename.endswith(CHECK_SUFFIX):
            raise error  # a typo, perhaps in a branch that the reference never takes
        self._on_error(error)

    def load(self) -> Verdict | None:
        """Compile from the bytes given: a cached .pyc could be of an earlier save."""
        try:
            tree = ast.parse(self._text)
            code = compile(tree, self._filename, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return self._explainer.unreadable(error)
        show_lines_of(self._filename, self._text)
        looking.find_in(tree, self._filename)
        self._module.__file__ = self._filename
        sys.modules[_MODULE] = self._module  # dataclasses and pickle look a class up there
        try:
            with self._device():
                exec(code, vars(self._module))
        except BaseException as error:
            self._caught(error)
            self.suspect = ()
            return self._explainer.raised(error, "While the file was being imported, ")
        name = self._exercise.solution.name
        if name and not callable(getattr(self._module, name, None)):
            return self._explainer.undefined(name)
        return None

    def _device(self) -> Any:
        """So that `from torch.cuda import Stream`, or a stream made at import, is simulated."""
        if not self.file.is_simulated:
            return nullcontext()
        from stridewise.cuda.adapter.simulation import simulate_cuda

        return simulate_cuda()

    @property
    def _answer(self) -> Any:
        name = self._exercise.solution.name
        return getattr(self._module, name) if name else self._module

    def run(self, on_pass: Callable[[], None], thoroughness: int) -> Verdict:
        """A capstone's symptoms are independent, so all of them are tried."""
        share = 0.0  # a cure that breaks a later check earns as much as leaving one symptom
        for are_symptoms, group in groupby(self.file.checks, lambda check: check.is_symptom):
            verdicts: Iterable[Verdict] = map(self.run_check, group)
            if are_symptoms:
                symptoms = list(verdicts)
                if not (remaining := remaining_symptoms(symptoms)).solved:
                    return remaining
                verdicts, share = [remaining], 1 - 1 / len(symptoms)
            for verdict in verdicts:
                if not verdict.solved:
                    return replace(verdict, share=share)
                on_pass()
        for name, generator in self.file.generators.items():
            reference = _reference(self._exercise)
            comparison = Comparison(generator, self._answer, reference, ranks=self.file.ranks)
            seed, runs = f"{self._exercise.id} {name}", generator.runs * thoroughness
            if failure := comparison.smallest_failure(seed, runs, self._caught):
                return replace(self._explainer.failed_on_generated(failure, name), share=share)
        return Verdict(True)

    def run_check(self, check: Check) -> Verdict:
        ran = False
        for description, arguments in check.cases():
            # If a plainer input has passed, an unusual layout is the likely cause of a failure.
            rule = Rule.ANY_LAYOUT if ran and is_about_layout(description) else None
            ran = True
            try:
                check.function(self._answer, **arguments)
            except BaseException as error:
                self._caught(error)
                self.suspect = (*(self.suspect or ()), check.name)
                if isinstance(error, BrokenRuleError):
                    rule = error.rule
                given = f"With {explained(description)}, " if description else ""
                verdict = self._explainer.failed(error, check, given)
                return replace(verdict, rule=check.rule or rule or "")
        if not ran:
            raise CourseError(f"{check.name} of {self._exercise.id} has no cases to run on.")
        return Verdict(True)
