"""What a Jupyter kernel would do around a notebook's code."""

import ast
import linecache
import os
import re
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from stridewise._text import notebooks
from stridewise._text.frames import SourceLine, own_line
from stridewise.cuda.adapter import active
from stridewise.cuda.guesses import Assumption
from stridewise.running.report import Cause, Doubt

_KEEP = "__stridewise_output__"
_VARIABLE = re.compile(r"%?(?:set_)?env\s+(\w+)[=\s]\s*(.*)")
_FOLDER = re.compile(r"%?cd\s+(?:-q\s+)?(.+)")
_RUNS_PYTHON = re.compile(
    r"^%?run\s|^%%python|(^!|[;&|\n])\s*(time\s+|nohup\s+|uv run\s+|\w+=\S*\s+)*"
    r"(\S*python[\d.]*\s+(?!-m\s+(pip|spacy|nltk)|-V|--version)|torchrun|accelerate\s+launch"
    r"|deepspeed|trl\s|(ba)?sh\s|\./)"
)

doubts: list[Doubt] = []  # the commands that were not run, and that may have trained a model


def prepare(path: Path, main: ModuleType) -> ast.Module:
    filename, notebook = str(path), notebooks.read(str(path))
    # Its positions must be those of the code that runs, because the source is analysed.
    linecache.cache[filename] = (0, None, [f"{line}\n" for line in notebook.python], filename)
    tree, outputs = ast.parse("\n".join(notebook.python), filename), list[Any]()
    last_of_each_cell = {notebook.places[node.lineno - 1][0]: node for node in tree.body}
    for node in last_of_each_cell.values():
        # Jupyter keeps a cell's result in `Out`, and with it any memory that the result holds.
        is_silent = notebook.python[(node.end_lineno or 1) - 1].rstrip().endswith(";")
        if isinstance(node, ast.Expr) and not is_silent:
            call = ast.Call(ast.Name(_KEEP, ast.Load()), [node.value], [])
            node.value = ast.copy_location(call, node.value)
    vars(main).update(
        {
            notebooks.MAGIC: _magic,
            _KEEP: outputs.append,
            "display": lambda *_, **__: None,
            "get_ipython": _Shell,
        }
    )
    main.__spec__ = ModuleSpec("__main__", None)  # or a spawned worker would run the file as Python
    os.chdir(path.parent)
    sys.path.insert(0, "")  # so that imports follow `%cd`
    return ast.fix_missing_locations(tree)


def _magic(command: str) -> list[str]:
    """No command is run. Only `%env` and `%cd` apply, as they change what the Python code does."""
    if variable := _VARIABLE.fullmatch(command):
        os.environ[variable[1]] = variable[2].strip()
    elif (folder := _FOLDER.fullmatch(command)) and _folder(folder[1]).is_dir():
        os.chdir(_folder(folder[1]))
    else:
        first_line = command.partition("\n")[0]
        print(f"Not run: {first_line}")
        if gpu := active.in_progress():
            gpu.note(Assumption("The notebook's shell commands and magics were not run."))
        if _RUNS_PYTHON.search(command) and not command.startswith("%%writefile"):
            doubts.append(Doubt(Cause.COMMAND, SourceLine(*own_line(), first_line)))
    return []


def _folder(name: str) -> Path:
    return Path(name.strip(" '\"")).expanduser()


class _Shell:
    """What `get_ipython()` gives. Its commands are not run either."""

    def system(self, command: str) -> list[str]:
        return _magic(f"!{command}")

    def run_line_magic(self, name: str, line: str) -> list[str]:
        return _magic(f"%{name} {line}")

    def run_cell_magic(self, name: str, line: str, cell: str) -> list[str]:
        return _magic(f"%%{name} {line}\n{cell}")

    getoutput = system
