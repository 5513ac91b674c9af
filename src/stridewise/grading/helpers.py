"""More workers, for a run of many exercises.

The caller grades from the first exercise on, so its verdicts appear in order. The helpers grade
from the last exercise back, where the slow exercises are, until they meet the caller.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

from stridewise.course.catalogue import Course, Exercise
from stridewise.grading.supervisor import GivenUpError, GiveUp, Grader
from stridewise.grading.verdict import Verdict

_MOST_HELPERS = 3
_JOBS_PER_WORKER = 25  # fewer are graded before another worker has loaded torch
_BYTES_PER_WORKER = 2**30
_TICK = 0.1  # Windows does not deliver Ctrl-C during a wait with no time-out


class Job(NamedTuple):
    exercise: Exercise
    source: bytes
    path: Path
    stop_at_breakpoint: bool = False

    def run_on(self, grader: Grader, give_up: GiveUp = lambda _: False) -> Verdict:
        exercise, source, path, stops = self
        return grader.grade(exercise, source, path, stop_at_breakpoint=stops, give_up=give_up)


def helpers_for(jobs: int) -> int:
    """As many as the work is worth, and the machine has room for."""
    if jobs < 2 * _JOBS_PER_WORKER:
        return 0
    import psutil  # slow to import, and most runs are short

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    room = int(psutil.virtual_memory().available) // _BYTES_PER_WORKER
    workers = min(jobs // _JOBS_PER_WORKER, cores or 1, room)
    return max(0, min(workers - 1, _MOST_HELPERS))


class Helpers:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._waiting: list[Job] = []
        self._taken: dict[Job, Future[Verdict | None]] = {}
        self._lock, self._closing = Lock(), Event()
        self._threads = ThreadPoolExecutor(_MOST_HELPERS)

    def start(self, jobs: list[Job], helpers: int) -> None:
        self._waiting = list(jobs)
        for _ in range(helpers):
            self._threads.submit(self._help)

    def verdict(self, job: Job) -> Verdict | None:
        """None if the caller must grade it. No helper takes the job after this call."""
        with self._lock:
            if job in self._waiting:
                self._waiting.remove(job)
            taken = self._taken.pop(job, None)
        while taken is not None:
            with suppress(TimeoutError):
                verdict = taken.result(_TICK)
                # A limit may have been passed only because the workers shared the machine.
                return None if verdict is None or verdict.is_fatal else verdict
        return None

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown()

    def _help(self) -> None:
        with Grader(self._course) as grader, suppress(GivenUpError):
            while not self._closing.is_set():
                with self._lock:
                    if not self._waiting:
                        return
                    job = self._waiting.pop()
                    taken = self._taken[job] = Future()
                verdict = None
                try:
                    verdict = job.run_on(grader, lambda _: self._closing.is_set())
                finally:  # after an error, the caller grades the job, and meets the error itself
                    taken.set_result(verdict)
