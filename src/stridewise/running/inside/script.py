"""Runs a script or a module as Python would."""

import importlib.util
import linecache
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType

import stridewise
from stridewise.running.request import Request

Compiler = Callable[[bytes, str], CodeType]
_as_python_does: Compiler = partial(compile, mode="exec", dont_inherit=True)


def run(request: Request, compiler: Compiler | None) -> None:
    main, threads = ModuleType("__main__"), set(threading.enumerate())
    sys.argv = [request.program, *request.arguments]
    path = Path(request.program).absolute()
    sys.path.insert(0, str(Path.cwd() if request.is_module else path.resolve().parent))
    if request.is_module:
        spec = importlib.util.find_spec(request.program)
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{request.program}.__main__")
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {request.program!r} that can be run")
        main.__spec__, main.__package__, path = spec, spec.parent, Path(spec.origin)
        sys.argv[0] = str(path)
    main.__file__, sys.modules["__main__"] = str(path), main
    linecache.getlines(str(path))  # now, while the file is as it was
    try:
        exec((compiler or _as_python_does)(path.read_bytes(), str(path)), vars(main))
    except SystemExit as error:
        if error.code not in (None, 0):
            raise
    _wait_for(set(threading.enumerate()) - threads)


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
    report.print(file=sys.__stderr__)
