"""Measures each remedy that applies. If none is enough, it looks for a small set of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import NamedTuple

from stridewise.cuda.cards import CONTEXT
from stridewise.profiling.result import Findings
from stridewise.running.remedies import Remedy
from stridewise.running.request import Request
from stridewise.running.runs import Runs
from stridewise.running.verdict import Verdict, judge, margin
from stridewise.trace.usage import Kind, Phase, most_of

Remedies = frozenset[Remedy]

# These cost the most, so each is tried only if its kinds of memory are a notable part of the peak.
_LAST_RESORTS = {
    Remedy.OFFLOAD: (Kind.ACTIVATIONS,),
    Remedy.SMALL_WEIGHTS: (Kind.PARAMETERS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE),
    Remedy.MORE_RANKS: (),
}
_MORE_RANKS = "torchrun --nnodes MACHINES --nproc_per_node GPUS_IN_EACH ...  # in your command"
_NOTABLE_SHARE = 0.2
# The second of each pair already does what the first does.
_REDUNDANT = ({Remedy.FUSED, Remedy.EIGHT_BITS}, {Remedy.AUTOCAST, Remedy.SMALL_WEIGHTS})
_MOST_ROUNDS, _HAS_HELPED = 3, 0.97


class Trial(NamedTuple):
    remedies: tuple[Remedy, ...]  # the cheapest first
    verdict: Verdict

    @property
    def name(self) -> str:
        ranks = f"{Remedy.MORE_RANKS} ({self.verdict.report.ranks})"
        return " + ".join(ranks if each is Remedy.MORE_RANKS else each for each in self.remedies)


@dataclass(frozen=True)
class Advice:
    trials: list[Trial]  # the single remedies first
    lines: dict[Remedy, str]
    best: Trial | None  # the cheapest that is enough, if the script needs a remedy


def start(request: Request, runs: Runs) -> None:
    """Checkpointing nearly always applies, so it can run beside the script as it is."""
    if runs.at_once > 1:
        _Trying(request, runs).start(frozenset({Remedy.CHECKPOINTING}))


def advise(request: Request, base: Verdict, runs: Runs) -> Advice:
    """`base` is the verdict on `request`."""
    if not base.is_whole:
        return Advice([], {}, None)
    trying = _Trying(request, runs, base.report.ranks)
    offered = [remedy for remedy in Remedy if _is_worth_a_run(remedy, base)]
    for remedy in offered:
        trying.start(frozenset({remedy}))
    cheap = trying.measure([frozenset({each}) for each in offered if each not in _LAST_RESORTS])
    if not any(trial.verdict.has_room for trial in [Trial((), base), *cheap]):
        for remedies in _Estimate(base, cheap).promising()[:1]:  # beside the last resorts
            trying.start(remedies)
    singles = trying.measure([frozenset({remedy}) for remedy in offered])
    trials = sorted([*singles, *_with_expandable([Trial((), base)])], key=_cost)
    if Remedy.MORE_RANKS in offered:
        trials += trying.with_still_more_ranks(singles[-1], base)
    cheap = [trial for trial in trials if trial.remedies[0] not in _LAST_RESORTS]
    if not base.has_room and not any(trial.verdict.has_room for trial in cheap):
        whole = [trial for trial in singles if trial.verdict.is_whole]
        trials += [trial for trial in _sets(trying, base, whole) if len(trial.remedies) > 1]
    enough = [trial for trial in trials if trial.verdict.has_room and not base.has_room]
    lines = {**base.report.offers, Remedy.MORE_RANKS: _MORE_RANKS}
    return Advice(trials, lines, min(enough, key=_cost, default=None))


def _is_worth_a_run(remedy: Remedy, base: Verdict) -> bool:
    if remedy is Remedy.MORE_RANKS:
        return base.report.ranks > 1 and base.report.has_a_group
    if remedy not in base.report.offers or remedy is Remedy.EXPANDABLE:
        return False
    if not (kinds := _LAST_RESORTS.get(remedy)):
        return True
    return most_of(kinds, _findings(base).samples) >= _NOTABLE_SHARE * base.peak


def _findings(verdict: Verdict) -> Findings:
    assert verdict.report.findings
    return verdict.report.findings


def _in_order(remedies: Iterable[Remedy]) -> tuple[Remedy, ...]:
    return tuple(sorted(remedies, key=list(Remedy).index))


def _cost_of(remedies: Iterable[Remedy]) -> tuple[int, ...]:
    places = sorted(map(list(Remedy).index, remedies), reverse=True)
    return sum(list(Remedy)[place] in _LAST_RESORTS for place in places), len(places), *places


def _cost(trial: Trial) -> tuple[int, ...]:
    return _cost_of(trial.remedies)


class _Trying(NamedTuple):
    request: Request
    runs: Runs
    ranks: int = 1  # that the script has now

    def start(self, remedies: Remedies, times: int = 2) -> Request:
        changed = replace(self.request, remedies=remedies)
        label = f"with {' + '.join(_in_order(remedies))}"
        if Remedy.MORE_RANKS in remedies:
            changed = replace(changed, ranks=times * self.ranks)
            label += f" ({changed.ranks})"
        self.runs.start(changed, label)
        return changed

    def measure(self, sets: list[Remedies]) -> list[Trial]:
        started = {remedies: self.start(remedies) for remedies in sets}
        return [Trial(_in_order(each), self.runs.verdict(run)) for each, run in started.items()]

    def with_still_more_ranks(self, twice: Trial, base: Verdict) -> list[Trial]:
        """Only if twice the ranks have helped, and were not enough."""
        verdict = twice.verdict
        if verdict.has_room or not verdict.is_whole or verdict.peak > _HAS_HELPED * base.peak:
            return []
        started = [self.start(frozenset(twice.remedies), times) for times in (4, 8)]
        return [Trial(twice.remedies, self.runs.verdict(run)) for run in started]


def _with_expandable(trials: list[Trial]) -> list[Trial]:
    """Each run has also played its requests again with that setting."""
    changed = []
    for remedies, verdict in trials:
        need = verdict.report.need
        if verdict.is_whole and need and need.room_if_expandable:
            report = replace(verdict.report, need=need._replace(room=need.room_if_expandable))
            changed.append(
                Trial(_in_order((*remedies, Remedy.EXPANDABLE)), judge(report, verdict.card))
            )
    return changed


def _sets(trying: _Trying, base: Verdict, singles: list[Trial]) -> list[Trial]:
    """The cheapest set that is enough, or else the set with the lowest need."""
    measured = [*singles, *_with_expandable(singles)]
    estimate = _Estimate(base, singles)
    peaks, room, waiting = estimate.peaks, estimate.room, estimate.promising()
    waiting += sorted(peaks.keys() - waiting, key=lambda each: (peaks[each], _cost_of(each)))
    strongest = min(peaks, key=lambda each: (peaks[each], -len(each)), default=None)
    for round_number in range(_MOST_ROUNDS if strongest else 0):
        enough = [_cost(trial) for trial in measured if trial.verdict.has_room]
        failed = [set(trial.remedies) for trial in measured if not trial.verdict.has_room]
        failed = [each for each in failed if Remedy.EXPANDABLE in each] or failed
        waiting = [
            each
            for each in waiting
            if not any(each <= other for other in failed)
            and (not enough or (_cost_of(each) < min(enough)[:2] and peaks[each] <= room))
        ]
        if round_number and not enough:
            break  # even the strongest set was not enough
        chosen = waiting[: max(trying.runs.at_once, 2)]
        if not round_number and not enough and strongest:
            chosen = [*chosen[: max(trying.runs.at_once - 1, 1)], strongest]
        waiting = [each for each in waiting if each not in chosen]
        for remedies in chosen:
            trying.start(remedies)
        for remedies in chosen:
            trials = trying.measure([remedies])
            measured += (trials := [*trials, *_with_expandable(trials)])
            if any(trial.verdict.has_room for trial in trials):
                break
    whole = [trial for trial in measured if trial.verdict.is_whole]
    if fitting := [trial for trial in whole if trial.verdict.has_room]:
        return [min(fitting, key=_cost)]
    return sorted(whole, key=lambda trial: trial.verdict.needed or 0)[:1]


class _Estimate:
    """It only chooses which sets to run. A remedy scales each kind of memory, in each phase."""

    def __init__(self, base: Verdict, singles: list[Trial]) -> None:
        self._samples, before = _findings(base).samples, _most(_findings(base))
        self._scales: dict[Remedy, dict[tuple[Phase, str], float]] = {}
        for (remedy,), verdict in (trial for trial in singles if trial.verdict.is_whole):
            after = _most(_findings(verdict))
            self._scales[remedy] = {key: after[key] / before[key] for key in after if before[key]}
        sizes = range(2, len(self._scales) + 1)
        sets = (frozenset(each) for size in sizes for each in combinations(self._scales, size))
        self.peaks = {
            each: self._peak(each) for each in sets if not any(pair <= each for pair in _REDUNDANT)
        }
        outside = CONTEXT + (base.report.need.nccl if base.report.need else 0)
        self.room = base.card.total - margin(base.card.total) - outside

    def promising(self) -> list[Remedies]:
        """The sets that look enough, the cheapest first."""
        return sorted((each for each in self.peaks if self.peaks[each] <= self.room), key=_cost_of)

    def _peak(self, remedies: Remedies) -> float:
        scales = [self._scales[remedy] for remedy in remedies]
        return max(
            sum(
                nbytes * prod(scale.get((sample.phase, kind), 1) for scale in scales)
                for kind, nbytes in sample.by_kind.items()
            )
            for sample in self._samples
        )


def _most(found: Findings) -> Counter[tuple[Phase, str]]:
    """A phase that no sample shows is left out."""
    most: Counter[tuple[Phase, str]] = Counter()
    for sample in found.samples:
        for kind in Kind:
            most[sample.phase, kind] = max(most[sample.phase, kind], sample.by_kind[kind])
    return most
