"""`stridewise compare`: what grew or shrank between two reports or snapshots."""

import pickle
from pathlib import Path

from stridewise._text.evidence import as_text, evidence
from stridewise._text.words import plain
from stridewise.cli.outputs import Outputs
from stridewise.course.errors import CourseError
from stridewise.running import comparison, page, stored
from stridewise.trace.snapshots import SnapshotError


def compare(first_file: Path, second_file: Path, outputs: Outputs) -> int:
    outputs.require_writable(first_file, second_file)
    first, second = _read(first_file), _read(second_file)
    headline = comparison.headline(first, second)
    about = list(comparison.about_the_two(first, second))
    tables = list(comparison.in_tables(first, second))
    print(as_text(evidence(headline, *about, *tables)))
    if outputs.html:
        top = max(max(side.findings.peak_bytes, side.capacity or 0) for side in (first, second))
        has_modules = comparison.has_modules(first, second)
        sections = {
            "": page.prose(about),
            "What changed": page.prose(tables),
            "A over time": page.chart(first.findings, first.capacity, top),
            "B over time": page.chart(second.findings, second.capacity, top),
            "The change in each module": page.modules(first.findings, second.findings)
            if has_modules
            else "",
        }
        outputs.write_page(headline, f"compare {first.name} {second.name}", sections)
    return 0


def _read(path: Path) -> stored.Stored:
    """No code from the file is run."""
    name = plain(str(path))
    if not path.is_file():
        raise CourseError(f"There is no file {name}. Name a report or a memory snapshot.")
    with path.open("rb") as file:
        is_a_pickle = file.read(1) == pickle.PROTO
    if not is_a_pickle and path.suffix.lower() not in (".pickle", ".pkl"):
        return stored.read(path)
    from stridewise.profiling.snapshot_reading import read_snapshot

    try:
        return stored.Stored(name, read_snapshot(path).findings, is_a_snapshot=True)
    except SnapshotError as error:
        raise CourseError(str(error)) from None
