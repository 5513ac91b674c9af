"""`stridewise simulate`: run a user's script on the simulated GPU, and report on it."""

import sys
from dataclasses import replace
from pathlib import Path

from stridewise._text.evidence import as_text, evidence
from stridewise._text.words import count, parse_size, plain
from stridewise.cli import scripts
from stridewise.course.errors import CourseError
from stridewise.course.files import write_atomically
from stridewise.cuda.syncs import Notes
from stridewise.profiling.report import about_growth, headline, in_full
from stridewise.running import launch, text
from stridewise.running.report import Cause, Ending, Report
from stridewise.running.request import Request

RACE = 1
_ABOUT_THE_REST = (Cause.NOT_REACHED, Cause.IDLE_OPTIMIZER, Cause.SIZES_VARY, Cause.COMMAND)
_ABOUT_VALUES = (Cause.MADE_UP_SIZE, Cause.MADE_UP_BRANCH)


def simulate(request: Request, svg: Path | None, memory: str | None, gpu: str | None) -> int:
    try:
        capacity = None if memory is None else parse_size(memory)
    except ValueError as error:
        raise CourseError(f"--memory: {error}") from None
    card = None if gpu is None else scripts.card_option(gpu)
    request, notices = scripts.checked(request)
    if svg is not None and (svg.suffix.lower() != ".svg" or not svg.parent.is_dir()):
        raise CourseError(f"Cannot write {svg}. Give --svg a .svg file in a folder that exists.")
    for notice in notices:
        print(notice, file=sys.stderr, flush=True)

    request = replace(request, memory=capacity, card=card, draws_timeline=svg is not None)
    report = launch.run(request)
    if report.ending is Ending.NOT_STARTED:
        sentence = "The simulator could not start, so the script did not run."
        raise CourseError(f"{sentence} {report.problem}".strip())
    is_about_memory = bool(capacity or card) or not request.has_values
    for section in filter(None, _sections(report, request, is_about_memory)):
        print(f"\n{plain(section)}")
    if svg is not None and report.timeline:
        # On its own, the figure has no page to take its colours from.
        alone = report.timeline.replace("<svg ", '<svg style="color: #111; background: #fff" ', 1)
        write_atomically(svg, alone.encode())
        print(f"The timeline is in {svg.resolve()}")
    return RACE if report.races else scripts.exit_code(report.ending)


def _sections(report: Report, request: Request, is_about_memory: bool) -> list[str]:
    found, peak = report.findings, evidence()
    if found and found.peak_bytes and report.ending is not Ending.OUT_OF_MEMORY:
        briefly = (*evidence(headline(found)), *(about_growth(found) if found.growth else ()))
        peak = in_full(found) if is_about_memory else briefly
    doubts = [it for it in report.doubts if it.cause in (*_ABOUT_THE_REST, *_ABOUT_VALUES)]
    limits = [*text.about_shortages(report), *text.about_doubts(doubts)]
    return [
        repr(Notes(report.notes)) if report.notes else "",
        report.waits,
        report.race_reports,
        as_text([*peak, *evidence(*limits, *text.about_the_confinement(report))]),
        _summary(report, request.steps) if found else report.problem,
    ]


def _summary(report: Report, steps: int | None) -> str:
    if not report.operations:
        return "Nothing ran on the simulated GPU, so nothing was checked."
    scope = {
        Ending.FINISHED: "on this run's path",
        Ending.HAD_ENOUGH: f"in the first {count(steps or 0, 'step')} of each optimizer",
        Ending.INTERRUPTED: "before you stopped the script",
        Ending.CONFINED: "before the script needed something that a dry run may not do",
    }.get(report.ending, "before the script failed")
    found = count(report.races, "race") if report.races else "No races"
    return f"{found} in {count(report.operations, 'simulated operation')}, {scope}."
