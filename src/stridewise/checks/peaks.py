"""Limits on the peak of an answer, with a diagnosis that shows what was alive."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from stridewise._text.evidence import Evidence, EvidenceError, evidence
from stridewise._text.words import size
from stridewise._torch.process import import_compiler
from stridewise.checks.budgets import printing_little
from stridewise.memory.walk import walk
from stridewise.profiling.profile import device_named, profiling, tracking
from stridewise.profiling.report import Profile, kinds_table, lines_table
from stridewise.profiling.tracker import Tracker
from stridewise.trace.ids import SIMULATED

__all__ = ["alive_at_the_peak", "assert_fits_in", "following_the_gpu", "peak_of"]

_OLDER = "(it existed before your code ran)"

import_compiler()  # an optimizer would, and that takes seconds, which are not the learner's


def peak_of(*given: object, device: str | None = None) -> AbstractContextManager[Profile]:
    """`given` holds the older tensors that count: a model, an optimizer, a batch. No others do."""
    tensors = [it.array for it in walk({"given": given}) if isinstance(it.array, torch.Tensor)]
    optimizers = [it for it in given if isinstance(it, torch.optim.Optimizer)]
    return profiling(Tracker(device_named(device) if device else None), [*tensors, *optimizers])


def assert_fits_in(
    nbytes: int, *given: object, device: str | None = None
) -> AbstractContextManager[Profile]:
    """It keeps nothing of `given` alive, so that an answer gains by freeing it."""
    return _within(nbytes, peak_of(*given, device=device))


@contextmanager
def _within(nbytes: int, measuring: AbstractContextManager[Profile]) -> Iterator[Profile]:
    with printing_little(), measuring as result:
        yield result
    found = result.findings
    if found.peak_bytes > nbytes:
        when = f" The peak came in {found.phase}." if found.phase else ""
        raise EvidenceError(
            f"The peak was {size(found.peak_bytes)}, and the budget is {size(nbytes)}.{when} "
            "This is what was alive at the peak:",
            kinds_table(found.at_peak),
            "These lines allocated that memory:",
            lines_table(found.at_peak, _OLDER),
        )


def alive_at_the_peak(result: Profile) -> Evidence:
    """For a check that compares the peak of `peak_of` by itself."""
    sentence = f"The tensors had a peak of {size(result.peak_bytes)}. This is what was alive then:"
    return evidence(sentence, lines_table(result.at_peak, _OLDER))


@contextmanager
def following_the_gpu(*given: torch.Tensor) -> Iterator[Callable[[str], Evidence]]:
    """For a budget at another moment than the peak. Use it inside a simulation.

    It gives a function. That takes a sentence, and adds a table of the GPU tensors that are alive
    now: those of `given`, and the new ones.
    """
    tracker = Tracker(SIMULATED, finds_growth=False)
    with tracking(tracker):
        tracker.add_existing(list(given))
        del given
        yield lambda sentence: evidence(sentence, lines_table(tracker.alive_on(SIMULATED), _OLDER))
