"""Catch an overlapping write from an operator's arguments, before the operator runs.

What such a write leaves behind, and whether torch raises for it, differs between versions and
devices. Where its arguments lie in memory does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch

from stridewise._text.frames import SourceLine, own_line
from stridewise._text.words import element
from stridewise._torch.modes import operators_named
from stridewise.checks.results import fail
from stridewise.memory import solver
from stridewise.memory.placement import locate
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in

__all__ = ["assert_no_overlapping_write"]

# These store one value everywhere, so it does not matter how often they reach a cell.
_FILLS = "fill_ zero_"


@dataclass(frozen=True)
class _OverlappingWrite:
    sentence: str
    drawn: dict[str, torch.Tensor]
    overlaps_itself: bool


class _StoppedError(Exception):
    """Ends the answer in place of the write."""


@contextmanager
def assert_no_overlapping_write(*, only_self_overlap: bool = False) -> Iterator[None]:
    """No operator in the block writes to a tensor that overlaps itself, or one of its inputs.

    The block ends at the first such write, which never runs. With `only_self_overlap`, a write
    that overlaps an input ends the block without failing, and is left for the next check.
    """
    watcher = _Watcher()  # type: ignore[no-untyped-call]
    with suppress(_StoppedError), watcher:
        yield
    if (found := watcher.found) and (found.overlaps_itself or not only_self_overlap):
        fail(found.sentence, **found.drawn)


class _Watcher(Watcher):
    found: _OverlappingWrite | None = None  # kept here, in case the answer catches the exception

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if operator.written and (found := _judge(func, operator, args, kwargs)):
            self.found = self.found or found
            raise _StoppedError
        return func(*args, **kwargs)


def _judge(func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> _OverlappingWrite | None:
    if torch.Tag.inplace_view in func.tags:
        return None
    name = operator.name
    elementwise = func in operators_named("copy_") or torch.Tag.pointwise in func.tags
    given = (*enumerate(args), *kwargs.items())
    outputs = tensors_in(operator.written_arguments(args, kwargs))
    inputs = tensors_in([value for key, value in given if key not in operator.written])
    for written in outputs:
        cells = locate(written).elements
        if func not in operators_named(_FILLS) and (pair := solver.self_collision(cells)):
            first, second = (element("written", index) for index in sorted(pair))
            sentence = f"{_culprit(name)} writes one cell twice: {first} is also {second}"
            return _OverlappingWrite(sentence, {"written": written}, overlaps_itself=True)
        for read in inputs:
            if elementwise and _same_elements(written, read):
                continue
            read_cells = locate(read).elements
            if solver.intersects(cells, read_cells):
                here, there = solver.witness(cells, read_cells)
                sentence = (
                    f"{_culprit(name)} writes to memory that it also reads: "
                    f"{element('written', here)} is {element('read', there)}"
                )
                drawn = {"written": written, "read": read}
                return _OverlappingWrite(sentence, drawn, overlaps_itself=False)
    return None


def _same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """As in `x += x`, where each cell is read only by the index that writes it."""
    if (a.data_ptr(), a.dtype, a.shape) != (b.data_ptr(), b.dtype, b.shape):
        return False
    return all(n == 1 or i == j for n, i, j in zip(a.shape, a.stride(), b.stride(), strict=True))


def _culprit(operator_name: str) -> str:
    return f"The {operator_name} at {SourceLine.at(*own_line()).place}"
