"""The earlier code that one block of a page needs, so that a reader can copy it and run it.

In this course, a write through one name often changes what another name shows. So variables that
ever meet in a statement form a group, and a block gets every statement that can change its groups.
"""

import ast
import builtins
import re
import symtable
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from stridewise.site.results import Result
from stridewise.site.script import catching, printing

Variable = tuple[str, int]  # a name, and the position of the statement that gave it its value

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_SETTINGS: Variable = ("", -1)
_SETS_SOMETHING_GLOBAL = re.compile(
    r"(del )?(os\.environ|[\w.]*\.(\w*seed|set_\w+|\w*filter\w*)\()"
)
_MAY_PRINT = re.compile(r"\b(print|show|timeline|display|draw\w*)\b")
_FILE_NAME = re.compile(r"[\w-]+\.[a-z]{2,11}")
_CHANGES = re.compile(r".*[^_]_|next|backward|step|pop\w*|append|send|remove|rand\w*|grad|numpy")


@dataclass
class _Statement:
    source: str
    reads: set[str]
    binds: set[str]
    is_definition: bool
    only_looks: bool
    streams: frozenset[str] = frozenset()  # on which it may print: "stdout", "stderr"
    used: set[Variable] = field(default_factory=set)


def standalone_blocks(results: list[Result]) -> list[str]:
    """For each block, a program that ends with that block."""
    program, blocks = _Program(), []
    for result in results:
        source = result.code.source
        earlier = program.needed_by(_read(source))
        blocks.append(_joined(earlier, printing(result)))
        for statement in _of_a_failure(result) if result.error else _statements(source):
            statement.streams = _streams(statement, result)
            program.add(statement)
    return blocks


def _of_a_failure(result: Result) -> list[_Statement]:
    """Its first definitions stand alone. Otherwise, all that uses `torch` would need the error."""
    statements = list(_statements(result.code.source))
    first = list(takewhile(lambda statement: statement.is_definition, statements[:-1]))
    rest = "\n".join(statement.source for statement in statements[len(first) :])
    return [*first, _read(catching(replace(result, code=replace(result.code, source=rest))))]


def _streams(statement: _Statement, result: Result) -> frozenset[str]:
    """Any call may be the one that printed, because a hook prints in the middle of other code."""
    has_a_call = any(isinstance(node, ast.Call) for node in ast.walk(ast.parse(statement.source)))
    if statement.is_definition or not (has_a_call or result.error):
        return frozenset()
    return frozenset(output.get("name", "stdout") for output in result.outputs)


def _joined(earlier: list[_Statement], block: str) -> str:
    """The earlier code must print nothing, or the reader would not get the page's output."""
    if not earlier:
        return f"{block}\n"
    can_print = any(_MAY_PRINT.search(statement.source) for statement in earlier)
    ignored = set() if can_print else {"stdout"}
    parts = []
    for streams, group in groupby(earlier, lambda statement: sorted(statement.streams - ignored)):
        sources = [statement.source for statement in group]
        if streams:
            silence = ", ".join(f"contextlib.redirect_{name}(io.StringIO())" for name in streams)
            body = textwrap.indent("\n".join(sources), "    ")
            sources = [f"with {silence}:  # the page has shown this output\n{body}"]
        parts += sources
    if any(statement.streams - ignored for statement in earlier):
        parts.insert(0, "import contextlib, io")
    spaced = (f"\n{part}\n" if "\n" in part else part for part in parts)
    before = re.sub(r"\n{3,}", "\n\n", "\n".join(spaced)).strip()
    return f"# From earlier on the page:\n{before}\n\n# This example:\n{block}\n"


def _statements(source: str) -> Iterator[_Statement]:
    lines, done = source.split("\n"), 0
    for node in ast.parse(source).body:
        first = min(it.lineno for it in [node, *getattr(node, "decorator_list", ())])
        if first > done:  # otherwise it shares a line with the statement before it
            done = node.end_lineno or first
            yield _read("\n".join(lines[first - 1 : done]))


def _read(source: str) -> _Statement:
    tree, table = ast.parse(source), symtable.symtable(source, "block", "exec")
    binds = {it.get_name() for it in table.get_symbols() if it.is_assigned() or it.is_imported()}
    reads: set[str] = set()
    known: set[str] = set()
    for node in tree.body:  # a name that an earlier statement of the block has set is not needed
        reads |= _globals_read(node) - known
        if isinstance(node, (ast.Assign, *_DEFINITIONS)):
            symbols = symtable.symtable(ast.unparse(node), "block", "exec").get_symbols()
            known |= {it.get_name() for it in symbols if it.is_assigned() or it.is_imported()}
    constants = (it.value for it in ast.walk(tree) if isinstance(it, ast.Constant))
    strings = [it for it in constants if isinstance(it, str)]
    reads.update(filter(_FILE_NAME.fullmatch, strings))
    if "eval" in reads:
        reads.update(re.findall(r"\w+", " ".join(strings)))
    is_definition = all(isinstance(node, _DEFINITIONS) or _is_constant(node) for node in tree.body)
    return _Statement(source, reads, binds, is_definition, all(map(_only_looks, tree.body)))


def _is_constant(node: ast.stmt) -> bool:
    """Such as `GIB = 2**30`. Nothing can change it, so it joins no group."""
    plain = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.operator, ast.unaryop, ast.Load)
    return (
        isinstance(node, ast.Assign)
        and all(_names([target], ast.Load) == set() for target in node.targets)
        and all(isinstance(part, plain) for part in ast.walk(node.value))
        and not _FILE_NAME.search(ast.unparse(node.value))
    )


def _globals_read(node: ast.stmt) -> set[str]:
    def of(table: symtable.SymbolTable) -> Iterator[str]:
        is_top = table.get_type() == "module"
        for it in table.get_symbols():
            if it.is_referenced() and (is_top or it.is_global()):
                yield it.get_name()
        for child in table.get_children():
            yield from of(child)

    changed = (it.target for it in ast.walk(node) if isinstance(it, ast.AugAssign))
    deleted = (name for it in ast.walk(node) if isinstance(it, ast.Delete) for name in it.targets)
    names = {it.id for it in (*changed, *deleted) if isinstance(it, ast.Name)}
    read = set(of(symtable.symtable(ast.unparse(node), "block", "exec")))
    if isinstance(node, _DEFINITIONS):
        return read
    # A `with` or a `for` usually sets a name before it reads that name.
    return (read | names) - _set_before_use(node)


def _set_before_use(node: ast.stmt) -> set[str]:
    if not isinstance(node, ast.With | ast.For):
        return set()
    heads = [it.optional_vars for it in node.items] if isinstance(node, ast.With) else [node.target]
    sources = [it.context_expr for it in node.items] if isinstance(node, ast.With) else [node.iter]
    read, fresh = _names(sources, ast.Load), _names(heads, ast.Store)
    fresh -= read
    for inner in node.body:
        read |= _names([inner], ast.Load) - _set_before_use(inner)
        if isinstance(inner, ast.Assign):
            fresh |= _names(inner.targets, ast.Store) - read
        fresh |= _set_before_use(inner) - read
        if isinstance(inner, ast.AugAssign):
            read |= _names([inner.target], ast.Store)
    return fresh


def _names(nodes: Sequence[ast.AST | None], context: type) -> set[str]:
    found = (it for node in nodes if node for it in ast.walk(node) if isinstance(it, ast.Name))
    return {it.id for it in found if isinstance(it.ctx, context)}


def _only_looks(node: ast.stmt) -> bool:
    """A print or a figure, unless it contains a call that may change something."""
    if isinstance(node, ast.For):
        return all(map(_only_looks, node.body))
    if not isinstance(node, ast.Expr):
        return False
    if isinstance(node.value, ast.Call) and not re.fullmatch(r"print|sw\.\w+", _callee(node.value)):
        return False
    calls = (_callee(it) for it in ast.walk(node) if isinstance(it, ast.Call))
    return not any(_CHANGES.fullmatch(it.rpartition(".")[2]) or _is_the_pages(it) for it in calls)


def _callee(call: ast.Call) -> str:
    return ast.unparse(call.func)


def _is_the_pages(function: str) -> bool:
    return "." not in function and not hasattr(builtins, function)


class _Program:
    def __init__(self) -> None:
        self._statements: list[_Statement] = []
        self._current: dict[str, Variable] = {}
        self._group: dict[Variable, set[int]] = {}  # the statements that can change a variable

    def add(self, statement: _Statement) -> None:
        position = len(self._statements)
        self._statements.append(statement)
        if statement.only_looks:
            return
        statement.used = self._resolve(statement.reads)
        files = {it for it in statement.reads if "." in it and it not in self._current}
        made = {(name, position) for name in statement.binds | files}
        self._current.update({variable[0]: variable for variable in made})
        if statement.is_definition:
            return
        met = {*made, *filter(self._group.__contains__, statement.used)}
        if _SETS_SOMETHING_GLOBAL.match(statement.source):
            met.add(_SETTINGS)
        group = {position}.union(*(self._group.get(it, ()) for it in met))
        for variable in [*met, *(it for it, old in self._group.items() if old & group)]:
            self._group[variable] = group

    def _resolve(self, names: set[str]) -> set[Variable]:
        """A function reads its globals when it is called, so they are looked up now."""
        found: set[Variable] = set()
        pending = list(names)
        while pending:
            if (variable := self._current.get(pending.pop())) and variable not in found:
                found.add(variable)
                if (maker := self._statements[variable[1]]).is_definition:
                    pending += maker.reads
        return found

    def needed_by(self, block: _Statement) -> list[_Statement]:
        chosen: set[int] = set()
        pending = [*self._resolve(block.reads), _SETTINGS]
        while pending:
            variable = pending.pop()
            positions = self._group.get(variable, {variable[1]} - {-1}) - chosen
            chosen |= positions
            pending += [it for at in positions for it in self._statements[at].used]
        return _without_idle_settings([self._statements[at] for at in sorted(chosen)])


def _without_idle_settings(statements: list[_Statement]) -> list[_Statement]:
    """A variable of the environment that is deleted right after it was set has no effect."""
    kept: list[_Statement] = []
    for statement in statements:
        deleted = statement.source.removeprefix("del ")
        if deleted.startswith("os.environ") and kept and kept[-1].source.startswith(f"{deleted} ="):
            kept.pop()
        else:
            kept.append(statement)
    return kept
