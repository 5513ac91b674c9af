"""`stridewise grade`: a learner's whole workspace, or what a class has handed in."""

import json as json_format
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stridewise._text.words import count, plain
from stridewise._text.wrapping import WIDTH, terminal_width
from stridewise.cli.terminal import painted_report
from stridewise.course.catalogue import Course, course_root
from stridewise.course.errors import CourseError
from stridewise.course.workspace import Workspace
from stridewise.marking import gradescope
from stridewise.marking.assignment import Assignment
from stridewise.marking.feedback import Feedback
from stridewise.marking.gradebook import Gradebook
from stridewise.marking.marker import Marker
from stridewise.marking.marks import Mark, Submission, spelled
from stridewise.marking.roster import HandedIn, roster

_MOST_JOBS_BY_DEFAULT = 8  # each worker holds its own torch, about 400 MB


@dataclass(frozen=True)
class Options:
    json: bool
    csv: Path | None
    jobs: int | None
    only: str | None
    assignment: Path | None
    feedback: Path | None
    gradescope: Path | None
    packs: tuple[Path, ...]

    @property
    def writes_files(self) -> bool:
        return any((self.csv, self.feedback, self.gradescope))


def grade(folders: list[Path], options: Options) -> int:
    course = Course(course_root(), options.packs)
    assignment = Assignment.of(course, options.only, options.assignment)
    own = None if folders else Workspace.around(Path.cwd(), course)
    work = [HandedIn(own.root)] if own else roster(folders)
    names = [it.name for it in work]
    _check_destinations(options, names)
    table = Gradebook(options.csv, names, assignment) if options.csv else None
    feedback = Feedback(options.feedback, names, assignment) if options.feedback else None
    jobs = min(options.jobs or min(os.cpu_count() or 1, _MOST_JOBS_BY_DEFAULT), len(names))

    printer, submissions = _Printer(names, assignment, options, own), list[Submission]()
    marker = Marker(course, assignment, printer.width, _private_paths(work, options))
    marking = marker.mark_all(work, jobs, own, lambda: printer.tick(marker.answers_graded))
    with closing(marking), _saying_what_is_kept(options, submissions):
        for submission in marking:
            printer.add(submission)
            if table:
                table.add(submission)
            if options.gradescope:
                gradescope.write(options.gradescope, submission, assignment)
            if feedback:
                feedback.add(submission)
            submissions.append(submission.without_details())
    if table:
        print(f"The grades are in {plain(str(options.csv))}", file=sys.stderr)
    if table and table.backup:
        print(
            f"Some earlier marks changed. The old table is {plain(str(table.backup))}",
            file=sys.stderr,
        )
    if feedback:
        print(f"The feedback starts at {plain(str(feedback.index))}", file=sys.stderr)
    if all(it.is_unusable for it in submissions) or any(it.count("error") for it in submissions):
        return 2
    return int(any(it.count("solved") < len(it.marks) for it in submissions))


def _private_paths(work: list[HandedIn], options: Options) -> list[Path]:
    """With the folders of the submissions, which may hold classmates who are not graded now."""
    named = [options.csv, options.feedback, options.gradescope, options.assignment, *options.packs]
    paths = [Path.cwd(), *filter(None, named)]
    paths += [path for it in work for path in (it.path, it.path.absolute().parent)]
    return list(dict.fromkeys(it.resolve() for it in paths))


@contextmanager
def _saying_what_is_kept(options: Options, done: list[Submission]) -> Iterator[None]:
    kept = "" if not options.writes_files else "What was written for {} is kept."
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nStopped. {kept.format(count(len(done), 'submission'))}", file=sys.stderr)
        raise
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise CourseError(
            f"Grading stopped: {error}. {kept.format(count(len(done), 'submission'))} Fix that, "
            "and then grade the remaining submissions with the same options."
        ) from None


def _check_destinations(options: Options, names: list[str]) -> None:
    if options.gradescope:
        if len(names) > 1:
            raise CourseError(
                f"--gradescope is for one submission, and there are {len(names)}. Name the folder "
                "that holds the student's files, such as /autograder/submission."
            )
        gradescope.check_destination(options.gradescope)
        if options.csv and options.csv.resolve() == options.gradescope.resolve():
            raise CourseError("Give --csv and --gradescope different files.")


class _Printer:
    """Results go to stdout in the order given. Progress goes to stderr as it happens."""

    def __init__(
        self, names: list[str], assignment: Assignment, options: Options, own: Workspace | None
    ) -> None:
        self._assignment, self._options, self._own = assignment, options, own
        self._unprinted, self._texts = list(reversed(names)), dict[str, str]()
        self._total, self._done, self._counter = len(names), 0, ""
        self.width = WIDTH if options.json else terminal_width()

    def tick(self, answers: int) -> None:
        if sys.stderr.isatty() and self._done < self._total:
            self._show_counter(f"Grading: {count(answers, 'answer')} so far.")

    def _show_counter(self, words: str) -> None:
        if words != self._counter:
            print(f"\r{words:{len(self._counter)}}\r", end="", file=sys.stderr, flush=True)
            self._counter = words

    def add(self, submission: Submission) -> None:
        options, self._done = self._options, self._done + 1
        self._show_counter("")
        is_quiet = options.json or options.writes_files
        for notice in submission.notices:
            print(notice, end="\n\n", file=sys.stderr if is_quiet else sys.stdout)
        if options.json:
            lines = [json_format.dumps(self._as_json(submission, it)) for it in submission.marks]
        else:
            lines = [] if options.writes_files else self._as_text(submission)
        self._texts[submission.name] = "".join(f"{it}\n" for it in lines)
        is_held_back = submission.name != self._unprinted[-1]
        while self._unprinted and self._unprinted[-1] in self._texts:
            print(self._texts.pop(self._unprinted.pop()), end="", flush=True)
        has_news = self._total > 1 or bool(submission.problem and self._assignment.is_chosen)
        if options.writes_files or is_held_back or (options.json and has_news):
            print(f"[{self._done}/{self._total}] {self._summary(submission)}", file=sys.stderr)

    def _summary(self, it: Submission) -> str:
        score = f"{it.count('solved')} of {len(it.marks)} solved."
        if self._assignment.has_points:
            score += f" {spelled(it.points)} of {spelled(self._assignment.total)} points."
        return plain(f"{it.name}: {'' if it.is_unusable else f'{score} '}{it.problem}".rstrip())

    def _as_text(self, it: Submission) -> list[str]:
        failures = (mark for mark in it.marks if mark.status in ("failed", "error"))
        reports = [f"{painted_report(mark.message, solved=False)}\n" for mark in failures]
        if self._own and not self._assignment.is_chosen:
            return [*reports, self._own.outlook(self._own.standings(), self.width)]
        if self._total == 1:
            return [*reports, self._summary(it)]
        return [f"{self._summary(it)}\n", *reports] if reports else [self._summary(it)]

    def _as_json(self, submission: Submission, mark: Mark) -> dict[str, object]:
        row: dict[str, object] = {
            "workspace": submission.name,
            "exercise": mark.exercise.id,
            "status": mark.status,
            "message": "\n\n".join(filter(None, [mark.message, mark.remark])),
        }
        if self._assignment.has_points:
            row["points"] = round(mark.points, 2)
            row["max_points"] = self._assignment.points[mark.exercise]
        return row
