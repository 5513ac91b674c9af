"""Limits on the peak of an answer, with a diagnosis that shows what was alive."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from stridewise._text.evidence import EvidenceError
from stridewise._text.words import size
from stridewise._torch.process import import_compiler
from stridewise.checks.budgets import printing_little
from stridewise.memory.walk import walk
from stridewise.profiling.profile import device_named, profiling
from stridewise.profiling.report import Profile, kinds_table, lines_table

__all__ = ["assert_fits_in", "peak_of"]

import_compiler()  # an optimizer would, and that takes seconds, which are not the learner's


def peak_of(*given: object, device: str | None = None) -> AbstractContextManager[Profile]:
    """`given` holds the older tensors that count: a model, an optimizer, a batch. No others do."""
    tensors = [it.array for it in walk({"given": given}) if isinstance(it.array, torch.Tensor)]
    optimizers = [it for it in given if isinstance(it, torch.optim.Optimizer)]
    return profiling(device_named(device) if device else None, [*tensors, *optimizers])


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
            lines_table(found.at_peak, "(it existed before your code ran)"),
        )
