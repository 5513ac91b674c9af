"""Reads the script's source, to say whether code that did not run could have used the GPU."""

import ast
import builtins
import linecache
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

from stridewise._text.frames import SourceLine, is_installed

Function = ast.FunctionDef | ast.AsyncFunctionDef
LOOPS = (ast.For, ast.While)

# The words in the names of calls that report, save or keep count.
_BOOKKEEPING = re.compile(
    r"(^|_)(p?print\w*|log\w*(?<!logits)(?<!softmax)|info|debug|warn\w*|error|report|notify|write\w*"
    r"|save\w*|dump|push|upload|plot\w*|show|close|flush|finish|exit|postfix|description|scalars?"
    r"|state_dict|item|tolist|numpy|cpu|detach|step|zero_grad|update|reset|clip_grad\w*|unscale"
    r"|empty_cache|synchronize|memory_\w+|lr|decode|score|metrics?|compute|barrier|destroy\w*"
    r"|mean|sum|max|min|size|numel|dim)($|_)|(Error|Exception|Exit)$"
)
_WORK = re.compile(
    r"(^|_)(train|training|eval\w*|valid\w*|val|test|generate|samples?|forward)($|_)"
)
_NOT_THE_USERS = {"stridewise", "torch", *sys.stdlib_module_names}
_PLAIN_TYPES = (builtins, str, list, dict, set, Path)
_WORK_WITH_TENSORS = ("torch", "transformers", "diffusers", "timm", "torchvision", "peft", "copy")


def name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


class Source:
    def __init__(self, filename: str, tree: ast.Module) -> None:
        self.filename, self.tree = filename, tree
        self.parents: dict[ast.AST, ast.AST] = {}
        self.functions: dict[str, Function] = {}
        self._packages: dict[str, str] = {}  # by the names that they are imported as
        for node in ast.walk(tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, Function):
                self.functions[node.name] = node
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                    self._packages[alias.asname or alias.name.partition(".")[0]] = package

    @staticmethod
    @cache
    def of(filename: str) -> "Source | None":
        try:
            with warnings.catch_warnings(action="ignore"):
                text = "".join(linecache.getlines(filename))
                return Source(filename, ast.parse(text)) if text else None
        except SyntaxError:
            return None

    @staticmethod
    def of_the_user() -> list["Source"]:
        """The script, and each module that it has imported from a file of the user's own."""
        files = (
            getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] not in _NOT_THE_USERS
        )
        own = (it for it in files if isinstance(it, str) and not is_installed(it))
        return [
            source for it in own if it.endswith((".py", ".ipynb")) and (source := Source.of(it))
        ]

    def line(self, node: ast.AST) -> SourceLine:
        return SourceLine.at(self.filename, getattr(node, "lineno", 0))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node first, and then what encloses it, up to its function."""
        while True:
            yield node
            if isinstance(node, Function | ast.Module):
                return
            node = self.parents[node]

    def node_at(self, frame: FrameType) -> ast.AST | None:
        """The smallest piece of the source that holds the frame's instruction."""
        holding = [it for it in ast.walk(self.tree) if _holds(it, frame.f_code, frame.f_lasti)]
        return holding[-1] if holding else None

    def after(self, node: ast.AST, until: tuple[type, ...] = ()) -> Iterator[ast.stmt]:
        """The statements that follow it in its function, or inside the nearest `until`."""
        for child in self.ancestors(node):
            if isinstance(child, (Function, *until)):
                return
            for field in ("body", "orelse", "finalbody"):
                block = getattr(self.parents.get(child), field, None)
                if isinstance(block, list) and child in block:
                    yield from block[block.index(child) + 1 :]

    def package_of(self, call: ast.Call) -> str | None:
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        return self._packages.get(getattr(root, "id", ""))

    def is_from_a_package(self, call: ast.Call) -> bool:
        """Such as `np.mean` or `plt.plot`, which do not use the GPU."""
        package = self.package_of(call)
        if package is None or package in _WORK_WITH_TENSORS:
            return False
        home = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in sys.stdlib_module_names or is_installed(home)

    def is_bookkeeping(self, call: ast.Call) -> bool:
        name = name_of(call)
        if name in ("train", "eval") and isinstance(call.func, ast.Attribute):
            return "trainer" not in ast.unparse(call.func).lower()  # a module's switch of mode
        if name in ("train", "eval") or _WORK.search(name):
            return False
        return bool(_BOOKKEEPING.search(name) or any(hasattr(kind, name) for kind in _PLAIN_TYPES))

    def may_allocate(self, nodes: Iterable[ast.AST], entered: tuple[str, ...] = ()) -> bool:
        """It goes by the names of the calls, and takes a call that it does not know for work."""
        defined = (it for it in nodes if not isinstance(it, Function | ast.ClassDef))
        for node in (inner for it in defined for inner in ast.walk(it)):
            if isinstance(node, ast.MatMult):
                return True
            if not isinstance(node, ast.Call) or (name := name_of(node)) in entered:
                continue
            if isinstance(node.func, ast.Name) and name in self.functions:
                if self.may_allocate(self.functions[name].body, (*entered, name)):
                    return True
            elif not (self.is_bookkeeping(node) or self.is_from_a_package(node)):
                return True
        return False


@cache
def _position(code: CodeType, offset: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The line and the column at which an instruction starts, and those at which it ends."""
    first, last, left, right = next(islice(code.co_positions(), offset // 2, None))
    return (first or 0, left or 0), (last or 0, right or 0)


def _holds(node: ast.AST, code: CodeType, offset: int) -> bool:
    start, end = _position(code, offset)
    return (
        isinstance(node, ast.expr | ast.stmt)
        and (node.lineno, node.col_offset) <= start
        and end <= (node.end_lineno or 0, node.end_col_offset or 0)
    )


class _Places:
    def __init__(self) -> None:
        self._by_file: defaultdict[str, dict[tuple[int, int], CodeType]] = defaultdict(dict)

    def add(self, frames: Iterable[FrameType]) -> None:
        for frame in frames:  # by id, because the hash of a code object is slow
            self._by_file[frame.f_code.co_filename][id(frame.f_code), frame.f_lasti] = frame.f_code

    def has_any(self, source: Source, nodes: Sequence[ast.AST]) -> bool:
        places = list(self._by_file[source.filename].items())
        return any(_holds(node, code, at) for node in nodes for (_, at), code in places)


class Reached:
    def __init__(self) -> None:
        self.allocating = _Places()  # what was running, at any depth, when the GPU allocated
        self.branches = _Places()  # the starts of those that ran

    def has_missed(self, source: Source, nodes: Sequence[ast.AST]) -> bool:
        has_run = self.allocating.has_any(source, nodes) or self.branches.has_any(source, nodes)
        return not has_run and source.may_allocate(nodes)

    def is_harmless(self, source: Source, nodes: Sequence[ast.AST]) -> bool:
        """Whether it ran, and allocated nothing."""
        return self.branches.has_any(source, nodes) and not self.allocating.has_any(source, nodes)
