"""Starts the child, waits for it, and reads its report."""

import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import psutil

from stridewise import _boot
from stridewise._text.words import size
from stridewise.running import scratch
from stridewise.running.report import Ending, Report
from stridewise.running.request import PROGRESS, REPORT, REQUEST, Request

Progress = Callable[[float, str], None]  # the seconds so far, and what the child is doing

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_REPORT = 0.5, 15
_LEAST_FREE_DISK = 2**28


def run(request: Request, progress: Progress | None = None) -> Report:
    """With `progress`, what the script prints goes to a file. A dry run is confined."""
    folder = scratch.new_run()
    (channel := folder / "channel").mkdir()
    output = folder / "output.txt"
    with ExitStack() as stack:
        stack.callback(_tidy, folder)
        streams = _streams(stack.enter_context(output.open("ab"))) if progress else {}
        start: Callable[..., Any] = partial(subprocess.Popen, **streams)
        if not request.is_a_dry_run:
            (channel / REQUEST).write_bytes(pickle.dumps(request))
            report = _wait(start(_command(request, channel)), channel, progress)
        else:
            report = _run_confined(request, start, channel, progress)
    report.output = str(output) if output.exists() else ""
    return report


def _streams(log: IO[bytes]) -> dict[str, Any]:
    """A prompt that nobody sees must not wait for an answer."""
    is_keyboard = sys.stdin is None or sys.stdin.isatty()
    return {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL if is_keyboard else None}


def _command(request: Request, channel: Path) -> list[str]:
    options = ["-X", "utf8"] if sys.flags.utf8_mode else []
    options += ["-u", "-B"] if request.is_a_dry_run else ["-u"]
    return [request.python or sys.executable, *options, _boot.__file__, str(channel)]


def _run_confined(
    request: Request, start: Callable[..., Any], channel: Path, progress: Progress | None
) -> Report:
    from stridewise.running.confinement import changes, routes
    from stridewise.running.confinement.gate import Gate

    folder, command = channel.parent, _command(request, channel)
    named = [Path(it.rpartition("=")[2]) for it in (request.program, *request.arguments)]
    with Gate(channel, scratch.home() / "downloads") as gate:
        (channel / REQUEST).write_bytes(pickle.dumps(request))
        diverted = routes.start_diverted(start, command, folder, gate, named)
        if diverted is None:
            scratch.remove(folder / "files")
            (writable := scratch.home() / "output").mkdir(exist_ok=True)
            folders = (str(channel), str(writable))
            request = replace(request, guard=(folders, gate.server_port))
            (channel / REQUEST).write_bytes(pickle.dumps(request))
        try:
            child = diverted or routes.start_guarded(start, command, folders, gate)
            report = _wait(child, channel, progress)
        except BaseException:
            scratch.remove(folder / "files")
            raise
        gate.shutdown()
    report.withheld |= gate.withheld
    if diverted:
        report.changes, report.files = changes.collect(folder), str(folder / "files")
    else:
        report.writable = str(writable)
    return report


def _wait(child: "subprocess.Popen[bytes]", channel: Path, progress: Progress | None) -> Report:
    started, deadline = time.monotonic(), None
    least_free = min(_LEAST_FREE_DISK, shutil.disk_usage(channel).free // 2)
    is_confined = (channel / "authority.pem").exists()
    try:
        while child.poll() is None:
            try:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_BETWEEN_LOOKS)
                if progress and child.poll() is None:
                    progress(time.monotonic() - started, _doing(channel))
            except KeyboardInterrupt:  # the child has had it too, and is writing its report
                deadline = 0.0 if deadline else time.monotonic() + _SECONDS_TO_REPORT
            if deadline is not None and time.monotonic() > deadline:
                return Report(Ending.INTERRUPTED)
            if is_confined and (free := shutil.disk_usage(channel).free) < least_free:
                return Report(
                    Ending.CONFINED,
                    f"The disk of {scratch.home()} has only {size(free)} left. Set TMPDIR to a "
                    "folder on a larger disk.",
                )
    finally:
        child.kill()
        child.wait()
        # By their environment, because a program in the background is no longer a descendant.
        for process in psutil.process_iter() if is_confined else ():
            with suppress(psutil.Error, OSError):
                if process.environ().get("WGETRC", "").startswith(str(channel)):
                    process.kill()
    with suppress(OSError):
        report: Report = pickle.loads((channel / REPORT).read_bytes())
        return report
    return Report(Ending.INTERRUPTED) if deadline else _without_a_report(child.returncode, channel)


def _without_a_report(code: int, channel: Path) -> Report:
    if not (channel / PROGRESS).exists():
        return Report(Ending.NOT_STARTED)
    how = f"was ended by signal {-code}" if code < 0 else f"ended with the exit code {code}"
    why = " The system does that when the computer runs out of RAM." if code == -9 else ""
    return Report(Ending.FAILED, f"Python {how}, before it could write a report.{why}")


def _doing(channel: Path) -> str:
    with suppress(OSError):
        return (channel / PROGRESS).read_text("utf-8", errors="replace")
    return "loading torch"


def _tidy(folder: Path) -> None:
    """Only the script's files and its output are kept."""
    for name in ("channel", "root", "work", "rebuilt.json"):
        scratch.remove(folder / name)
    with suppress(OSError):
        if not (folder / "output.txt").stat().st_size:
            (folder / "output.txt").unlink()
    for empty in (folder / "files", folder):
        with suppress(OSError):
            empty.rmdir()
