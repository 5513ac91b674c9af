"""The code in a notebook, and what each cell needs from the other cells."""

import ast
import json
import re
import symtable
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_EXERCISE = re.compile(r"\s*(?:%load_ext stridewise\s+)?%%exercise[ \t]+(\S+)[^\n]*")
_FILE = re.compile(r"""\s*%%(?:write)?file[ \t]+(-a |--append )?["']?([^\n"']+)[^\n]*""")
_STAR = re.compile(r"from (torch|numpy|math|typing)[\w.]* import \*")
_FOR_IPYTHON = re.compile(r"^([ \t]*)[%!](?![=\s]).*", re.MULTILINE)


class Cell(NamedTuple):
    number: int
    source: str  # with as many lines as the cell shows
    exercise: str = ""  # after %%exercise
    file: str = ""  # after %%writefile


def cells_of(notebook: bytes) -> list[Cell]:
    """Raises ValueError if it is no notebook."""
    try:
        return list(_cells(json.loads(notebook)["cells"]))
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(error) from None


def _cells(cells: list[dict[str, str]]) -> Iterator[Cell]:
    files: dict[str, str] = {}
    for number, cell in enumerate(cells, 1):
        if cell["cell_type"] != "code":
            continue
        source = "".join(cell["source"])
        if magic := _EXERCISE.match(source):
            yield Cell(number, _as_python(source[magic.end() :]), exercise=magic[1])
        elif magic := _FILE.match(source):
            name = magic[2].strip().replace("\\", "/")
            files[name] = (files.get(name, "") if magic[1] else "") + source[magic.end() :]
            yield Cell(number, files[name], file=name)
        else:
            yield Cell(number, _as_python(source))


def _as_python(source: str) -> str:
    """Without lines such as `!pip install`. A line of Python can start with % too."""
    return source if _statements(source) else _FOR_IPYTHON.sub(r"\1pass", source)


def _statements(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def with_what_it_needs(cell: Cell, cells: list[Cell]) -> str:
    """In front of the cell, the statements of other cells that define the names which it uses.

    The others are left out, because they may train a model, or need a package that we lack.
    """
    others = [
        (it.number, part)
        for it in cells
        if not it.file and it is not cell
        for statement in _statements(it.source)
        for part in _single_imports(statement)
    ]
    own = _statements(cell.source)
    known = {name for it in own for name in _defined_by(it)}
    wanted, chosen = {name for it in own for name in _used_by(it)}, set[int]()
    while missing := wanted - known:
        known |= missing
        for name in missing:
            places = [at for at, (_, it) in enumerate(others) if name in _defined_by(it)]
            earlier = [at for at in places if others[at][0] < cell.number]
            for at in _making(name, [(at, others[at][1]) for at in earlier or places]):
                chosen.add(at)
                wanted |= _used_by(others[at][1])
    chosen |= {at for at, (_, it) in enumerate(others) if _STAR.fullmatch(ast.unparse(it))}
    needed = [others[at][1] for at in sorted(chosen)]
    return "\n".join([*map(ast.unparse, needed), cell.source])


def _single_imports(statement: ast.stmt) -> list[ast.stmt]:
    """So that `import torch, wandb` does not need wandb."""
    is_many = isinstance(statement, ast.Import)
    return [ast.Import([it]) for it in getattr(statement, "names", ())] if is_many else [statement]


def _making(name: str, statements: list[tuple[int, ast.stmt]]) -> Iterator[int]:
    """The last statement that defines the name, and those before it that it builds on."""
    for position, statement in reversed(statements):
        yield position
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) or name not in _used_by(statement):
            return


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {it.asname or it.name.partition(".")[0] for it in statement.names}
    if isinstance(statement, ast.Try | ast.If):
        return {name for it in statement.body for name in _defined_by(it)}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = (node for it in targets for node in ast.walk(it) if isinstance(node, ast.Name))
        return {it.id for it in names if isinstance(it.ctx, ast.Store)}
    return set()


def _used_by(statement: ast.stmt) -> set[str]:
    """Its global names, so not the parameters and the variables of a function."""
    try:
        pending = [symtable.symtable(ast.unparse(statement), "", "exec")]
    except (SyntaxError, RecursionError):
        return set()
    used = (
        {statement.target.id}
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name)
        else set()
    )
    while pending:
        table = pending.pop()
        used |= {
            it.get_name() for it in table.get_symbols() if it.is_global() and it.is_referenced()
        }
        pending += table.get_children()
    return used
