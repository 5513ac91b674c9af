"""`stridewise profile`: the peak of a script on the devices that are there, or of a snapshot."""

import sys
from pathlib import Path

from stridewise._text.evidence import as_text, evidence
from stridewise.cli import scripts
from stridewise.course.errors import CourseError
from stridewise.profiling.report import in_full
from stridewise.profiling.result import Findings
from stridewise.running import launch, text
from stridewise.running.report import Cause
from stridewise.running.request import Request
from stridewise.trace.snapshots import SnapshotError


def profile(file: Path, arguments: tuple[str, ...], steps: int | None) -> int:
    if not file.is_file():
        raise CourseError(f"There is no file {file}. Name a Python script or a memory snapshot.")
    if not _is_a_script(file):
        if arguments or steps:
            raise CourseError(
                "A snapshot takes no arguments and no --steps. Those are for a script."
            )
        _report(_read(file))
        return 0
    scripts.require_script(file)
    for notice in scripts.notices_about(arguments, file):
        print(notice, file=sys.stderr, flush=True)
    report = launch.run(Request(str(file), arguments, is_simulated=False, steps=steps))
    if report.findings is None:
        raise CourseError(report.problem or "The profiler could not start.")
    print()
    _report(report.findings)
    if idle := [it for it in report.doubts if it.cause is Cause.IDLE_OPTIMIZER]:
        print(f"\n{as_text(evidence(*text.about_doubts(idle)))}")
    return scripts.exit_code(report.ending)


def _is_a_script(file: Path) -> bool:
    """By the name alone, so that no snapshot is ever run as code."""
    return file.suffix.lower() in (".py", ".ipynb")


def _read(file: Path) -> Findings:
    from stridewise.profiling.snapshot_reading import read_snapshot

    try:
        return read_snapshot(file).findings
    except SnapshotError as error:
        raise CourseError(f"{error} If it is a script, give it a name that ends in .py.") from None


def _report(found: Findings) -> None:
    from stridewise.figures import profile_drawing

    if found.peak_time:
        print(profile_drawing.draw(found), end="\n\n")
    print(as_text(in_full(found)))
