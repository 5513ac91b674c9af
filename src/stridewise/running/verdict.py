"""Whether a job fits on a card, and which doubts could change that answer."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from stridewise.cuda.cards import CONTEXT, SMALLEST_CONTEXT, Card
from stridewise.running.report import Doubt, Ending, Report
from stridewise.trace.usage import Kind

FORMAT = 1  # of the JSON
# The context differs from driver to driver, and recorded peaks are up to 0.5% above ours.
_LARGER_CONTEXT, _ERROR = CONTEXT, 0.005


class Answer(StrEnum):
    """In the order of their exit codes."""

    FITS = "fits"
    DOES_NOT_FIT = "does_not_fit"
    FAILED = "failed"
    CANNOT_TELL = "cannot_tell"


class Obstacle(StrEnum):
    """Why there is no answer."""

    ENDED_EARLY = "ended_early"
    NOTHING_RAN = "nothing_ran"
    DOUBTS = "doubts"
    TOO_CLOSE = "too_close"
    DEPENDS_ON_THE_CARD = "depends_on_the_card"


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    card: Card
    report: Report
    obstacle: Obstacle | None = None
    doubts: tuple[Doubt, ...] = ()  # that could change the answer

    @property
    def exit_code(self) -> int:
        return list(Answer).index(self.answer)

    @property
    def needed(self) -> int | None:
        return self.report.need.room + CONTEXT if self.report.need else None

    def as_json(self) -> dict[str, Any]:
        found, by_kind = self.report.findings, Counter[str]()
        rows = found.at_peak if found else []
        for row in rows:
            by_kind[row.kind] += row.nbytes
        return {
            "format": FORMAT,
            "verdict": self.answer.value,
            "peak_bytes": found.peak_bytes if found else None,
            "needed_bytes": self.needed,
            "capacity_bytes": self.card.total,
            "by_kind": {kind.value: by_kind[kind] for kind in Kind},
            "kv_cache_bytes": sum(row.nbytes for row in rows if row.is_kv_cache),
        }


def margin(needed: int) -> int:
    return _LARGER_CONTEXT + int(_ERROR * needed)


def judge(report: Report, card: Card) -> Verdict:
    def cannot_tell(obstacle: Obstacle, *doubts: Doubt) -> Verdict:
        return Verdict(Answer.CANNOT_TELL, card, report, obstacle, doubts)

    needed, largest = (
        report.need.room + CONTEXT if report.need else 0,
        card.largest_total or card.total,
    )
    smaller = [it for it in report.doubts if it.may_be_less]
    certain = report.need.certain + CONTEXT if report.need and smaller else needed
    # Whatever came later, a real run would have run out of memory first.
    if certain - CONTEXT + SMALLEST_CONTEXT > largest:
        return Verdict(Answer.DOES_NOT_FIT, card, report)
    if report.ending is Ending.OUT_OF_MEMORY:
        return Verdict(Answer.DOES_NOT_FIT, card, report)
    if report.ending in (Ending.FAILED, Ending.NOT_STARTED):
        return Verdict(Answer.FAILED, card, report)
    if report.ending not in (Ending.FINISHED, Ending.HAD_ENOUGH):
        return cannot_tell(Obstacle.ENDED_EARLY)
    if not report.operations or not report.findings or not report.findings.peak_bytes:
        return cannot_tell(Obstacle.NOTHING_RAN)
    if needed > largest:
        return cannot_tell(Obstacle.DOUBTS if smaller else Obstacle.TOO_CLOSE, *smaller)
    if needed > card.total:
        return cannot_tell(Obstacle.DEPENDS_ON_THE_CARD)
    spare = card.total - needed - margin(needed)
    unbounded = [it for it in report.doubts if it.more is None]
    bounded = sorted((it for it in report.doubts if it.more), key=lambda it: -(it.more or 0))
    if unbounded or 0 <= spare < sum(it.more or 0 for it in bounded):
        return cannot_tell(Obstacle.DOUBTS, *(unbounded or bounded))
    return cannot_tell(Obstacle.TOO_CLOSE) if spare < 0 else Verdict(Answer.FITS, card, report)
