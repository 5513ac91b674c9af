"""Which of the made-up values that the script read could change its memory."""

import ast
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType

from stridewise._text.frames import Author, SourceLine, author_of, frames_from
from stridewise.cuda.guesses import Guess
from stridewise.running.inside.flow import Branch, Flow, Role
from stridewise.running.inside.source import LOOPS, Reached, Source
from stridewise.running.report import Cause, Doubt


class MadeUp:
    def __init__(self, reached: Reached) -> None:
        self._reached = reached
        self._sites: set[object] = set()
        self._sizes: dict[SourceLine, int] = {}  # with the peak before the number was read
        self._branches: dict[tuple[Source, Branch], int] = {}

    def note_read(self, frame: FrameType, guess: Guess, peak: int) -> None:
        is_whole = guess is Guess.WHOLE_NUMBER
        callers = (it for it in frames_from(frame) if author_of(it) is not Author.TORCH)
        # What the user's function returns to a library is that library's own business.
        frames = list(takewhile(lambda it: author_of(it) is author_of(frame), callers))
        if (site := (guess, *((it.f_code, it.f_lasti) for it in frames[:3]))) in self._sites:
            return
        self._sites.add(site)
        flow = Flow(frames)
        flow.from_a_read(Role.WHOLE if is_whole else Role.FRACTION)
        read = SourceLine.at(frame.f_code.co_filename, frame.f_lineno)
        # The sizes that a router decides have a doubt of their own, with a bound.
        for line in (read, *flow.sizes) if flow.sizes and guess is not Guess.SPREAD else ():
            self._sizes.setdefault(line, peak)
        for branch in flow.branches:
            self._branches.setdefault(branch, peak)

    def doubts(self, has_few_steps: bool) -> Iterator[tuple[Doubt, int]]:
        """Each with the peak up to the moment when it began."""
        for line, peak in self._sizes.items():
            yield Doubt(Cause.MADE_UP_SIZE, line, may_be_less=True), peak
        for (source, node), peak in self._branches.items():
            if self._matters(source, node, has_few_steps):
                yield Doubt(Cause.MADE_UP_BRANCH, source.line(node), may_be_less=True), peak

    def _matters(self, source: Source, node: Branch, has_few_steps: bool) -> bool:
        sides: list[list[ast.AST]] = [
            [*side] if isinstance(side, list) else [side] for side in (node.body, node.orelse)
        ]
        jumps = {type(inner) for side in sides for it in side for inner in ast.walk(it)}
        if jumps & {ast.Break, ast.Continue, ast.Return, ast.Raise}:
            sides.append(list(source.after(node, until=LOOPS)))
        ends_a_loop = isinstance(node, ast.While) or jumps & {ast.Break, ast.Continue, ast.Return}
        return bool(ends_a_loop and has_few_steps) or any(
            self._reached.has_missed(source, side) for side in sides
        )
