"""What `watch` shows: one screen that is redrawn, or plain lines where there is no terminal."""

import shutil
from abc import ABC, abstractmethod

from stridewise._text import wrapping
from stridewise._text.words import plain
from stridewise._text.wrapping import terminal_width
from stridewise.cli.exercises import lesson_rows
from stridewise.cli.terminal import paint, painted_report, progress_bar, rows_taken
from stridewise.course.catalogue import Exercise
from stridewise.course.commands import command, shown_path
from stridewise.course.workspace import Standing, Workspace
from stridewise.grading.verdict import Verdict, where_to_compare

_MARKS = {Standing.solved: "#", Standing.started: "~", Standing.todo: "-"}
_KEYS = {"h": "hint", "l": "list", "n": "next", "r": "run again", "q": "quit"}
_CLEAR = "\x1b[H\x1b[2J\x1b[3J"  # the scrollback too, or a long verdict would leave its top there


class Display(ABC):
    def __init__(self, workspace: Workspace, site: str | None) -> None:
        self._workspace, self._site = workspace, site
        self._current = next(iter(workspace.course.exercises.values()))
        self._notices: list[str] = []

    def remind(self, notices: list[str]) -> None:
        """Of stray files and unsaved progress, whenever those change."""
        if notices != self._notices:
            self._notices = notices
            self._show_notices()

    @abstractmethod
    def _show_notices(self) -> None: ...

    @abstractmethod
    def _show(self, exercise: Exercise, body: str) -> None: ...

    @abstractmethod
    def aside(self, text: str) -> None:
        """Something that the learner asked for, below the verdict."""

    @abstractmethod
    def grading(self, exercise: Exercise) -> None: ...

    def introduce(self, exercise: Exercise) -> None:
        self._current = exercise
        width = terminal_width()
        then = "Read the lesson. Then edit the file, and save it to see the verdict."
        if not self._workspace.path(exercise).exists():
            then = f"The file is missing. To get it: {command('reset', exercise.id)}"
        title = wrapping.prose(f"{exercise.id}: {exercise.solution.summary}", width, later="  ")
        self._show(exercise, f"{paint(title, 'bold')}\n\n{wrapping.prose(then, width, '  ')}")

    def verdict(self, exercise: Exercise, verdict: Verdict) -> None:
        width = terminal_width()
        report = verdict.report(exercise, self._workspace.path(exercise), width)
        body = painted_report(report, solved=verdict.solved)
        if verdict.solved:
            body += f"\n\n{where_to_compare(exercise, width)}"
        self._show(exercise, body)

    def overview(self) -> None:
        """A line for each lesson, and the current one in full: the whole list is three screens."""
        standings, rows, width = self._workspace.standings(), [], terminal_width()
        for lesson in self._workspace.course.lessons:
            marks = "".join(_MARKS[standings[name]] for name in lesson.exercise_ids)
            rows.append(wrapping.prose(lesson.label, width, f"  {marks:7} ", " " * 10))
            if lesson == self._current.lesson:
                rows += lesson_rows(lesson, standings, self._current, width)
        legend = "  ".join(f"{mark} {standing}" for standing, mark in _MARKS.items())
        self.aside("\n".join([*rows, f"  ({legend})"]))

    def _bar(self) -> str:
        standings = list(self._workspace.standings().values())
        solved = standings.count(Standing.solved)
        end = "\nThat is the whole course." if solved == len(standings) else ""
        return progress_bar(solved, len(standings), terminal_width()) + end

    def _addresses(self, exercise: Exercise) -> str:
        page = f"{exercise.lesson.id}.html"
        built = self._workspace.private / "site" / page
        if self._site:
            lesson = self._site + page
        else:
            lesson = built.as_uri() if built.exists() else shown_path(exercise.lesson.path)
        places = {"File:    ": shown_path(self._workspace.path(exercise)), "Lesson:  ": lesson}
        if self._site:
            places["Home:    "] = self._site
        width = terminal_width()
        return "\n".join(wrapping.labelled(label, plain(it), width) for label, it in places.items())


class Screen(Display):
    _page = ""
    _last_bar = ""
    _other = ""  # the headline of an exercise that was graded after the current one

    def _show_notices(self) -> None:
        self.aside("")

    def _show(self, exercise: Exercise, body: str) -> None:
        self._last_bar = self._bar()
        if exercise == self._current:
            self._page = f"{body}\n\n{self._addresses(exercise)}"
        else:
            self._other = "Also graded:\n" + body.partition("\n\n")[0]
        self.aside("")

    def grading(self, exercise: Exercise) -> None:
        self._current, self._other = exercise, ""
        self._page = f"Grading {exercise.id} ...\n\n{self._addresses(exercise)}"
        self.aside("")

    def aside(self, text: str) -> None:
        keys = "  ".join(f"{paint(key, 'bold')} {meaning}" for key, meaning in _KEYS.items())
        parts = [self._last_bar or self._bar(), self._page, self._other, *self._notices, text]
        top = "\n\n".join(filter(None, parts))
        if rows_taken(f"{top}\n\n{keys}\n") > shutil.get_terminal_size().lines:
            # The top has scrolled away, so say the headline again where it can be seen.
            headline = self._page.partition("\n\n")[0]
            keys = f"{headline}\n  (Scroll up for the details.)\n{keys}"
        print(f"{_CLEAR}{top}\n\n{keys}", flush=True)


class Lines(Display):
    def __init__(self, workspace: Workspace, site: str | None) -> None:
        super().__init__(workspace, site)
        self.aside(f"Watching {plain(str(workspace.root / 'exercises'))}. Ctrl-C stops.")

    def _show_notices(self) -> None:
        for notice in self._notices:
            self.aside(notice)

    def _show(self, exercise: Exercise, body: str) -> None:
        self.aside(f"{self._bar()}\n\n{body}\n\n{self._addresses(exercise)}")

    def grading(self, exercise: Exercise) -> None:
        self._current = exercise

    def aside(self, text: str) -> None:
        print(text, end="\n\n", flush=True)
