"""`stridewise simulate`: run a user's script on the simulated GPU, and report on it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stridewise._text.words import count, parse_size, plain
from stridewise.cli import scripts
from stridewise.course.errors import CourseError
from stridewise.course.files import write_atomically
from stridewise.trace.ids import SIMULATED

if TYPE_CHECKING:
    from stridewise.cuda.adapter.simulation import Simulation
    from stridewise.profiling.report import Profile

_MOST_ROWS_IN_A_FILE = 600
RACE = 1


def simulate(
    script: Path,
    arguments: list[str],
    svg: Path | None,
    memory: str | None,
    *,
    values: bool = True,
    steps: int | None = None,
) -> int:
    try:
        capacity = None if memory is None else parse_size(memory)
    except ValueError as error:
        raise CourseError(f"--memory: {error}") from None
    if not script.is_file():
        raise CourseError(f"There is no file {script}. Name the Python script to run.")
    if svg is not None:
        svg = svg.resolve()  # the script may change folder
        if svg.suffix.lower() != ".svg" or not svg.parent.is_dir():
            raise CourseError(
                f"Cannot write {svg}. Give --svg a .svg file in a folder that exists."
            )

    started, ending = scripts.run(script, arguments, steps, _simulation(capacity, values))
    if started is None:
        print("The simulator could not start, so the script did not run.", file=sys.stderr)
        return ending.code
    gpu, profile = started
    for report in (gpu.notes, gpu.syncs, gpu.races):
        if report:
            print(f"\n{plain(repr(report))}")
    if profile.peak_bytes and not ending.ran_out_of_memory:  # its traceback says what was alive
        print(f"\n{_peak(profile, in_full=capacity is not None or not values)}")
    print(f"\n{_summary(len(gpu.races), len(gpu.timeline.operations), ending.words)}")
    if svg is not None:
        _draw(gpu, svg)
    return RACE if gpu.races else ending.code


@contextmanager
def _simulation(capacity: int | None, values: bool) -> Iterator[tuple["Simulation", "Profile"]]:
    from stridewise.cuda.adapter.simulation import NOT_COUNTED, simulate_cuda
    from stridewise.profiling.profile import profiling

    with profiling(SIMULATED, existing=[]) as profile, simulate_cuda(capacity, values) as gpu:
        if capacity is not None and values:
            gpu.notes.append(NOT_COUNTED)
        yield gpu, profile


def _peak(profile: "Profile", *, in_full: bool) -> str:
    from stridewise._text.evidence import as_text, evidence
    from stridewise.profiling.report import about_growth, headline

    if in_full:
        return repr(profile)
    growth = about_growth(profile.findings) if profile.growth else ()
    return as_text([*evidence(headline(profile.findings)), *growth])


def _draw(gpu: "Simulation", svg: Path) -> None:
    from stridewise.figures import timeline_drawing

    figure = timeline_drawing.draw(gpu.timeline, _MOST_ROWS_IN_A_FILE)
    # On its own, the figure has no page to take its colours from.
    alone = figure.svg.replace("<svg ", '<svg style="color: #111; background: #fff" ', 1)
    write_atomically(svg, alone.encode())
    print(f"The timeline is in {svg}")


def _summary(races: int, operations: int, scope: str) -> str:
    if not operations:
        return "Nothing ran on the simulated GPU, so nothing was checked."
    found = count(races, "race") if races else "No races"
    return f"{found} in {count(operations, 'simulated operation')}, {scope}."
