"""Limits on what an answer allocates. Looking at a tensor is free."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

from stridewise._text.evidence import EvidenceError, Table
from stridewise._text.words import size
from stridewise.checks import looking
from stridewise.course.rules import BrokenRuleError, Rule
from stridewise.profiling.allocations import Allocations, measuring

# Bytes allowed beyond any limit on allocation. Copying a transposed matrix alone takes a scratch
# tile of up to 28 KiB, so measure on inputs of 256 KiB or more.
SLACK = 32 * 1024
_MOST_PRINTED = 2000
_ALIVE = "This memory was alive at the peak, listed by the line that allocated it:"


class _OnlyTheStart(io.TextIOBase):
    """The inputs are large here, and printing one in full would pass the limit on output."""

    def __init__(self) -> None:
        self._stream, self._room = sys.stdout, _MOST_PRINTED

    def write(self, text: str) -> int:
        if self._room > 0:
            self._stream.write(text[: self._room])
        self._room -= len(text)
        return len(text)


def printing_little() -> AbstractContextManager[object]:
    return redirect_stdout(_OnlyTheStart())


@contextmanager
def allocations() -> Iterator[Allocations]:
    with printing_little(), measuring(looking.only_looks) as made:
        yield made


@contextmanager
def assert_allocates_at_most(nbytes: int) -> Iterator[None]:
    with allocations() as made:
        yield
    if made.total_bytes > nbytes:
        spent = f"Your code allocated {made.spell(made.total_bytes)}"
        sentence = f"{spent}, and the limit is {size(nbytes)}. These lines allocated memory"
        lines = made.lines_table()
        if lines == made.peak_table():
            raise _over_budget(made, f"{sentence}, and all of it was alive at the peak:", lines)
        raise _over_budget(made, f"{sentence}:", lines, _ALIVE, made.peak_table())


@contextmanager
def assert_holds_at_most(nbytes: int) -> Iterator[None]:
    """A limit on what is alive at once, for statements that allow small temporaries in a loop."""
    with allocations() as made:
        yield
    if made.peak_bytes > nbytes:
        spent = f"Your code held {made.spell(made.peak_bytes)} at one time"
        sentence = f"{spent}, and the limit is {size(nbytes)}. {_ALIVE}"
        raise _over_budget(made, sentence, made.peak_table())


def _over_budget(made: Allocations, *evidence: str | Table) -> AssertionError:
    if any(line.in_python for line in made.lines):
        return BrokenRuleError(Rule.ALL_MEMORY_COUNTS, *evidence)
    return EvidenceError(*evidence)
