"""`stridewise profile`: the peak of a script on the devices that are there, or of a snapshot."""

import sys
from pathlib import Path

from stridewise._text.evidence import as_text, evidence
from stridewise.cli import scripts
from stridewise.cli.outputs import Outputs
from stridewise.course.errors import CourseError
from stridewise.figures import profile_drawing
from stridewise.profiling.report import headline, in_full
from stridewise.profiling.result import Findings
from stridewise.running import launch, page, stored, text
from stridewise.running.report import Cause
from stridewise.running.request import Request
from stridewise.trace.snapshots import SnapshotError

_ENDED_EARLY = "The script did not run to its end, so its real peak may be higher."


def profile(file: Path, arguments: tuple[str, ...], steps: int | None, outputs: Outputs) -> int:
    if not file.is_file():
        raise CourseError(f"There is no file {file}. Name a Python script or a memory snapshot.")
    outputs.require_writable(file)
    if not _is_a_script(file):
        if arguments or steps:
            raise CourseError(
                "A snapshot takes no arguments and no --steps. Those are for a script."
            )
        _report(found := _read(file))
        outputs.write_json(stored.of_a_profile(found, {}, is_whole=True))
        _write_page(found, file, outputs)
        return 0
    scripts.require_script(file)
    for notice in scripts.notices_about(arguments, file):
        print(notice, file=sys.stderr, flush=True)
    report = launch.run(Request(str(file), arguments, is_simulated=False, steps=steps))
    if report.findings is None:
        raise CourseError(report.problem or "The profiler could not start.")
    print()
    _report(report.findings)
    code = scripts.exit_code(report.ending)
    outputs.write_json(stored.of_a_profile(report.findings, report.versions, is_whole=not code))
    _write_page(report.findings, file, outputs, _ENDED_EARLY if code else "")
    if idle := [it for it in report.doubts if it.cause is Cause.IDLE_OPTIMIZER]:
        print(f"\n{as_text(evidence(*text.about_doubts(idle)))}")
    return code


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
    if found.peak_time:
        print(profile_drawing.draw(found), end="\n\n")
    print(as_text(in_full(found)))


def _write_page(found: Findings, file: Path, outputs: Outputs, warning: str = "") -> None:
    if outputs.html:
        sections = {
            "": page.prose([warning]),
            "Memory over time": page.chart(found),
            "What takes the memory": page.prose(in_full(found)[1:]),  # the first is the headline
            "Each module at the peak": page.modules(found),
        }
        outputs.write_page(headline(found), str(file), sections)
