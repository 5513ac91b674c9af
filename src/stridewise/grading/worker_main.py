"""The process that runs learners' code: one JSON request a line in, one reply a line out.

`worker_handle.py` is the other side. A report of a crash goes out among the replies.
"""

import faulthandler
import gc
import json
import os
import pdb
import signal
import sys
from base64 import b64decode
from bdb import BdbQuit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn, TextIO

from stridewise.course.catalogue import Course, Exercise
from stridewise.grading.confining import confine
from stridewise.grading.verdict import Verdict
from stridewise.grading.worker_handle import END_OF_OUTPUT

_really_exit = os._exit
_LARGE_IMPORT = 100  # modules


def main(course_root: str, scratch: str, *packs: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us
    # Keep the pipes to ourselves: a print must not corrupt a reply, nor input() eat a request.
    pipe = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    output = os.dup(2)
    os.chdir(scratch)
    confinement = json.loads(pipe.readline() or "{}").get("confinement")

    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or its log looks like the learner's
    with _importing():
        import torch

        from stridewise._torch.process import import_compiler
        from stridewise.grading.check_files import load_checks

    torch.set_num_threads(1)  # the profiler sees one thread, and the inputs are small
    course = Course(Path(course_root), map(Path, packs))
    if confinement:
        for private in (it for it in course.exercises.values() if it.lesson.is_private):
            private.solution.reference  # noqa: B018  (it is read now, and kept)
            with _importing():
                load_checks(private.checks_path)
        confine(course, [scratch, confinement["temporary"]], confinement["hidden"])
    requests: SimpleQueue[dict[str, Any]] = SimpleQueue()
    _report_crashes(replies)
    Thread(target=_listen, args=(pipe, requests, replies), daemon=True).start()
    last_graded = None
    while True:
        request = requests.get()
        if "exercise" not in request:
            with _importing():
                import_compiler()
            continue
        exercise = course.exercises[request["exercise"]]
        if exercise is not last_graded:  # what others have cached would slow every collection
            gc.collect()
            gc.freeze()
            last_graded = exercise
        # Before the clock starts. `grade` meets any error again.
        with suppress(Exception), _importing():
            load_checks(exercise.checks_path)
        print(json.dumps({"started": True}), file=replies)
        # A watchdog thread in C: it fires even inside a kernel or under a bare `except`.
        faulthandler.dump_traceback_later(request["seconds"], exit=True, file=replies)
        reply = _answer(exercise, request, lambda: print('{"passed": true}', file=replies))
        faulthandler.cancel_dump_traceback_later()
        os.write(output, END_OF_OUTPUT)
        print(json.dumps(reply), file=replies)


@contextmanager
def _importing() -> Iterator[None]:
    """A large import makes no garbage, and its objects would slow every later collection."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) - modules > _LARGE_IMPORT:
            gc.freeze()
        gc.enable()


def _answer(
    exercise: Exercise, request: dict[str, Any], on_pass: Callable[[], None]
) -> dict[str, Any]:
    from stridewise.grading.attempt import grade
    from stridewise.grading.global_state import fingerprint

    breakpoints: list[int] = []

    def note_breakpoint(*_: object, **__: object) -> None:
        if not breakpoints:
            breakpoints.append(sys._getframe(1).f_lineno)
        if request["stop_at_breakpoint"]:
            raise BdbQuit

    pdb.set_trace = note_breakpoint  # where `breakpoint()` leads, unless it is switched off
    before = fingerprint()
    try:
        verdict = grade(
            exercise, b64decode(request["source"]), request["filename"], on_pass=on_pass
        )
    except BdbQuit:
        verdict = Verdict(False, headline="your code stopped at a breakpoint.")
    after = fingerprint()
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    verdict = replace(verdict.noting_changes(changed), breakpoint=next(iter(breakpoints), 0))
    return {"verdict": verdict.as_json(), "tainted": bool(changed)}


def _listen(pipe: TextIO, requests: SimpleQueue[dict[str, Any]], crashes: TextIO) -> None:
    """The pipe closes when the parent has gone, or wants to know where the code is."""
    for line in pipe:
        requests.put(json.loads(line))
    faulthandler.dump_traceback(crashes)
    _really_exit(0)


def _report_crashes(crashes: TextIO) -> None:
    faulthandler.enable(crashes)

    def exit_and_say_where(status: int) -> NoReturn:
        print("Exit", file=crashes, flush=True)
        faulthandler.dump_traceback(crashes, all_threads=False)
        _really_exit(status)

    os._exit = exit_and_say_where


if __name__ == "__main__":
    main(*sys.argv[1:])
