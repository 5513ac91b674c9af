"""Work that depends on how far a loop has got, so that skipped iterations may differ."""

import ast
import re
from functools import cache
from typing import NamedTuple

from stridewise._text.frames import SourceLine
from stridewise.running.inside.flow import Flow, Role
from stridewise.running.inside.source import Reached, Source, name_of

_COUNTING = re.compile(r"(range|enumerate|count)\(")
_CHANGING = re.compile(r"(np\.|numpy\.)?random\.(?!seed)\w+|time\.(time|monotonic|perf_counter)")
_OF_A_TRAINER = ("current_epoch", "global_step", "state.epoch")  # in Lightning, and in transformers


class Schedule(NamedTuple):
    sizes: list[SourceLine]  # that a counter, the time or a random number decides
    sides: list[tuple[Source, ast.AST, list[ast.stmt]]]  # of such tests, that may use the GPU

    def missed(self, reached: Reached) -> list[SourceLine]:
        return [it.line(test) for it, test, side in self.sides if reached.has_missed(it, side)]


NONE = Schedule([], [])


def _schedule(flow: Flow) -> Schedule:
    sides = [
        (source, node, side)
        for source, node in flow.branches
        if isinstance(node, ast.If)
        for side in (node.body, node.orelse)
        if source.may_allocate(side)
    ]
    return Schedule(list(dict.fromkeys(flow.sizes)), list(sides))


@cache
def of_loop(filename: str, lineno: int) -> Schedule:
    if (source := Source.of(filename)) is None:
        return NONE
    flow = Flow()
    loops = (it for it in source.parents if isinstance(it, ast.For | ast.While))
    for loop in (it for it in loops if it.lineno == lineno):
        if isinstance(loop, ast.For) and _COUNTING.search(ast.unparse(loop.iter)):
            flow.assign(source, getattr(loop.target, "elts", [loop.target])[0], Role.CHOSEN)
        called = {name_of(it) for it in ast.walk(loop) if isinstance(it, ast.Call)}
        bodies = [loop, *(it for name, it in source.functions.items() if name in called)]
        for node in (it for body in bodies for it in ast.walk(body)):
            if isinstance(node, ast.AugAssign) and _is_a_count(node):
                flow.assign(source, node.target, Role.CHOSEN)
            elif isinstance(node, ast.Call) and _CHANGING.fullmatch(ast.unparse(node.func)):
                flow.follow(source, node, Role.CHOSEN)
    return _schedule(flow)


def _is_a_count(node: ast.AugAssign) -> bool:
    """As against a sum of tensors."""
    return isinstance(node.value, ast.Constant) or any(
        isinstance(it, ast.Call) and name_of(it) in ("len", "size", "numel")
        for it in ast.walk(node.value)
    )


def of_a_trainer() -> Schedule:
    """What the user's callbacks do with the counts of a library's loop."""
    flow = Flow()
    for source in Source.of_the_user():
        for node in source.parents:
            if isinstance(node, ast.Attribute) and ast.unparse(node).endswith(_OF_A_TRAINER):
                flow.follow(source, node, Role.CHOSEN)
            elif isinstance(node, ast.Name) and node.id.endswith("Finetuning"):  # it unfreezes
                flow.sizes.append(source.line(node))
    return _schedule(flow)
