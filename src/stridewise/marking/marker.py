"""Grades submissions side by side, each in confined workers of its own."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from threading import Event

from stridewise._text.words import plain
from stridewise.course.catalogue import Course, Exercise
from stridewise.course.strays import advice, notices, strays
from stridewise.course.workspace import Workspace
from stridewise.grading.reading import read_or_refuse
from stridewise.grading.supervisor import GivenUpError, Grader
from stridewise.grading.verdict import Verdict
from stridewise.marking.assignment import Assignment
from stridewise.marking.files import UnusableError
from stridewise.marking.finding import Found, find_answers
from stridewise.marking.marks import Mark, Submission
from stridewise.marking.roster import HandedIn


class Marker:
    def __init__(
        self, course: Course, assignment: Assignment, width: int, private: list[Path]
    ) -> None:
        """`private` are the paths that no student's code may read, wherever they are."""
        self._course, self._points, self._width = course, assignment.points, width
        self._public, self._private = Course(course.root), private
        self._stopping = Event()
        self.answers_graded = 0

    def mark_all(
        self,
        roster: list[HandedIn],
        jobs: int,
        own: Workspace | None,
        meanwhile: Callable[[], None],
    ) -> Generator[Submission, None, None]:
        """In the order in which they finish, so that a slow one holds up no other."""
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(jobs)
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(self._stopping.set)  # so that Ctrl-C need not wait for a time limit
            pending = [pool.submit(self._mark, work, own) for work in roster]
            while pending:
                # Windows does not deliver Ctrl-C during a wait with no time-out.
                done = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED).done
                # `done` is a set. Those that finish together keep the order of the roster.
                yield from (task.result() for task in pending if task in done)
                pending = [task for task in pending if task not in done]
                meanwhile()

    def _mark(self, work: HandedIn, own: Workspace | None) -> Submission:
        if own:
            with Grader(self._course) as grader:
                return self._own(own, grader)
        try:
            found = find_answers(work.path, self._course, self._points, work.student)
        except (UnusableError, OSError) as error:
            reason = plain(str(error))
            marks = [Mark(it, "todo", 0, reason) for it in self._points]
            return Submission(work.name, marks, reason, is_unusable=True)
        marks = []
        # New workers, so that nothing is left of the last student. A pack is loaded only for its
        # own exercises, whose diagnoses are kept back.
        for is_private, exercises in groupby(self._points, lambda it: it.lesson.is_private):
            with Grader(self._course if is_private else self._public, self._private) as grader:
                marks += [self._found(work, it, found, grader) for it in exercises]
        return Submission(work.name, marks, plain(" ".join(found.problems)))

    def _own(self, workspace: Workspace, grader: Grader) -> Submission:
        """Only the right file counts, as in `watch`, and progress is recorded."""
        marks, misplaced = [], strays(workspace)
        for exercise in self._points:
            stray = misplaced.get(exercise.id)
            remark = advice(workspace, exercise, stray) if stray else ""
            source = read_or_refuse(workspace, exercise)
            if isinstance(source, Verdict):
                marks.append(self._unreadable(workspace, exercise, source, remark))
            elif workspace.is_untouched(exercise, source):
                marks.append(_not_started(exercise, remark))
            else:
                marks.append(
                    self._judge(exercise, source, workspace.path(exercise), grader, remark)
                )
                if marks[-1].status != "error":
                    workspace.record(exercise, source, solved=marks[-1].status == "solved")
        return Submission(str(workspace.root), marks, notices=notices(workspace, self._width))

    def _found(self, work: HandedIn, exercise: Exercise, found: Found, grader: Grader) -> Mark:
        remark = plain(found.remarks.get(exercise, ""))
        if (answer := found.answers.get(exercise)) is not None:
            path = Path(work.name).absolute() / answer.file
            return self._judge(exercise, answer.source, path, grader, remark)
        usual = Path(work.name, exercise.relative_path)
        if os.path.lexists(usual) and not usual.is_symlink():
            workspace = Workspace(work.path, self._course)
            if isinstance(refusal := read_or_refuse(workspace, exercise), Verdict):
                return self._unreadable(workspace, exercise, refusal, remark)
        return _not_started(exercise, remark)

    def _unreadable(self, at: Workspace, exercise: Exercise, why: Verdict, remark: str) -> Mark:
        status = "failed" if os.path.lexists(at.path(exercise)) else "todo"
        return Mark(exercise, status, 0, why.diagnosis(exercise, self._width), why, remark=remark)

    def _judge(
        self, exercise: Exercise, source: bytes, path: Path, grader: Grader, remark: str
    ) -> Mark:
        if self._stopping.is_set():
            raise GivenUpError
        verdict = grader.grade(exercise, source, path, give_up=lambda _: self._stopping.is_set())
        self.answers_graded += 1
        points = self._points[exercise] * (1 if verdict.solved else verdict.share)
        message = verdict.report(exercise, path, self._width)
        return Mark(exercise, verdict.status, points, message, verdict, source, remark)


def _not_started(exercise: Exercise, remark: str) -> Mark:
    return Mark(exercise, "todo", 0, f"{exercise.id}: not started.", remark=remark)
