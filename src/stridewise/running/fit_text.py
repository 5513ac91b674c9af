"""A verdict in words. The first line is the answer."""

import re
from dataclasses import dataclass
from pathlib import Path

from stridewise._text.evidence import Drawing, Table, as_text, continuing, evidence
from stridewise._text.words import count, listing, plain, size
from stridewise.cuda.cards import CONTEXT, GIB, in_gib
from stridewise.cuda.guesses import Assumption
from stridewise.profiling.report import about_growth, about_the_peak
from stridewise.running.advice import Advice
from stridewise.running.advice_text import (
    about_the_advice,
    about_the_next_step,
    about_the_search,
    search_headline,
)
from stridewise.running.report import Cause, Ending, Report
from stridewise.running.search import Search
from stridewise.running.text import (
    Parts,
    about_doubts,
    about_the_confinement,
    cells,
    in_short,
    limited,
)
from stridewise.running.verdict import Answer, Obstacle, Verdict, margin

_LINES_OF_OUTPUT, _LINES_OF_AN_ERROR, _TAIL = 6, 30, 2**16
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_EARLY = {
    Ending.INTERRUPTED: "you stopped the script",
    Ending.NOT_SIMULATED: "the script uses something that is not simulated",
    Ending.CONFINED: "the script needs something that a dry run may not do",
}
_ALWAYS_TOLD = (
    Cause.NOT_REACHED,
    Cause.IDLE_OPTIMIZER,
    Cause.SIZES_VARY,
    Cause.COMPILED,
    Cause.UNEVEN,
)


@dataclass(frozen=True)
class Result:
    """All that one `fit` has found."""

    verdict: Verdict
    notices: list[str]
    search: Search | None = None
    advice: Advice | None = None

    @property
    def headline(self) -> str:
        """With --largest, it is about the number that the report shows."""
        answer = headline(self.verdict)
        if self.search is None:
            return answer
        word, _, rest = answer.partition(": ")
        if found := search_headline(self.search):
            return f"{word}: {continuing(found)} With that number, {rest}"
        return f"{word}: with {self.search.shown}, {rest}"

    def about_the_answer(self) -> Parts:
        yield from self.notices
        yield from about_the_search(self.search) if self.search else ()
        yield from _why(self.verdict)
        yield from _about_the_ending(self.verdict.report)

    def about_changes(self) -> Parts:
        if self.advice and not self.verdict.is_whole:
            yield "No remedy was tried, because the script must first run to its end on the GPU."
        elif self.advice:
            yield from about_the_advice(self.advice, self.verdict)
        yield from about_the_next_step(self.verdict, has_advice=self.advice is not None)

    def about_the_memory(self) -> Parts:
        found = self.verdict.report.findings
        if found and found.peak_bytes:
            yield from _about_the_need(self.verdict)
            yield from about_the_peak(found)
            yield from about_growth(found) if found.growth else ()

    def about_what_ran(self) -> Parts:
        if self.verdict.peak:
            yield from _about_what_ran(self.verdict.report)

    def as_words(self) -> str:
        report = self.verdict.report
        parts = list(self.about_the_answer())
        has_an_error = bool(report.problem) or report.ending is Ending.NOT_STARTED
        if has_an_error and report.ending is not Ending.NOT_SIMULATED:
            parts += _about_the_output(report, _LINES_OF_AN_ERROR)
        parts += [*self.about_changes(), *self.about_the_memory(), *self.about_what_ran()]
        parts += about_the_confinement(report)
        if not has_an_error:
            parts += _about_the_output(report, _LINES_OF_OUTPUT)
        return f"{plain(self.headline)}\n\n{as_text(evidence(*parts))}".rstrip()


def headline(verdict: Verdict) -> str:
    report = verdict.report
    if verdict.answer is Answer.FITS:
        return f"Fits: it needs {_comparison(verdict)}."
    if verdict.answer is Answer.DOES_NOT_FIT:
        if (verdict.needed or 0) <= verdict.card.total:
            return (
                f"Does not fit: a request for {size(report.shortages[-1].nbytes)} failed."
                if report.shortages
                else "Does not fit: the script ran out of memory."
            )
        is_whole = report.ending in (Ending.FINISHED, Ending.HAD_ENOUGH) and not any(
            it.more is None or it.cause is Cause.GROWS for it in report.doubts
        )
        return f"Does not fit: it needs {'' if is_whole else 'at least '}{_comparison(verdict)}."
    if verdict.answer is Answer.FAILED:
        if report.ending is Ending.NOT_STARTED:
            return "Failed: the simulator could not start, so the script did not run."
        return f"Failed: the script ended with an error{_at(report)}."
    match verdict.obstacle:
        case Obstacle.ENDED_EARLY:
            return f"Cannot tell: {_EARLY[report.ending]}{_at(report)}."
        case Obstacle.NOTHING_RAN:
            return "Cannot tell: nothing ran on the GPU."
        case Obstacle.DOUBTS:
            first = verdict.doubts[0]
            return f"Cannot tell: {in_short(first)}, at {first.line.place}."
        case Obstacle.DEPENDS_ON_THE_CARD:
            needed = size(verdict.needed or 0)
            return f"Cannot tell: it needs {needed}, and only some cards of that size have so much."
    return f"Cannot tell: it is too close. It needs {_comparison(verdict)}."


def _at(report: Report) -> str:
    return f", at {report.last_line.place}" if report.last_line else ""


def _comparison(verdict: Verdict) -> str:
    needed, card = verdict.needed or 0, verdict.card
    has = in_gib(card.total)
    ranks = verdict.report.ranks
    each = f" on each of {ranks:,} GPUs" if ranks > 1 else ""
    about = "about " if card.largest_total else ""
    if needed < GIB or needed >= 1024 * GIB:
        return f"{size(needed)}{each}, and {card.name} has {about}{has} GiB"
    digits = 2 if abs(needed - card.total) < GIB / 10 else 1
    return f"{needed / GIB:.{digits}f} GiB{each}, and {card.name} has {about}{has}"


def _why(verdict: Verdict) -> Parts:
    card, report = verdict.card, verdict.report
    if verdict.obstacle is Obstacle.NOTHING_RAN:
        yield (
            'The script put no tensor on "cuda". Check how it chooses its device, and whether it '
            "needs arguments in order to train. Work in another process is not seen."
        )
    elif verdict.obstacle is Obstacle.DEPENDS_ON_THE_CARD:
        yield (
            f"Cards that are sold as {card.sold_as:g} GB really have between {size(card.total)} "
            f"and {size(card.largest_total)}. Name your card with --gpu."
        )
    elif verdict.obstacle is Obstacle.TOO_CLOSE and report.need and report.need.nccl:
        yield (
            "The answer depends on how much NCCL and the CUDA context take. That differs from one "
            "machine to another, so leave more room."
        )
    elif verdict.obstacle is Obstacle.TOO_CLOSE:
        yield (
            f"A real card may need up to {size(margin(verdict.needed or 0))} more, because the "
            "CUDA context differs from one driver to another. Leave at least that much room."
        )
    elif verdict.answer is Answer.DOES_NOT_FIT and report.shortages:
        first = report.shortages[0]
        yield (
            f"A real run would first run out of memory here, at a request for "
            f"{size(first.nbytes)}. The dry run went on, to find the whole need:"
        )
        yield Table([cells(first.line)])
    told = [it for it in report.doubts if it.more is None or it.cause in _ALWAYS_TOLD]
    if verdict.answer is Answer.DOES_NOT_FIT:
        told += [it for it in report.doubts if it.may_be_less or it.cause is Cause.GROWS]
    if verdict.answer is not Answer.FAILED and report.operations:
        yield from about_doubts([*verdict.doubts, *told])


def _about_the_ending(report: Report) -> Parts:
    yield report.problem.partition("\n")[0] if report.ending is Ending.FAILED else report.problem
    if (
        report.ending is Ending.FAILED
        and report.findings
        and (report.has_read_values or report.short_loops or report.withheld)
    ):
        yield (
            "In a dry run, the values of tensors are made up, long loops end early, and an upload "
            "gets an empty answer. So a script can fail here, and still work on a GPU."
        )
    if report.ending is Ending.CONFINED and report.findings and not report.refused:
        yield (
            "A dry run reaches the network only to download over HTTP, through the proxy that "
            "https_proxy names. It can write to a folder of another user or group only if that "
            "folder is among the script's arguments, and some disks take no write at all. Switch "
            "off the step that failed, and run it again."
        )
    if report.ending not in (Ending.FINISHED, Ending.HAD_ENOUGH) and report.operations:
        yield "The figures are only for the part of the script that ran."


def _about_the_need(verdict: Verdict) -> Parts:
    report = verdict.report
    if report.need is None or report.findings is None:
        return
    peak, workspaces = report.findings.peak_bytes, report.need.workspaces
    rows = [
        (peak - workspaces, "tensors, at the peak"),
        (workspaces, "the workspaces of cuBLAS, the library that multiplies matrices"),
        (report.need.room - peak, "fragmentation: free gaps that the allocator cannot give back"),
        (report.need.nccl, "an allowance for the buffers of NCCL, which connects the GPUs"),
        (CONTEXT, "the CUDA context, which CUDA needs for itself"),
    ]
    if report.ranks > 1:
        yield f"Only rank 0 of {report.ranks:,} ran, and the figures are for its GPU."
    yield f"The card must have room for {size(verdict.needed or 0)}:"
    yield Table([[size(nbytes), what] for nbytes, what in rows if nbytes > 0])
    if peak + CONTEXT + report.need.nccl < verdict.card.total < (verdict.needed or 0):
        yield (
            "The tensors alone would fit. If the job does not use "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True yet, set that variable and run this "
            "command again. The setting often removes most of the fragmentation."
        )


def _about_what_ran(report: Report) -> Parts:
    if report.short_loops:
        yield "These loops were ended early, after the iterations that are counted here:"
        yield limited(
            [
                [
                    f"{it.ran:,} of {it.length:,}" if it.length else count(it.ran, "iteration"),
                    *cells(it.line),
                ]
                for it in report.short_loops
            ]
        )
    if assumed := [it.line.place for it in report.short_loops if it.assumes_sizes]:
        yield (
            f"There were too many batches at {listing(assumed)} to look at all of them. The answer "
            "assumes that the later batches are no larger."
        )
    if report.ending is Ending.HAD_ENOUGH and report.last_line and report.findings:
        yield (
            f"The script was stopped at {report.last_line.place}, after "
            f"{count(report.findings.steps, 'step')}. The rest of it was not reached."
        )
    if (report.short_loops or report.ending is Ending.HAD_ENOUGH) and not report.has_evaluated:
        yield "No evaluation was reached. If the script has one, its memory is not counted."
    yield from (str(note) for note in report.notes if isinstance(note, Assumption))
    if report.races:
        yield f"The run also had {count(report.races, 'race')}. `simulate` explains races."


def _about_the_output(report: Report, most: int) -> Parts:
    if not report.output:
        return
    with Path(report.output).open("rb") as file:
        file.seek(max(Path(report.output).stat().st_size - _TAIL, 0))
        text = file.read().decode(errors="replace").replace("\r\n", "\n")
    # A progress bar draws itself again after each carriage return.
    lines = [it.rpartition("\r")[2].rstrip() for it in _ESCAPE.sub("", text).split("\n")]
    lines = list(filter(None, lines))
    made_up = " Its numbers may be made up." if report.has_read_values else ""
    if len(lines) > most:
        yield f"The script's output ended like this.{made_up} All of it is in {report.output}"
    else:
        yield f"This is what the script printed.{made_up}"
    yield Drawing("\n".join(lines[-most:]))
