"""Follows a made-up number through the source, to see whether it chose a size or a branch.

The numbers stay ordinary numbers, because the script saves and logs them. So we read the code that
uses them: from the line that read one, through assignments and calls, and back into the callers.
"""

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import takewhile
from types import FrameType

from stridewise._text.frames import Author, SourceLine, author_of, frames_from
from stridewise.running.inside.source import Function, Reached, Source, name_of
from stridewise.running.report import Cause, Doubt


class Role(IntEnum):
    FRACTION = 0  # it cannot be a size until it is rounded
    CHOSEN = 1  # a real number, that a made-up number chose
    WHOLE = 2


_READERS = {"item", "tolist", "numpy", "float", "bool", "max", "min", "sum", "abs", "any", "all"}
_READERS |= {"sorted", "list", "tuple", "array", "asarray", "zip", "enumerate"}
_ROUNDING = {"int", "ceil", "floor", "round"}
_KEEPING = {"append", "extend", "add", "update", "insert", "setdefault"}
_ENDING = {"len", "isinstance", "str", "repr", "format", "print", "tensor", "as_tensor"}
_ENDING |= {"from_numpy", "isnan", "isinf", "isfinite", "LongTensor"}
_SIZING = re.compile(
    r"(new_)?(zeros|ones|empty|full)|rand(n|int|perm)?|a?range|linspace|eye|view|reshape|expand"
    r"|repeat(_interleave)?|tile|narrow|split|chunk|topk|pad|interpolate|unfold|one_hot|resize_"
    r"|generate|DataLoader|Linear|Embedding|Conv\dd"
)
_LOOPS = (ast.For, ast.While)
_NOT_FINITE = re.compile(r"is_?(nan|inf|finite)")  # we assume that training does not diverge


class MadeUp:
    def __init__(self, reached: Reached) -> None:
        self._reached = reached
        self._sites: set[object] = set()
        self._sizes: dict[SourceLine, int] = {}  # with the peak before the number was read
        self._branches: dict[tuple[Source, ast.AST], int] = {}

    def note_read(self, frame: FrameType, is_whole: bool, peak: int) -> None:
        callers = (it for it in frames_from(frame) if author_of(it) is not Author.TORCH)
        # What the user's function returns to a library is that library's own business.
        frames = list(takewhile(lambda it: author_of(it) is author_of(frame), callers))
        if (site := (is_whole, *((it.f_code, it.f_lasti) for it in frames[:3]))) in self._sites:
            return
        self._sites.add(site)
        flow = _Flow(frames)
        flow.start(Role.WHOLE if is_whole else Role.FRACTION)
        read = SourceLine.at(frame.f_code.co_filename, frame.f_lineno)
        for line in (read, *flow.sizes) if flow.sizes else ():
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

    def _matters(self, source: Source, node: ast.AST, has_few_steps: bool) -> bool:
        assert isinstance(node, ast.If | ast.While | ast.IfExp)
        sides: list[list[ast.AST]] = [
            [*side] if isinstance(side, list) else [side] for side in (node.body, node.orelse)
        ]
        jumps = {type(inner) for side in sides for it in side for inner in ast.walk(it)}
        if jumps & {ast.Break, ast.Continue, ast.Return, ast.Raise}:
            sides.append(list(source.after(node, until=_LOOPS)))
        ends_a_loop = isinstance(node, ast.While) or jumps & {ast.Break, ast.Continue, ast.Return}
        return bool(ends_a_loop and has_few_steps) or any(
            self._reached.has_missed(source, side) for side in sides
        )


class _Flow:
    """`depth` counts the callers that the number has been returned through."""

    def __init__(self, frames: list[FrameType]) -> None:
        self.sizes: list[SourceLine] = []
        self.branches: list[tuple[Source, ast.AST]] = []
        self._frames = frames
        self._followed: set[tuple[ast.AST, Role]] = set()

    def _position(self, depth: int) -> tuple[Source, ast.AST] | None:
        if depth < len(self._frames):
            source = Source.of(self._frames[depth].f_code.co_filename)
            if source and (node := source.node_at(self._frames[depth])):
                return source, node
        return None

    def start(self, role: Role) -> None:
        if (position := self._position(0)) is None:  # with no source, assume the worst
            frame = self._frames[0]
            if role is Role.WHOLE:
                self.sizes.append(SourceLine.at(frame.f_code.co_filename, frame.f_lineno))
            return
        source, node = position
        if isinstance(node, ast.If | ast.While | ast.IfExp):
            node = node.test
        elif isinstance(node, ast.Subscript) and _has_a_bound(node.slice):
            self.sizes.append(source.line(node))
        elif isinstance(node, ast.Call):
            if (
                _SIZING.fullmatch(name := name_of(node))
                and name != "generate"
                and role is Role.WHOLE
            ):
                self.sizes.append(source.line(node))
            elif name in _ROUNDING:
                role = Role.WHOLE
            elif name == "float" or not (name in _READERS or source.is_from_a_package(node)):
                role = Role.FRACTION  # a library read it, for its own use
        self._follow(source, node, role, 0)

    def _follow(self, source: Source, node: ast.AST, role: Role, depth: int) -> None:
        if (node, role) in self._followed or (user := source.parents.get(node)) is None:
            return
        self._followed.add((node, role))
        match user:
            case ast.Slice():
                self.sizes.append(source.line(user))
            case ast.If() | ast.While() | ast.IfExp() if node is user.test:
                self._branch(source, user, depth)
            case ast.Assign(targets=targets) if node is user.value:
                for target in targets:
                    self._assign(source, target, role, depth)
            case (
                ast.AugAssign()
                | ast.AnnAssign()
                | ast.NamedExpr()
                | ast.For()
                | ast.comprehension()
            ):
                self._assign(source, user.target, role, depth)
                if isinstance(user, ast.NamedExpr):
                    self._follow(source, user, role, depth)
            case ast.Return() | ast.Yield():
                here, caller = self._position(depth), self._position(depth + 1)
                if here and caller and _scope(*here) is _scope(source, user):
                    self._follow(*caller, role, depth + 1)
            case ast.Call() if node is not user.func:
                self._call(source, user, node, role, depth)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Compare() | ast.BinOp(op=ast.Div()):
                self._follow(source, user, Role.FRACTION, depth)
            case ast.FormattedValue() | ast.Attribute(attr="shape" | "size" | "ndim" | "dtype"):
                pass
            case ast.expr() | ast.keyword():
                self._follow(source, user, role, depth)

    def _branch(self, source: Source, node: ast.If | ast.While | ast.IfExp, depth: int) -> None:
        if _NOT_FINITE.search(ast.unparse(node.test)):
            return
        self.branches.append((source, node))
        if isinstance(node, ast.IfExp):
            self._follow(source, node, Role.CHOSEN, depth)
            return
        for inner in (it for side in (*node.body, *node.orelse) for it in ast.walk(side)):
            is_number = isinstance(getattr(inner, "value", None), ast.Constant | ast.BinOp)
            if (
                isinstance(node, ast.If)
                and is_number
                and isinstance(inner, ast.Assign | ast.AugAssign)
            ):
                self._follow(source, inner.value, Role.CHOSEN, depth)

    def _call(self, source: Source, call: ast.Call, given: ast.AST, role: Role, depth: int) -> None:
        name, is_method = name_of(call), isinstance(call.func, ast.Attribute)
        if name in _ENDING:
            return
        if name in _ROUNDING and len(call.args) == 1:
            role = Role.WHOLE
        elif name == "float":
            role = Role.FRACTION
        elif name in _KEEPING and isinstance(call.func, ast.Attribute):
            self._assign(source, call.func.value, role, depth)
            return
        elif _SIZING.fullmatch(name):
            if role is not Role.FRACTION or name == "interpolate":
                self.sizes.append(source.line(call))
            return
        elif function := source.functions.get(name):
            self._pass(source, function, call, given, role, is_method)
        elif role is Role.WHOLE and not (
            source.is_bookkeeping(call) or source.is_from_a_package(call)
        ):
            self.sizes.append(source.line(call))  # we cannot see what it does with the number
        self._follow(source, call, role, depth)

    def _pass(
        self,
        source: Source,
        function: Function,
        call: ast.Call,
        given: ast.AST,
        role: Role,
        is_method: bool,
    ) -> None:
        names = [it.arg for it in (*function.args.posonlyargs, *function.args.args)][is_method:]
        by_position = dict(zip(call.args, names, strict=False))
        name = given.arg if isinstance(given, ast.keyword) else by_position.get(given)  # type: ignore[call-overload]
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and node.id == name:
                self._follow(source, node, role, len(self._frames))

    def _assign(self, source: Source, target: ast.AST, role: Role, depth: int) -> None:
        match target:
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self._assign(source, part, role, depth)
            case ast.Subscript(value=whole) | ast.Starred(value=whole):
                self._assign(source, whole, role, depth)
            case ast.Attribute(attr=name):
                for node in ast.walk(source.tree):
                    if isinstance(node, ast.Attribute) and node.attr == name and _is_read(node):
                        self._follow(source, node, role, depth)
            case ast.Name():
                for node in _later_reads(source, target):
                    self._follow(source, node, role, depth)


def _is_read(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Load)


def _has_a_bound(index: ast.AST) -> bool:
    """Whether a slice ends at something other than a plain number."""
    slices = (it for it in ast.walk(index) if isinstance(it, ast.Slice))
    bounds = (bound for it in slices for bound in ast.walk(it))
    return any(isinstance(it, ast.Name) for it in bounds)


def _scope(source: Source, node: ast.AST) -> ast.AST:
    return list(source.ancestors(node))[-1]


def _later_reads(source: Source, target: ast.Name) -> Iterator[ast.Name]:
    """The reads that may get this value, and not that of another assignment to the name."""

    def moment(name: ast.Name) -> tuple[int, int]:
        """An assignment takes effect after its right side."""
        statement = next(it for it in source.ancestors(name) if isinstance(it, ast.stmt))
        is_assigned = isinstance(statement, ast.Assign) and not _is_read(name)
        return (statement.end_lineno or 0, 2**31) if is_assigned else (name.lineno, name.col_offset)

    def blocks(node: ast.AST) -> set[ast.AST]:
        return {it for it in source.ancestors(node) if isinstance(it, (*_LOOPS, ast.If, Function))}

    scope = _scope(source, target)
    if any(isinstance(it, ast.Global) and target.id in it.names for it in ast.walk(scope)):
        scope = source.tree
    uses = [it for it in ast.walk(scope) if isinstance(it, ast.Name) and it.id == target.id]
    others = [it for it in uses if not _is_read(it) and it is not target]
    others = [it for it in others if not isinstance(source.parents[it], ast.AugAssign)]
    for read in filter(_is_read, uses):
        certain = [it for it in others if moment(it) < moment(read) and blocks(it) <= blocks(read)]
        if moment(target) < moment(read):
            is_reached = all(moment(it) < moment(target) for it in certain)
        else:  # in a later iteration, a later call, or a comprehension
            shared = {it for it in blocks(target) & blocks(read) if isinstance(it, _LOOPS)}
            is_elsewhere = _scope(source, read) is not _scope(source, target)
            is_reached = (
                is_elsewhere or isinstance(source.parents[target], ast.comprehension)
            ) or any(all(loop not in blocks(it) for it in certain) for loop in shared)
        if is_reached:
            yield read
