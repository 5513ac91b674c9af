"""Runs a script, a module, a notebook or a package's command, as Python would."""

import ast
import importlib.util
import linecache
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import stridewise
from stridewise._text import notebooks
from stridewise._text.frames import take_as_users
from stridewise.running.inside import cells

Compiler = Callable[[ast.Module, str], CodeType]
_as_python_does: Compiler = partial(compile, mode="exec", dont_inherit=True)

# It is imported, and not run as `__main__`, so that the changes to its module apply.
_IMPORTED = "accelerate.commands.launch"


def run(
    program: str, arguments: Sequence[str], compiler: Compiler | None, *, is_module: bool
) -> None:
    threads, sys.argv = set(threading.enumerate()), [program, *arguments]
    try:
        if is_module and program == _IMPORTED:
            importlib.import_module(program).main()
        elif not is_module and not Path(program).is_file():
            sys.exit(_command(program)())
        else:
            _run_as_main(program, compiler or _as_python_does, is_module=is_module)
    except SystemExit as error:
        if error.code not in (None, 0):
            raise
    _wait_for(set(threading.enumerate()) - threads)


def _command(name: str) -> Any:
    for command in metadata.entry_points(group="console_scripts", name=name):
        return command.load()
    raise FileNotFoundError(f"There is no file {name}, and {sys.executable} has no such command.")


def _run_as_main(program: str, compiler: Compiler, *, is_module: bool) -> None:
    main, path = ModuleType("__main__"), Path(program).absolute()
    sys.path.insert(0, str(Path.cwd() if is_module else path.resolve().parent))
    if is_module:
        spec = importlib.util.find_spec(program)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{program}.__main__")
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {program!r} that can be run")
        main.__spec__, main.__package__, path = spec, spec.parent, Path(spec.origin)
        sys.argv[0] = str(path)
    main.__file__, sys.modules["__main__"] = str(path), main
    if not program.startswith(("torch.", "accelerate.")):  # those only launch the script
        take_as_users(str(path))
    if notebooks.is_a_notebook(str(path)):
        tree = cells.prepare(path, main)
    else:
        linecache.getlines(str(path))  # now, while the file is as it was
        tree = ast.parse(path.read_bytes(), str(path))
    exec(compiler(tree, str(path)), vars(main))


def _wait_for(threads: set[threading.Thread]) -> None:
    """Python waits for them too, before it exits. An idle pool's workers end only at the exit."""
    for thread in threads:
        target = getattr(thread, "_target", None) or thread
        is_a_pools = str(getattr(target, "__module__", "")).startswith("concurrent.futures")
        if not thread.daemon and not is_a_pools:
            thread.join()


def print_error(error: BaseException) -> None:
    """The traceback as Python would show it, without our frames."""
    report = traceback.TracebackException.from_exception(error)
    package = str(Path(stridewise.__file__).parent)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(package)]
    for frame in report.stack:
        if notebooks.is_a_notebook(frame.filename) and frame.lineno:
            frame.filename, frame.lineno = notebooks.locate(frame.filename, frame.lineno)
            frame.end_lineno, frame.colno = frame.lineno, None
    report.print(file=sys.__stderr__)
