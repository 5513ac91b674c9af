"""The pytest plugin: one test item for each exercise, graded in the worker."""

from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from stridewise._text.wrapping import terminal_width
from stridewise.course.catalogue import Exercise, load_course
from stridewise.course.errors import CourseError
from stridewise.course.strays import notices
from stridewise.course.workspace import Workspace
from stridewise.grading.helpers import Helpers, Job, helpers_for
from stridewise.grading.item import RUN, ExerciseFile, ExerciseItem, Run
from stridewise.grading.supervisor import Grader

_MOST_TITLES = 3


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stridewise")
    group.addoption("--solutions", action="store_true", help="grade the reference answers")
    group.addoption("--require-all", action="store_true", help="fail exercises that are still todo")


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.pluginmanager.register(Grading(config), "stridewise-grading")
    except CourseError as error:
        raise pytest.UsageError(str(error)) from None


class Grading:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.course = load_course()
        self.workspace = Workspace.around(config.rootpath, self.course)
        grader, helpers = Grader(self.course), Helpers(self.course)
        self.run = config.stash[RUN] = Run(self.workspace, grader, helpers, self._named())
        self._items: list[ExerciseItem] = []
        self._exercises_folder = self.workspace.root / "exercises"
        self._checks_folder = self.course.root / "tests" / "grading"
        self._by_path = {
            path: exercise
            for exercise in self.course.exercises.values()
            for path in (self.workspace.path(exercise), exercise.checks_path)
        }

    @property
    def _arguments(self) -> list[Path]:
        here = self.config.invocation_params.dir
        if self.config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            here = self.config.rootpath
        return [(here / word.partition("::")[0]).resolve() for word in self.config.args]

    @property
    def _is_for_the_learner(self) -> bool:
        return any(path.is_relative_to(self._exercises_folder) for path in self._arguments)

    def _named(self) -> set[str]:
        if self.config.getoption("keyword"):
            return set(self.course.exercises)
        if self.config.args_source is not pytest.Config.ArgsSource.ARGS:
            return set()
        arguments = set(self._arguments)
        return {
            name
            for name, exercise in self.course.exercises.items()
            for path in (self.workspace.path(exercise), exercise.checks_path)
            if arguments & {path, path.parent}
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """When a worker is sure to be needed, it loads torch while pytest collects."""
        self.run.width = terminal_width()  # during a test, the output is not the terminal
        is_needed = self.run.named or self.config.getoption("solutions")
        if is_needed and not self.config.getoption("collectonly"):
            self.run.grader.start()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """`pytest tests` is the project's own suite, and does not grade the learner."""
        if collection_path.resolve() == self._checks_folder:
            asked = any(path.is_relative_to(self._checks_folder) for path in self._arguments)
            return None if asked else True
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        collectors = yield
        path = file_path.resolve()
        if exercise := self._by_path.get(path):
            return [self._file(parent, file_path, exercise)]
        # Pytest would import a learner's stray file, with nothing to contain an accident.
        return [] if path.is_relative_to(self._exercises_folder) else collectors

    def _file(self, parent: pytest.Collector, path: Path, exercise: Exercise) -> ExerciseFile:
        file = ExerciseFile.from_parent(parent, path=path)
        file.exercise = exercise
        return file

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        """Course order, each exercise once, and a deleted file is still an exercise."""
        found = {item.name: item for item in items if isinstance(item, ExerciseItem)}
        arguments = self._arguments
        for name, exercise in self.course.exercises.items():
            path = self.workspace.path(exercise)
            if not path.exists() and any(path.is_relative_to(folder) for folder in arguments):
                found.setdefault(name, *self._file(session, path, exercise).collect())
        others = [item for item in items if not isinstance(item, ExerciseItem)]
        items[:] = [*(found[name] for name in self.course.exercises if name in found), *others]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = [item for item in session.items if isinstance(item, ExerciseItem)]
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self._items and len(self._items) == len(session.items):
            reporter.showfspath = False  # or every exercise takes a line to say "s"
            if self.config.getoption("reportchars") == "fE":  # each diagnosis again, cut short
                reporter.reportchars = "w"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            if helpers_for(len(self._items)) and not self.config.getoption("collectonly"):
                jobs = self._expected_jobs()
                self.run.helpers.start(jobs, helpers_for(len(jobs)))
            return (yield)
        finally:
            self.run.helpers.close()

    def _expected_jobs(self) -> list[Job]:
        jobs = []
        for item in self._items:
            with suppress(CourseError, OSError, SyntaxError):  # the item reports it when it runs
                if job := item.expected_job():
                    jobs.append(job)
        return jobs

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.config.getoption("collectonly"):
            return
        if not self.config.getoption("solutions") and (self._items or self._is_for_the_learner):
            self.run.notes += notices(self.workspace, self.run.width)
        for note in self.run.notes:
            terminalreporter.write_line(f"\n{note}")
        if not self._items:
            return
        if titles := self.run.titles[-_MOST_TITLES:]:  # a small panel shows only the last lines
            terminalreporter.write_line("\nNot solved yet. Scroll up for the details.")
            terminalreporter.write_line("\n".join(titles), red=True)
        if self.config.getoption("solutions"):
            passed = self.run.references_passed
            summary = f"{sum(passed)} of {len(passed)} solved by the reference answers."
        else:
            try:
                summary = self.workspace.outlook(self.workspace.standings(), self.run.width)
            except (CourseError, OSError) as error:
                summary = str(error)
        terminalreporter.write_line(f"\n{summary}")

    def pytest_unconfigure(self) -> None:
        self.run.grader.close()
