"""`stridewise watch`: grade an exercise whenever it is saved."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from stridewise._text.wrapping import terminal_width
from stridewise.cli.exercises import next_hint
from stridewise.cli.keys import Keys, keyboard, piped_keys
from stridewise.cli.terminal import is_screen
from stridewise.cli.watch_display import Display, Lines, Screen
from stridewise.course.catalogue import Exercise, load_course
from stridewise.course.saves import Saves
from stridewise.course.strays import notices
from stridewise.course.workspace import Standing, Workspace
from stridewise.grading.reading import read_or_refuse
from stridewise.grading.supervisor import GivenUpError, Grader
from stridewise.grading.verdict import Verdict

_TICK = 0.005
_BETWEEN_SEARCHES = 1.0  # seconds
_PATIENCE = 0.5  # seconds. Finishing a stale grading is quicker than starting a new worker.


def watch() -> int:
    workspace = Workspace.around(Path.cwd(), load_course())
    with Grader(workspace.course) as grader:
        return watch_with(workspace, grader, site=None)


def watch_with(workspace: Workspace, grader: Grader, site: str | None) -> int:
    """`site` is the address at which the lessons are being served."""
    for name in ("SIGTERM", "SIGHUP"):  # so that the terminal is put back
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    is_interactive = is_screen() and sys.stdin is not None and sys.stdin.isatty()
    display = (Screen if is_interactive else Lines)(workspace, site)
    with suppress(KeyboardInterrupt), (keyboard if is_interactive else piped_keys)() as keys:
        _Watcher(workspace, grader, display, keys).run()
    print()
    return 0


class _Watcher:
    def __init__(self, workspace: Workspace, grader: Grader, display: Display, keys: Keys) -> None:
        self._workspace, self._grader, self._display, self._keys = workspace, grader, display, keys
        self._saves = Saves(workspace)
        self._next_search = 0.0
        standings, exercises = workspace.standings(), workspace.course.exercises
        self._current = workspace.current(standings) or list(exercises.values())[-1]
        # What was edited while we were not watching is graded too, for the progress bar.
        self._due = [exercises[name] for name, it in standings.items() if it is Standing.started]

    def run(self) -> None:
        self._turn_to(self._current)
        while True:
            self._attend()
            if self._due:
                self._grade(self._current if self._current in self._due else self._due[0])
            else:
                self._grader.warm_up()
                self._look_for_trouble()
                time.sleep(_TICK)

    def _look_for_trouble(self) -> None:
        if time.monotonic() > self._next_search:
            self._display.remind(notices(self._workspace, terminal_width()))
            self._next_search = time.monotonic() + _BETWEEN_SEARCHES

    def _attend(self) -> None:
        if saved := self._saves.since_last_look(self._current):
            self._due += [exercise for exercise in saved if exercise not in self._due]
            self._regrade(self._current if self._current in saved else saved[0])
        for key in self._keys():
            match key:
                case "h":
                    self._display.aside(next_hint(self._workspace, self._current))
                case "l":
                    self._display.overview()
                case "n":
                    self._turn_to(self._next_unsolved())
                case "r":
                    self._regrade(self._current)
                case "q":
                    raise KeyboardInterrupt

    def _regrade(self, exercise: Exercise) -> None:
        self._current = exercise
        self._queue(exercise)
        self._display.grading(exercise)

    def _queue(self, exercise: Exercise) -> None:
        if exercise not in self._due:
            self._due.append(exercise)

    def _turn_to(self, exercise: Exercise) -> None:
        self._current = exercise
        if self._workspace.standings()[exercise.id] is Standing.todo:
            self._display.introduce(exercise)
        else:
            self._regrade(exercise)

    def _next_unsolved(self) -> Exercise:
        standings = self._workspace.standings()
        names = list(standings)
        after = names.index(self._current.id) + 1
        unsolved = (it for it in names[after:] + names[:after] if standings[it] != Standing.solved)
        return self._workspace.course.exercises[next(unsolved, self._current.id)]

    def _grade(self, exercise: Exercise) -> None:
        self._due.remove(exercise)
        source = read_or_refuse(self._workspace, exercise)
        if isinstance(source, Verdict):
            self._display.verdict(exercise, source)
            return

        def give_up(running: float) -> bool:
            self._attend()
            return self._current in self._due and running > _PATIENCE

        path = self._workspace.path(exercise)
        try:
            verdict = self._grader.grade(exercise, source, path, give_up=give_up)
        except GivenUpError:
            self._queue(exercise)  # it still needs a verdict, after the newer save
            return
        if read_or_refuse(self._workspace, exercise) == source:
            if not verdict.is_error:
                self._workspace.record(exercise, source, solved=verdict.solved)
            self._display.verdict(exercise, verdict)
        else:  # the file changed meanwhile, and may change back before the next look
            self._queue(exercise)
