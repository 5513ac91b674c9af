"""Puts rules in force: for files, for other programs, and for the network."""

import atexit
import multiprocessing.spawn
import os
import runpy
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

from stridewise import _boot
from stridewise.guard.rules import GuardError, Rules, in_force, may_connect, may_start

SEES_NATIVE_CODE = sys.platform in ("linux", "win32")
_STARTERS = ("system", "execv", "execve", "posix_spawn", "posix_spawnp", "spawnv", "spawnve")
_for_good = ExitStack()


def _file_hooks() -> AbstractContextManager[None]:
    if sys.platform == "linux":
        from stridewise.guard.linux import hooked
    elif sys.platform == "win32":
        from stridewise.guard.windows import hooked
    else:
        from stridewise.guard.audit import hooked
    return hooked()


@contextmanager
def guarding(rules: Rules) -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(patch.object(sys, "dont_write_bytecode", True))
        if not in_force:
            undo.enter_context(_file_hooks())
            for owner, name, replacement in _replacements():
                original = getattr(owner, name)
                undo.enter_context(patch.object(owner, name, _around(original, replacement)))
        require_a_refusal(f"{rules.folders[0]}-probe", rules.folders)
        in_force.append(rules)
        undo.callback(in_force.remove, rules)
        yield


def require_a_refusal(forbidden: str, folders: tuple[str, ...] | None = None) -> None:
    """We cannot try every system, so we try this one: it must refuse to make this folder."""
    in_force.extend(trial := [Rules(folders)] if folders else [])
    try:
        Path(forbidden).mkdir()
    except PermissionError:
        return
    finally:
        del in_force[len(in_force) - len(trial) :]
    with suppress(OSError):
        Path(forbidden).rmdir()
    raise NotImplementedError(
        "On this system, Stridewise cannot stop a write to a file. So it does not run this code, "
        "which could replace your files. Use a Linux computer or container."
    )


def guard_for_good(*limits: Any) -> None:
    """Until Python shuts down, when a hook could no longer run."""
    _for_good.enter_context(guarding(Rules(*limits)))
    atexit.register(_for_good.close)


def _around(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    return wrapper


def _replacements() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield subprocess.Popen, "_execute_child", _open_process
    yield from ((os, name, _start) for name in (*_STARTERS, "startfile") if hasattr(os, name))
    yield from ((socket.socket, name, _connect) for name in ("connect", "connect_ex", "sendto"))
    yield multiprocessing.spawn, "get_preparation_data", _prepare_worker


def _require_start(program: object) -> None:
    if not may_start(str(program)):
        raise GuardError(f"This program may not start {program}")


def _start(original: Any, *args: Any, **kwargs: Any) -> Any:
    _require_start(next((it for it in args if not isinstance(it, int)), "another program"))
    return original(*args, **kwargs)


def _open_process(original: Any, process: Any, words: Any, executable: Any, *rest: Any) -> Any:
    is_a_list = not isinstance(words, str | bytes | os.PathLike)
    program = executable or (words[0] if is_a_list else words)
    uses_shell, folder = rest[7], rest[3]
    # A program that is not there must give the usual error, which libraries expect.
    if uses_shell or folder or not is_a_list or shutil.which(program) or os.name == "nt":
        _require_start(os.fsdecode(program))
    return original(process, words, executable, *rest)


def _connect(original: Any, connection: socket.socket, *args: Any) -> Any:
    is_a_pair = sys._getframe(2).f_code.co_name.endswith("socketpair")  # as Windows makes one
    if not is_a_pair and not may_connect(args[-1]):
        raise GuardError(f"This program may not connect to {args[-1]}")
    return original(connection, *args)


class _GuardInWorker:
    """A spawned worker unpickles this before it runs any of the user's code."""

    def __init__(self, rules: Rules) -> None:
        self._given = {"GUARD": rules.limits}

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (_boot.__file__, self._given, _boot.AS_WORKER)


def _prepare_worker(original: Any, name: str) -> dict[str, Any]:
    guards = [_GuardInWorker(rules) for rules in in_force if rules.applies()]
    return {"stridewise": guards, **original(name)}
