"""Follows a number through the source, to see whether it can choose a size or a branch.

The number stays an ordinary number, because the script saves and logs it. So we read the code that
uses it: through assignments and calls, in all of the user's files, and back into the callers.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from types import FrameType

from stridewise._text.frames import SourceLine
from stridewise.running.inside.names import is_read, later_reads, scope_of
from stridewise.running.inside.source import Function, Source, name_of

Branch = ast.If | ast.While | ast.IfExp


class Role(Enum):
    FRACTION = auto()  # or a truth value. It cannot be a size until it is rounded.
    CHOSEN = auto()  # it may be a size, but only where we can see that it is used as one
    WHOLE = auto()  # any call that we cannot look into may use it as a size
    FILTERED = auto()  # a collection whose length the number decided


_READERS = {"item", "tolist", "numpy", "float", "bool", "max", "min", "sum", "abs", "any", "all"}
_READERS |= {"sorted", "list", "tuple", "array", "asarray", "zip", "enumerate"}
_ROUNDING = {"int", "ceil", "floor", "round"}
_KEEPING = {"append", "extend", "add", "update", "insert", "setdefault"}
_FILTERING = {"where", "nonzero", "flatnonzero", "argwhere", "unique", "filter"}
_REDUCING = {"sum", "mean", "max", "min"}
_TO_TEXT = {"isinstance", "str", "repr", "format", "print", "isnan", "isinf", "isfinite"}
_TO_TENSORS = {"tensor", "as_tensor", "from_numpy", "LongTensor"}  # the length counts, not values
_MAKING = re.compile(r"(new_)?(zeros|ones|empty|full)|rand(n|int|perm)?|a?range|linspace|eye")
_SHAPING = re.compile(  # their first argument is the data, unless they are methods
    r"view|reshape|expand|repeat(_interleave)?|tile|narrow|split|chunk|topk|pad|interpolate"
    r"|unfold|one_hot|resize_?|generate|DataLoader"
)
_LAYERS = re.compile(r"Linear|Embedding|Conv\dd")
_FREEZING = re.compile(r"requires_grad_?|(un)?freeze\w*|add_param_group")
_A_SIZE = re.compile(r"size|len|batch|bs|res|width|height|large|small|long|short", re.IGNORECASE)
_NOT_FINITE = re.compile(r"is_?(nan|inf|finite)")  # we assume that training does not diverge


class Flow:
    """`depth` counts the callers that the number has been returned through."""

    def __init__(self, frames: Sequence[FrameType] = ()) -> None:
        self.sizes: list[SourceLine] = []  # or other choices that change what is allocated
        self.branches: list[tuple[Source, Branch]] = []
        self._frames = frames
        self._followed: set[tuple[ast.AST, Role]] = set()

    def _position(self, depth: int) -> tuple[Source, ast.AST] | None:
        if depth < len(self._frames):
            source = Source.of(self._frames[depth].f_code.co_filename)
            if source and (node := source.node_at(self._frames[depth])):
                return source, node
        return None

    def from_a_read(self, role: Role) -> None:
        """The innermost frame has just read a value of a tensor."""
        if (position := self._position(0)) is None:  # with no source, assume the worst
            frame = self._frames[0]
            if role is Role.WHOLE:
                self.sizes.append(SourceLine.at(frame.f_code.co_filename, frame.f_lineno))
            return
        source, node = position
        if isinstance(node, Branch):
            node = node.test
        elif isinstance(node, ast.Subscript) and _has_a_bound(node.slice):
            self.sizes.append(source.line(node))
        elif isinstance(node, ast.Call):
            name = name_of(node)
            is_sizing = _MAKING.fullmatch(name) or (_SHAPING.fullmatch(name) and name != "generate")
            if is_sizing and role is Role.WHOLE:
                self.sizes.append(source.line(node))
            elif name in _ROUNDING:
                role = Role.WHOLE
            elif name == "float" or not (name in _READERS or source.is_from_a_package(node)):
                role = Role.FRACTION  # a library read it, for its own use
        self.follow(source, node, role)

    def follow(self, source: Source, node: ast.AST, role: Role, depth: int = 0) -> None:
        if (node, role) in self._followed or (user := source.parents.get(node)) is None:
            return
        self._followed.add((node, role))
        match user:
            case ast.Slice():
                if role is not Role.CHOSEN or not _is_a_window(user):
                    self.sizes.append(source.line(user))
            case ast.If() | ast.While() | ast.IfExp() if node is user.test:
                self._branch(source, user, depth)
            case ast.comprehension() if node in user.ifs:
                self.follow(source, source.parents[user], Role.FILTERED, depth)
            case ast.For() | ast.comprehension() if role is Role.FILTERED:
                self.follow(source, source.parents[user], role, depth)
            case ast.Assign(targets=targets) if node is user.value:
                for target in targets:
                    self.assign(source, target, role, depth)
            case ast.AugAssign() | ast.AnnAssign() | ast.For() | ast.comprehension():
                self.assign(source, user.target, role, depth)
            case ast.NamedExpr():
                self.assign(source, user.target, role, depth)
                self.follow(source, user, role, depth)
            case ast.Return() | ast.Yield():
                self._return(source, user, role, depth)
            case ast.Call() if node is not user.func:
                self._call(source, user, node, role, depth)
            case ast.Call() if role is Role.FILTERED and name_of(user) in ("cuda", "to"):
                self.sizes.append(source.line(user))
            case ast.Call() if role is Role.FILTERED and name_of(user) in _REDUCING:
                self.follow(source, user, Role.FRACTION, depth)
            case ast.Subscript() if node is user.slice and role is Role.FRACTION:  # a mask
                self.follow(source, user, Role.FILTERED, depth)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.FormattedValue():
                pass
            case ast.Compare() | ast.BinOp(op=ast.Div()) if role is not Role.FILTERED:
                self.follow(source, user, Role.FRACTION, depth)
            case ast.Attribute(attr="shape" | "size" | "ndim" | "dtype"):
                if role is Role.FILTERED:
                    self.follow(source, user, Role.CHOSEN, depth)
            case ast.expr() | ast.keyword():
                self.follow(source, user, role, depth)

    def _return(self, source: Source, statement: ast.AST, role: Role, depth: int) -> None:
        here, caller = self._position(depth), self._position(depth + 1)
        function = scope_of(source, statement)
        if here and caller and scope_of(*here) is function:
            self.follow(*caller, role, depth + 1)
        elif isinstance(function, Function):
            for other, node in _everywhere(source):
                if isinstance(node, ast.Call) and name_of(node) == function.name:
                    self.follow(other, node, role, len(self._frames))

    def _branch(self, source: Source, node: Branch, depth: int) -> None:
        if _NOT_FINITE.search(ast.unparse(node.test)):
            return
        self.branches.append((source, node))
        if isinstance(node, ast.IfExp):
            if _has_a_number(node.body) or _has_a_number(node.orelse):
                self.follow(source, node, Role.CHOSEN, depth)
            return
        sides = (*node.body, *node.orelse) if isinstance(node, ast.If) else ()
        for inner in (it for side in sides for it in ast.walk(side)):
            if isinstance(inner, ast.Attribute) and _FREEZING.fullmatch(inner.attr):
                self.sizes.append(source.line(inner))
            elif isinstance(inner, ast.Assign | ast.AugAssign | ast.Return):
                if inner.value and _has_a_number(inner.value):
                    self.follow(source, inner.value, Role.CHOSEN, depth)
            elif isinstance(inner, ast.Call) and name_of(inner) == "append" and self._frames:
                self.assign(source, getattr(inner.func, "value", inner), Role.FILTERED, depth)

    def _call(self, source: Source, call: ast.Call, given: ast.AST, role: Role, depth: int) -> None:
        name = name_of(call)
        if name in _TO_TEXT or (name in ("len", *_TO_TENSORS) and role is not Role.FILTERED):
            return
        is_known = source.is_bookkeeping(call) or source.is_from_a_package(call)
        # `torch.save` is not the user's own method `save`.
        is_foreign = source.is_from_a_package(call) or source.package_of(call) == "torch"
        owners = [] if is_foreign else [each for each in _sources(source) if name in each.functions]
        functions = [(owner, owner.functions[name]) for owner in owners]
        for other, function in functions:
            self._pass(other, function, call, given, role)
        if name in _KEEPING and isinstance(call.func, ast.Attribute):
            self.assign(source, call.func.value, role, depth)
        elif functions:
            return  # its `return` brings the number back
        elif _takes_a_size(source, call, given, role):
            self.sizes.append(source.line(call))
        elif name in _FILTERING and len(call.args) == (2 if name == "filter" else 1):
            self.follow(source, call, Role.FILTERED, depth)
        elif name == "len":
            self.follow(source, call, Role.CHOSEN, depth)
        elif name in _ROUNDING and len(call.args) == 1:
            self.follow(source, call, Role.WHOLE if self._frames else Role.CHOSEN, depth)
        elif name == "float" or (name in _REDUCING and role is Role.FILTERED):
            self.follow(source, call, Role.FRACTION, depth)
        elif role in (Role.WHOLE, Role.FILTERED) and not is_known and name not in _TO_TENSORS:
            self.sizes.append(source.line(call))  # we cannot see what it does with the number
        elif is_known or role is not Role.CHOSEN:
            self.follow(source, call, role, depth)

    def _pass(
        self, source: Source, function: Function, call: ast.Call, given: ast.AST, role: Role
    ) -> None:
        names = [it.arg for it in (*function.args.posonlyargs, *function.args.args)]
        is_method = isinstance(source.parents[function], ast.ClassDef)
        by_position: dict[ast.AST, str] = dict(zip(call.args, names[is_method:], strict=False))
        name = given.arg if isinstance(given, ast.keyword) else by_position.get(given)
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and node.id == name:
                self.follow(source, node, role, len(self._frames))

    def assign(self, source: Source, target: ast.AST, role: Role, depth: int = 0) -> None:
        match target:
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self.assign(source, part, role, depth)
            case ast.Subscript(value=whole) | ast.Starred(value=whole):
                self.assign(source, whole, role, depth)
            case ast.Attribute(attr="requires_grad"):
                self.sizes.append(source.line(target))
            case ast.Attribute(attr=name):
                for other, node in _everywhere(source):
                    if isinstance(node, ast.Attribute) and node.attr == name and is_read(node):
                        self.follow(other, node, role, depth)
            case ast.Name():
                for node in later_reads(source, target):
                    self.follow(source, node, role, depth)


def _sources(first: Source) -> list[Source]:
    return list(dict.fromkeys([first, *Source.of_the_user()]))


def _everywhere(first: Source) -> Iterator[tuple[Source, ast.AST]]:
    return ((source, node) for source in _sources(first) for node in source.parents)


def _takes_a_size(source: Source, call: ast.Call, given: ast.AST, role: Role) -> bool:
    name, is_first = name_of(call), given in call.args[:1]
    if _FREEZING.fullmatch(name):
        return True
    if role is Role.FRACTION and name != "interpolate":
        return False
    if name == "range":  # a loop that resumes from a count is no larger for that
        return given is call.args[min(len(call.args), 2) - 1]
    if name.endswith("full") or name == "randint":
        return role is not Role.CHOSEN or isinstance(given, ast.Tuple | ast.List)
    if _SHAPING.fullmatch(name):
        is_function = name in ("generate", "DataLoader") or source.package_of(call) is not None
        return role is Role.FILTERED or not (is_first and is_function)
    return bool(_MAKING.fullmatch(name) or _LAYERS.fullmatch(name))


def _has_a_number(node: ast.AST) -> bool:
    """Whether it is a whole number, arithmetic, or a name such as `max_length`."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return any(
        isinstance(it, ast.BinOp | ast.IfExp)
        or (isinstance(it, ast.Name | ast.Attribute) and _A_SIZE.search(ast.unparse(it)))
        or (isinstance(it, ast.Constant) and isinstance(it.value, int))
        for it in parts
    )


def _names_in(node: ast.AST | None) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name)} if node else set()


def _is_a_window(part: ast.Slice) -> bool:
    """As in `data[i : i + n]`, which has the same length wherever it starts."""
    return bool(_names_in(part.lower) & _names_in(part.upper))


def _has_a_bound(index: ast.AST) -> bool:
    """Whether a slice ends at something other than a plain number."""
    return any(_names_in(it) for it in ast.walk(index) if isinstance(it, ast.Slice))
