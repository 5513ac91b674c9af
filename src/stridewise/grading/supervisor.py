"""Grades in a warm worker process, and replaces the worker when an answer breaks it.

This side never imports torch.
"""

import re
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from stridewise.course.catalogue import Course, Exercise
from stridewise.course.limits import FILE_SIZE, MEMORY, OUTPUT, TIME, Limit
from stridewise.grading.post_mortem import post_mortem
from stridewise.grading.verdict import Verdict, graders_fault

if TYPE_CHECKING:
    from stridewise.grading.worker_handle import WorkerProcess

_MOST_OUTPUT_SHOWN = 2000
_TICK = 0.02  # seconds between looks at a busy worker
_PAUSE = 1  # seconds with no look, which mean that we were suspended, as by Ctrl-Z
_CRASH_OUTSIDE_PYTHON = re.compile(
    r"Fatal Python error(?!.*Current thread[^\n]*\n +File)", re.DOTALL
)
_MOST_TRIES = 5
_GRACE = 5  # seconds that the worker's own watchdog gets before ours

# Called now and then with how long the learner's code has run. True gives the grading up.
GiveUp = Callable[[float], bool]


class GivenUpError(Exception):
    """The caller no longer wanted the verdict."""


class _Ending(NamedTuple):
    reply: dict[str, Any]  # empty if the worker died, or passed a limit
    exceeded: Limit | None
    checks_passed: int
    was_suspended: bool = False


class Grader:
    """Starts its worker on first use. Close it, or use it in a `with` block."""

    def __init__(self, course: Course, hidden: list[Path] | None = None) -> None:
        """For someone else's code, give `hidden`: the paths that it must above all not read."""
        self._course, self._hidden = course, hidden
        self._worker: WorkerProcess | None = None
        self._proved: set[str] = set()  # the exercises whose reference has been seen to pass
        self._broken: Verdict | None = None  # why no worker can start
        self._seconds = TIME.value
        self._most_bytes = {limit: limit.nbytes for limit in (MEMORY, OUTPUT, FILE_SIZE)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None

    def start(self) -> "WorkerProcess":
        """Torch begins to load at once, while the caller does something else."""
        from stridewise.grading.worker_handle import WorkerProcess

        if self._worker is None or not self._worker.is_alive:
            self.close()
            self._worker = WorkerProcess(self._course, self._hidden)
        return self._worker

    def warm_up(self) -> None:
        """Also load the parts of torch that only some exercises need."""
        if not self._broken and not (worker := self.start()).is_warm:
            worker.is_warm = True
            worker.send({})

    def grade(
        self,
        exercise: Exercise,
        source: bytes,
        path: Path,
        *,
        stop_at_breakpoint: bool = False,
        give_up: GiveUp = lambda _: False,
    ) -> Verdict:
        if len(source) > self._most_bytes[FILE_SIZE]:
            idea = f"Was something else saved under its name? If not, {FILE_SIZE.how_to_raise}."
            headline = f"the file is larger than {FILE_SIZE}."
            return Verdict(False, headline=headline, idea=idea, is_fatal=True)
        verdict, is_suspect = self._run(exercise, source, path, stop_at_breakpoint, give_up)
        if is_suspect and exercise.id not in self._proved:
            reference = exercise.solution.reference.source.encode()
            second, _ = self._run(exercise, reference, exercise.solution_path, False, give_up)
            if not second.solved:
                problem = second.headline.replace("your code", "it")
                advice = f" On a slow machine, {TIME.how_to_raise}." if TIME.unit in problem else ""
                reason = f"The reference answer fails too: {problem}{advice}"
                return second if second.is_error else graders_fault(reason, of=exercise)
            self._proved.add(exercise.id)
        return verdict

    def _run(
        self,
        exercise: Exercise,
        source: bytes,
        path: Path,
        stops: bool,
        give_up: GiveUp,
        tries: int = _MOST_TRIES,
    ) -> tuple[Verdict, bool]:
        """The verdict, and whether the worker died in a way that a check could have caused."""
        if self._broken:
            return self._broken, False
        worker = self.start()
        try:
            worker.send(
                {
                    "exercise": exercise.id,
                    "source": b64encode(source).decode(),
                    "filename": str(path),
                    "seconds": self._seconds,
                    "stop_at_breakpoint": stops,
                }
            )
            if not self._has_started(worker, give_up):
                said = worker.output.take(10 * _MOST_OUTPUT_SHOWN).strip().rpartition("\n")[2]
                self._broken = graders_fault("The grader could not start:", said)
                return self._broken, False
            ending = self._await_ending(worker, give_up)
        except BaseException:  # its reply would be taken for the next exercise's
            self.close()
            raise
        dump = "" if ending.reply else worker.last_words()
        # The watchdog counts a pause, and a library's own thread is not the answer's.
        if (ending.was_suspended or _CRASH_OUTSIDE_PYTHON.match(dump)) and tries > 1:
            self.close()
            return self._run(exercise, source, path, stops, give_up, tries - 1)
        if ending.reply:
            verdict, is_suspect = Verdict.from_json(ending.reply["verdict"]), False
        else:
            verdict = post_mortem(dump, ending.exceeded, ending.checks_passed, source, path)
            is_suspect = not (
                path.name in dump and (dump.startswith("Exit") or ending.exceeded is OUTPUT)
            )
        verdict = replace(verdict, output=worker.output.take(_MOST_OUTPUT_SHOWN))
        worker.clear_scratch()
        if not ending.reply or ending.reply["tainted"]:
            self.close()
        return verdict, is_suspect

    def _has_started(self, worker: "WorkerProcess", give_up: GiveUp) -> bool:
        while not worker.receive(_TICK):
            if give_up(0):
                raise GivenUpError
            if not worker.is_alive:
                return bool(worker.receive(10 * _TICK))  # it may have started, and died at once
        return True

    def _await_ending(self, worker: "WorkerProcess", give_up: GiveUp) -> _Ending:
        last_look, resident, passed = time.monotonic(), worker.resident_bytes(), 0
        running, was_suspended = 0.0, False
        while True:
            message, gap = worker.receive(_TICK), time.monotonic() - last_look
            last_look, running = last_look + gap, running + min(gap, _PAUSE)
            was_suspended |= gap > _PAUSE
            if "passed" in message:
                passed += 1
                continue
            if worker.written_bytes() > self._most_bytes[OUTPUT]:
                return _Ending({}, OUTPUT, passed)
            if worker.resident_bytes() - resident > self._most_bytes[MEMORY]:
                return _Ending({}, MEMORY, passed)
            if message or not worker.is_alive:
                return _Ending(message, None, passed, was_suspended and not message)
            if running > self._seconds + _GRACE:
                return _Ending({}, TIME, passed)
            if give_up(running):
                raise GivenUpError
