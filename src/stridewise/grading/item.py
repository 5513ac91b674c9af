"""The pytest item that grades one exercise."""

from bdb import BdbQuit
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from stridewise._text.wrapping import WIDTH
from stridewise.course.catalogue import Exercise
from stridewise.course.commands import shown_path
from stridewise.course.errors import CourseError
from stridewise.course.workspace import Workspace
from stridewise.grading.helpers import Helpers, Job
from stridewise.grading.reading import read_or_refuse
from stridewise.grading.supervisor import Grader
from stridewise.grading.verdict import Verdict, where_to_compare


@dataclass
class Run:
    """What the items of one pytest run share."""

    workspace: Workspace
    grader: Grader
    helpers: Helpers
    named: set[str]  # the exercises that the learner asked for, graded even if untouched
    width: int = WIDTH
    titles: list[str] = field(default_factory=list)  # of the failures, to repeat at the end
    notes: list[str] = field(default_factory=list)  # for the end, about exercises that passed
    references_passed: list[bool] = field(default_factory=list)

    def grade(self, job: Job) -> Verdict:
        return self.helpers.verdict(job) or job.run_on(self.grader)


RUN = pytest.StashKey[Run]()


class UnsolvedError(Exception):
    """Carries a finished report, which is shown with no traceback."""


class _NothingToDebugError(UnsolvedError, BdbQuit):
    """--pdb does not stop for a BdbQuit."""


class ExerciseFile(pytest.File):
    exercise: Exercise

    def collect(self) -> Iterator["ExerciseItem"]:
        item = ExerciseItem.from_parent(self, name=self.exercise.id)
        item.exercise = self.exercise
        yield item


class ExerciseItem(pytest.Item):
    exercise: Exercise

    def runtest(self) -> None:
        run = self.config.stash[RUN]
        if self.config.getoption("solutions"):
            self._grade_reference(run)
        else:
            self._grade_learner(run)

    def expected_job(self) -> Job | None:
        """What `runtest` will grade, unless the file changes before then."""
        run, exercise = self.config.stash[RUN], self.exercise
        if self.config.getoption("solutions"):
            return self._reference_job
        source = read_or_refuse(run.workspace, exercise)
        if isinstance(source, Verdict) or self._is_left_out(run, source):
            return None
        return Job(exercise, source, run.workspace.path(exercise), stop_at_breakpoint=True)

    @cached_property
    def _reference_job(self) -> Job:
        exercise = self.exercise
        return Job(exercise, exercise.solution.reference.source.encode(), exercise.relative_path)

    def _is_left_out(self, run: Run, source: bytes) -> bool:
        is_named = self.exercise.id in run.named
        return not is_named and run.workspace.is_untouched(self.exercise, source)

    def _grade_reference(self, run: Run) -> None:
        job = self._reference_job
        verdict = run.grade(job)
        run.references_passed.append(verdict.solved)
        if not verdict.solved:
            raise self._failure(verdict, job.source, job.path)

    def _grade_learner(self, run: Run) -> None:
        exercise, workspace = self.exercise, run.workspace
        path, source = workspace.path(exercise), read_or_refuse(workspace, exercise)
        is_named = exercise.id in run.named
        if isinstance(source, Verdict):
            if not (path.exists() or is_named or self.config.getoption("require_all")):
                pytest.skip("todo")
            raise _NothingToDebugError(source.diagnosis(exercise, self._width))
        if self._is_left_out(run, source):
            if not self.config.getoption("require_all"):
                pytest.skip("todo")
            raise _NothingToDebugError(f"{exercise.id}: todo. Open {shown_path(path)}")

        verdict = run.grade(Job(exercise, source, path, stop_at_breakpoint=True))
        if verdict.breakpoint:
            from stridewise.grading.debugging import stop_at_breakpoints

            stop_at_breakpoints(self.config, exercise, source, path)
            verdict = run.grader.grade(exercise, source, path)
        if not verdict.is_error:
            workspace.record(exercise, source, solved=verdict.solved)
        if not verdict.solved:
            raise self._failure(verdict, source, path)
        if verdict.output or is_named:
            report = verdict.report(exercise, width=self._width)
            run.notes.append(f"{report}\n{where_to_compare(exercise, self._width)}")

    @property
    def _width(self) -> int:
        return self.config.stash[RUN].width

    def _failure(self, verdict: Verdict, source: bytes, path: Path) -> UnsolvedError:
        report = verdict.report(self.exercise, width=self._width)
        self.config.stash[RUN].titles.append(verdict.title(self.exercise, self._width))
        if self.config.getoption("usepdb", False) and not verdict.is_fatal:
            from stridewise.grading.debugging import where_it_failed

            if frames := where_it_failed(self.exercise, source, path):
                return UnsolvedError(report).with_traceback(frames)
        return _NothingToDebugError(report)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, UnsolvedError | CourseError | OSError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.exercise.id
