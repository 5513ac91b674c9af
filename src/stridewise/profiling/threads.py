"""Puts every other thread under a tool's modes. In torch, a mode belongs to one thread.

A thread can change only its own modes. It does so when it starts, or when it is interrupted.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch

from stridewise._text.frames import frames_from
from stridewise._torch.lookup import look_up
from stridewise._torch.mode_stacks import replace_lowest_modes, uses_the_modes
from stridewise._torch.replaced import THREAD_ENTRIES
from stridewise.profiling.interrupting import interrupt_other_threads

# Threads take turns at a tool's records. There is one lock, because tools call each other.
lock = threading.RLock()


@dataclass(frozen=True, eq=False)
class _Tool:
    thread: int  # that entered it, and has its modes already
    modes: tuple[Any, ...]
    switch: Callable[[bool], None]
    on_new_work: Callable[[], None]


class _Joined:
    """The tools that one thread is under."""

    def __init__(self) -> None:
        self._thread, self._id_of_thread = threading.get_ident(), threading.get_ident
        self.tools: list[_Tool] = []

    def change_to(self, tools: list[_Tool]) -> bool:
        old, new = ([mode for tool in side for mode in tool.modes] for side in (self.tools, tools))
        if not replace_lowest_modes(old, new):
            return False
        for tool in (*self.tools, *tools):
            tool.switch(tool in tools)
        self.tools = tools
        return True

    def __del__(self) -> None:
        """The thread ends. C++ would free its modes later, when Python may be gone."""
        if self.tools and self._id_of_thread() == self._thread:
            self.change_to([])


_tools: list[_Tool] = []
_of_thread, _patches = threading.local(), ExitStack()


@contextmanager
def on_other_threads(
    *modes: Any,
    switch: Callable[[bool], None] = lambda _: None,
    on_new_work: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Each thread calls `switch` when it gets or loses the modes. A busy thread loses them late.

    A new thread, and a pool's thread that begins a job, also call `on_new_work`.
    """
    tool = _Tool(threading.get_ident(), modes, switch, on_new_work)
    with lock:
        if not _tools:
            _patch()
        _tools.append(tool)
    try:
        interrupt_other_threads(_catch_up)
        yield
    finally:
        with lock:
            _tools.remove(tool)
            # First, or a thread could enter inference mode with the modes and without the patch.
            interrupt_other_threads(_catch_up)
            if not _tools:
                _patches.close()


def _catch_up(frame: FrameType) -> bool:
    """False if it must be called again soon."""
    joined = vars(_of_thread).get("joined")
    tools = [tool for tool in tuple(_tools) if tool.thread != threading.get_ident()]
    if joined is None and not tools:
        return True
    if any(map(uses_the_modes, frames_from(frame))):
        return False
    if joined is None:
        joined = _of_thread.joined = _Joined()
    # At its end, inference mode puts back torch's flags from before the thread joined.
    return joined.change_to(tools) and not (tools and torch.is_inference_mode_enabled())


def _patch() -> None:
    def replace(name: str, wrapper: Callable[..., Any]) -> None:
        original = look_up(name, "Watching other threads")
        _patches.enter_context(patch(name, wraps(original)(lambda *args: wrapper(original, *args))))

    for entry in THREAD_ENTRIES:
        replace(entry, _run_joined)
    replace("_thread.start_new_thread", _start_joined)
    replace("torch.inference_mode.__exit__", _end_inference_mode)


def _run_joined(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _catch_up(sys._getframe())
    _announce_new_work()
    return function(*args, **kwargs)


def _announce_new_work() -> None:
    for tool in tuple(_tools):
        tool.on_new_work()


def _start_joined(start: Callable[..., Any], function: Callable[..., Any], *args: Any) -> Any:
    return start(partial(_run_joined, function), *args)


def _end_inference_mode(original: Callable[..., Any], *args: Any) -> None:
    """It puts back the flags of the modes that were on at its start, which may have left."""
    original(*args)
    if "joined" in vars(_of_thread):
        _catch_up(sys._getframe())


def _after_fork() -> None:
    global lock
    lock = threading.RLock()  # its owner may not exist in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
