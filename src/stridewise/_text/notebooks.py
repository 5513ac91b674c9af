"""A Jupyter notebook as one Python text, and the cell that each of its lines came from."""

import ast
import json
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

MAGIC = "__stridewise_magic__"  # the function that is called in place of a magic or a `!` line

_COMMANDS = "pip|conda|mamba|uv|cd|ls|cat|mkdir|rm|cp|mv|env|run|load_ext|matplotlib"
_MAGIC_LINE = re.compile(
    rf"(?P<start>\s*(?:[\w., ]+=\s*(?=[!%]))?)"
    rf"(?P<magic>[!%?].*|(?:{_COMMANDS})\s+[^\s=(,].*|[\w.*]+\?\??\s*)"
)
# These magics only time or quieten the Python code that follows them.
_AROUND_A_LINE = re.compile(r"%(?:time|timeit|prun|memit)\s+(?:-[nrp]\s*\d+\s+|-[a-z]\s+)*(.+)")
_AROUND_A_CELL = re.compile(r"%%(time|timeit|capture|prun|memit|wandb)\b")
_FUTURE = re.compile(r"from __future__ import [\w, ]+")


class NotebookError(ValueError):
    pass


class Notebook(NamedTuple):
    python: list[str]  # the lines of all the cells, as Python can run them
    places: list[tuple[int, int]]  # of each line: its cell, and its number in that cell


def is_a_notebook(filename: str) -> bool:
    return filename.lower().endswith(".ipynb")


def locate(filename: str, lineno: int) -> tuple[str, int]:
    """The file's name with the cell, and the line in that cell."""
    with suppress(NotebookError, IndexError):
        cell, line = read(filename).places[lineno - 1]
        return f"{filename}, cell {cell}", line
    return filename, lineno


@cache
def read(filename: str) -> Notebook:
    """Cells are counted from 1, with the cells of text, as JupyterLab and VS Code count them."""
    notebook, futures = Notebook([""], [(1, 1)]), []
    for number, text in _code_cells(Path(filename)):
        shown = re.split(r"\r\n|\r|\n", text)
        python = _as_python(shown, number)
        # Any cell may have such an import, and a file only at its start.
        futures += [found[0] for line in python if (found := _FUTURE.match(line))]
        notebook.python.extend(_FUTURE.sub("pass", line) for line in python)
        notebook.places.extend((number, line) for line in range(1, len(shown) + 1))
    if not any(map(str.strip, notebook.python)):
        raise NotebookError("It has no code.")
    notebook.python[0] = "; ".join(futures)
    return notebook


def _code_cells(path: Path) -> list[tuple[int, str]]:
    try:
        content: Any = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise NotebookError(f"A notebook is a JSON file, and this one is not: {error}") from None
    try:
        about = content.get("metadata", {})
        language = about.get("kernelspec", {}).get("language") or "python"
        if not language.lower().startswith("python"):
            raise NotebookError(f"Its language is {language}, and only Python can be run.")
        return [
            (number, "".join(cell["source"]))
            for number, cell in enumerate(content["cells"], 1)
            if cell["cell_type"] == "code"
        ]
    except (AttributeError, KeyError, TypeError):
        raise NotebookError(
            "It does not have the cells of a notebook of format 4. Save it again from Jupyter."
        ) from None


def _as_python(shown: list[str], cell: int) -> list[str]:
    """A line is a magic only if Python cannot read it, because `%` can also start a plain line."""
    lines = list(shown)
    first = next((at for at, line in enumerate(lines) if line.strip()), 0)
    if _AROUND_A_CELL.match(lines[first]):
        lines[first] = ""
    elif lines[first].startswith("%%"):
        return [*lines[:first], _call("\n".join(lines[first:])), *[""] * len(lines[first + 1 :])]
    elif margin := re.match(r"[ \t]+(?=[^#\s])", lines[first]):  # IPython removes it too
        lines = [line.removeprefix(margin[0]) for line in lines]
    while error := _error_in(lines):
        at = min(max(error.lineno or 1, 1), len(lines)) - 1
        if not (found := _MAGIC_LINE.fullmatch(lines[at])):
            raise NotebookError(
                f"Cell {cell}, line {at + 1}, is not Python that a script can have: {error.msg}"
            )
        magic, later = found["magic"], at
        while magic.endswith("\\") and later + 1 < len(lines):
            later += 1
            magic, lines[later] = magic[:-1] + lines[later], ""
        timed = _AROUND_A_LINE.fullmatch(magic)
        lines[at] = found["start"] + (timed[1] if timed else _call(magic))
    return lines


def _call(magic: str) -> str:
    return f"{MAGIC}({magic!r})"


def _error_in(lines: list[str]) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(ast.parse("\n".join(lines)), "<cell>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    except ValueError as error:  # a null byte
        return SyntaxError(str(error))
    return None
