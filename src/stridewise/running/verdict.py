"""Whether a job fits on a card, and which doubts could change that answer."""

from dataclasses import dataclass
from enum import StrEnum

from stridewise.cuda.cards import CONTEXT, SMALLEST_CONTEXT, Card
from stridewise.running.report import Doubt, Ending, Report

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
        return _needed(self.report) if self.report.need else None

    @property
    def peak(self) -> int:
        return self.report.findings.peak_bytes if self.report.findings else 0

    @property
    def is_whole(self) -> bool:
        """Whether the script used the GPU, and ran as far as we wanted."""
        has_ended = self.report.ending in (Ending.FINISHED, Ending.HAD_ENOUGH)
        return has_ended and bool(self.peak and self.report.operations and self.needed)

    @property
    def has_room(self) -> bool:
        """For all that the run saw. There may still be doubts about what it did not see."""
        return self.is_whole and has_room(self.card, self.needed or 0)

    @property
    def is_too_large(self) -> bool:
        """Whether its size is why it is not sure to fit, as against an error or an unknown."""
        if self.answer is Answer.DOES_NOT_FIT:
            return True
        is_bounded = all(doubt.more is not None for doubt in self.doubts)
        return (
            self.answer is Answer.CANNOT_TELL
            and self.is_whole
            and (is_bounded or not self.has_room)
        )


def _needed(report: Report) -> int:
    return report.need.room + report.need.nccl + CONTEXT if report.need else 0


def has_room(card: Card, needed: int) -> bool:
    return needed + margin(needed) <= card.total


def margin(needed: int) -> int:
    return _LARGER_CONTEXT + int(_ERROR * needed)


def judge(report: Report, card: Card) -> Verdict:
    def cannot_tell(obstacle: Obstacle, *doubts: Doubt) -> Verdict:
        return Verdict(Answer.CANNOT_TELL, card, report, obstacle, doubts)

    needed, largest = _needed(report), card.largest_total or card.total
    smaller = [it for it in report.doubts if it.may_be_less]
    certain = 0 if report.need is None else report.need.certain if smaller else report.need.room
    # Whatever came later, a real run would have run out of memory first. NCCL may need very little.
    if certain + SMALLEST_CONTEXT > largest:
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
