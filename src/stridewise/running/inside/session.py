"""One run of a script: it sets the simulator up, and writes the report however the script ends."""

import atexit
import gc
import os
import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from torch.optim import Optimizer

from stridewise._text.frames import (
    Author,
    SourceLine,
    author_of,
    calling_frame,
    frames_from,
    own_line,
)
from stridewise._text.words import count, size
from stridewise._torch.process import import_compiler
from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.patches.distributed import NO_GROUP
from stridewise.cuda.adapter.simulation import NOT_COUNTED, simulating
from stridewise.guard.rules import Attempt, Rules
from stridewise.profiling import threads
from stridewise.profiling.profile import tracking
from stridewise.profiling.tracker import Tracker
from stridewise.running.inside import (
    cells,
    endings,
    launchers,
    libraries,
    remedies,
    script,
    shortening,
)
from stridewise.running.inside.pacing import Pacer
from stridewise.running.inside.witness import Witness
from stridewise.running.remedies import Remedy
from stridewise.running.report import Ending, Report
from stridewise.running.request import PROGRESS, REPORT, Request
from stridewise.trace.ids import SIMULATED

_MOST_ROWS_IN_A_FILE = 600
_exit_at_once = os._exit


class _Stop(BaseException):
    """Not an Exception, which a training loop may catch."""


class Session:
    def __init__(self, request: Request, channel: Path, rules: Rules | None) -> None:
        self._request, self._channel, self._rules = request, channel, rules
        self._report, self._withheld = Report(Ending.FINISHED), Counter[str]()
        self._tracker = Tracker(SIMULATED if request.is_simulated else None)
        self._gpu: Device | None = None
        self._witness: Witness | None = None
        room = request.card.room if request.finds_need and request.card else None
        self._pacer = Pacer(self._tracker, self._operations, self._stop, request.steps, room)
        self._process, self._parent = os.getpid(), os.getppid()
        self._refused_at: SourceLine | None = None
        self._is_stopping = False
        self._offers: Callable[[], dict[Remedy, str]] = dict

    def _operations(self) -> int:
        return len(self._gpu.machine.timeline.operations) if self._gpu else 0

    def run(self) -> None:
        request = self._request
        shortens = request.finds_need and not request.steps
        run = partial(script.run, compiler=shortening.compile_paced if shortens else None)
        try:
            with ExitStack() as stack:
                self._set_up(stack)
                if request.is_a_dry_run:
                    stack.enter_context(launchers.in_this_process(run, request.ranks))
                if shortens:
                    shortening.install(self._pacer)
                threading.Thread(target=self._keep_in_touch, daemon=True).start()
                self._say("starting")
                try:
                    run(request.program, request.arguments, is_module=request.is_module)
                except _Stop:
                    pass
                except BaseException as error:
                    self._note_error(error)
                if request.is_a_dry_run:
                    self._finish_confined()
        except BaseException as error:
            if not (self._channel / PROGRESS).exists():
                raise
            self._note_error(error)  # work that was still queued on the GPU has failed
        self._write_report()

    def _set_up(self, stack: ExitStack) -> None:
        request = self._request
        import_compiler()  # now, so that a profile can switch it off
        if request.is_simulated:
            self._gpu = gpu = stack.enter_context(
                simulating(
                    request.memory,
                    request.card,
                    has_values=request.has_values,
                    ranks=request.ranks or 1,
                )
            )
            self._witness = Witness(gpu, self._pacer, self._channel, finds_need=request.finds_need)
            if not request.finds_need and (request.memory or not request.has_values):
                gpu.note(NOT_COUNTED)
        stack.enter_context(tracking(self._tracker))
        if request.is_a_dry_run:
            libraries.install(self._withheld)
        if request.advises and request.card:
            self._offers = stack.enter_context(remedies.trying(request.remedies, request.card.chip))
        if self._rules:
            self._rules.on_refusal = self._note_refusal
        make_optimizer, thread_hook = Optimizer.__init__, threading.excepthook

        @wraps(make_optimizer)
        def note_optimizer(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            make_optimizer(optimizer, *args, **kwargs)
            self._pacer.optimizers[optimizer] = SourceLine.at(*own_line())

        def note_thread(failure: Any) -> None:
            if isinstance(failure.exc_value, _Stop):
                self._finish_at_once()
            if isinstance(failure.exc_value, SystemExit):
                thread_hook(failure)
            else:
                self._note_error(failure.exc_value)

        Optimizer.__init__ = note_optimizer  # type: ignore[method-assign,assignment]
        threading.excepthook, os._exit = note_thread, self._exit  # type: ignore[assignment]

    def _keep_in_touch(self) -> None:
        while os.getppid() == self._parent:
            time.sleep(1)
            usage = self._tracker.inventory.usages.get(SIMULATED)
            steps = max(self._tracker.steps_of.values(), default=0)
            with suppress(OSError, RuntimeError):
                self._say(
                    f"{count(steps, 'step')}, {count(self._operations(), 'operation')}, "
                    f"a peak of {size(usage.peak_bytes if usage else 0)}"
                )
        _exit_at_once(1)  # nobody is left to end an endless loop

    def _say(self, words: str) -> None:
        (self._channel / PROGRESS).write_text(words, "utf-8")

    # Ways to end

    def _end(self, ending: Ending, line: SourceLine | None, problem: str = "") -> None:
        """The first cause counts. What follows may only be its result."""
        report = self._report
        if report.ending is Ending.FINISHED:
            report.ending, report.last_line, report.problem = ending, line, problem

    def _stop(self, ending: Ending) -> NoReturn:
        self._end(ending, SourceLine.at(*own_line()))
        if self._is_stopping or self._request.is_a_dry_run:  # or else the script cleans up
            self._finish_at_once()
        self._is_stopping = True
        raise _Stop

    def _note_error(self, error: BaseException) -> None:
        ending = endings.ending_of(
            error,
            is_confined=self._request.is_a_dry_run,
            was_refused=self._refused_at is not None and self._refused_at == endings.line_of(error),
        )
        if ending is not Ending.INTERRUPTED:
            _flush()
            if isinstance(error, SystemExit):
                print(endings.last_words(error), file=sys.__stderr__)
            else:
                script.print_error(error)
        self._end(ending, endings.line_of(error), endings.last_words(error))

    def _note_refusal(self, attempt: Attempt) -> None:
        """A library may have a way to carry on. The script's own write must end the run."""
        self._refused_at = SourceLine.at(*own_line())
        if attempt not in self._report.refused:
            self._report.refused.append(attempt)
        is_the_scripts = author_of(calling_frame()) is Author.USER
        is_importing = any(
            it.f_code.co_filename.startswith("<frozen importlib")
            for it in frames_from(sys._getframe())
        )
        if is_the_scripts and not is_importing and os.getpid() == self._process:
            self._report.refused.sort(key=attempt.__eq__)
            self._end(Ending.CONFINED, self._refused_at)
            self._finish_at_once()

    def _exit(self, code: int) -> NoReturn:
        if os.getpid() == self._process:
            if code:
                self._end(Ending.FAILED, None, f"The script exited with {code}.")
            self._finish_at_once()
        _exit_at_once(code)

    def _finish_confined(self) -> NoReturn:
        """What Python does at its exit must happen while the guard and the simulator are on."""
        if os.getpid() == self._process:
            atexit._run_exitfuncs()
            self._write_report()
            vars(sys.modules["__main__"]).clear()  # closes the files that it left open
            gc.collect()
        _flush()
        _exit_at_once(0)

    def _finish_at_once(self) -> NoReturn:
        try:
            self._write_report()
        finally:
            _flush()
            _exit_at_once(0)

    # The report

    def _write_report(self) -> None:
        if os.getpid() != self._process:
            return
        with threads.lock:
            report, pacer = self._report, self._pacer
            report.findings = found = self._tracker.findings()
            report.short_loops, report.doubts = [*pacer.short_loops.values()], [*pacer.doubts()]
            report.has_evaluated, report.withheld = pacer.has_evaluated, dict(self._withheld)
            if self._gpu and (witness := self._witness):
                doubts = list(witness.doubts(found))
                report.doubts += [doubt for doubt, _ in doubts]
                certain = min([found.peak_bytes, *(peak for it, peak in doubts if it.may_be_less)])
                report.need = witness.need(found, certain, advises=self._request.advises)
                report.shortages, report.offers = witness.shortages, self._offers()
                report.has_read_values = witness.has_read_values
                self._add_streams(self._gpu)
            report.doubts += cells.doubts
            report.versions = libraries.versions()
            report.doubts = list(dict.fromkeys(report.doubts))
            (self._channel / REPORT).write_bytes(pickle.dumps(report))

    def _add_streams(self, gpu: Device) -> None:
        report, timeline, syncs = self._report, gpu.machine.timeline, gpu.machine.syncs
        report.ranks, report.has_a_group = gpu.machine.world.size, gpu.machine.world.has_a_group
        if report.ranks > 1 and not report.has_a_group and timeline.operations:
            gpu.note(NO_GROUP)
        report.operations, report.races = len(timeline.operations), len(timeline.races)
        report.race_reports = repr(timeline.races) if timeline.races else ""
        report.waits, report.notes = repr(syncs) if syncs else "", list(gpu.machine.notes)
        if self._request.draws_timeline:
            from stridewise.figures import timeline_drawing

            report.timeline = timeline_drawing.draw(timeline, _MOST_ROWS_IN_A_FILE).svg


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
