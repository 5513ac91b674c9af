"""Many runs of one script, side by side. No request runs twice."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

import psutil

from stridewise.running import launch, scratch
from stridewise.running.report import Ending, Report
from stridewise.running.request import Request
from stridewise.running.verdict import Verdict, judge

_MOST_AT_ONCE = 4  # each run loads the user's data
_SECONDS_BETWEEN_LOOKS = 0.5


class _CancelledError(Exception):
    pass


class Runs:
    def __init__(self, progress: launch.Progress, on_done: Callable[[str, Verdict], None]) -> None:
        """`on_done` gets each run's label, with its verdict."""
        cores = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
        )
        self.at_once = min(cores or 1, _MOST_AT_ONCE)
        self._progress, self._on_done, self._started = progress, on_done, time.monotonic()
        self._pool, self._is_over = ThreadPoolExecutor(self.at_once), threading.Event()
        self._futures: dict[Request, Future[Verdict]] = {}
        self._untold: dict[Future[Verdict], str] = {}
        self.shown: Report | None = None  # only this run's files and output are kept

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._pool.shutdown(cancel_futures=True)
        for future in self._futures.values():
            if not future.cancelled() and not future.exception():
                report = future.result().report
                if report is not self.shown and (kept := report.output or report.files):
                    scratch.remove(Path(kept).parent)

    def start(self, request: Request, label: str) -> None:
        if request not in self._futures:
            future = self._futures[request] = self._pool.submit(self._run, request)
            self._untold[future] = label

    def verdict(self, request: Request) -> Verdict:
        """Waits for a run that has been started."""
        future = self._futures[request]
        while True:
            is_done = wait([future], _SECONDS_BETWEEN_LOOKS).done
            for ended in [other for other in self._untold if other.done()]:
                if ended.result().report.ending is Ending.INTERRUPTED:
                    raise KeyboardInterrupt
                self._on_done(self._untold.pop(ended), ended.result())
            if is_done:
                return future.result()
            trying = "; ".join(label for other, label in self._untold.items() if other.running())
            self._progress(time.monotonic() - self._started, trying)

    def _run(self, request: Request) -> Verdict:
        assert request.card
        return judge(launch.run(request, self._go_on), request.card)

    def _go_on(self, *_: object) -> None:
        if self._is_over.is_set():
            raise _CancelledError
