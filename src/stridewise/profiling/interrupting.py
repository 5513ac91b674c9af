"""Makes a thread that is already running call a function, before it runs any more of its code.

Python has no call for this, so a debugger's hook is set on that thread, and then removed again.
"""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable
from itertools import repeat, takewhile
from types import CodeType, FrameType
from typing import Any

from stridewise._text.frames import frames_from, frames_of_threads

# It gets the thread's innermost frame. If it returns False, it is called again at the next line.
Action = Callable[[FrameType], bool]

_waiting: dict[int, Action] = {}  # by the id of the thread


def interrupt_other_threads(action: Action) -> None:
    """Returns at once. A thread that is blocked calls `action` when it wakes up."""
    others = frames_of_threads().keys() - {threading.get_ident()}
    for ended in _waiting.keys() - others:
        _waiting.pop(ended, None)
    if others:
        _waiting.update(dict.fromkeys(others, action))
        _hooks.set_on(others)


def _is_finished_after_acting(frame: FrameType) -> bool:
    thread = threading.get_ident()
    if (action := _waiting.pop(thread, None)) and not action(frame):
        _waiting[thread] = action
    return thread not in _waiting


if sys.version_info >= (3, 12):
    _INSTRUCTION = sys.monitoring.events.INSTRUCTION

    class _Hooks:
        """Events are on only in the code where a thread is, so other code keeps its speed."""

        def __init__(self) -> None:
            self._codes: dict[int, set[CodeType]] = {}  # by the id of the thread
            self._lock, self._tool = threading.RLock(), -1

        def set_on(self, threads: set[int]) -> None:
            if self._tool < 0:
                self._tool = max(tool for tool in range(6) if not sys.monitoring.get_tool(tool))
                sys.monitoring.use_tool_id(self._tool, "stridewise")
                sys.monitoring.register_callback(self._tool, _INSTRUCTION, self._on_instruction)
            for thread in threads:
                # It may call other code before the events are on.
                while thread in _waiting and self._watch(thread, frames_of_threads().get(thread)):
                    pass

        def _on_instruction(self, *_: object) -> None:
            if (thread := threading.get_ident()) in self._codes:
                if _is_finished_after_acting(frame := sys._getframe(1)):
                    self._forget(thread)
                else:
                    self._watch(thread, frame)

        def _watch(self, thread: int, innermost: FrameType | None) -> bool:
            """False if all this code was watched already."""
            with self._lock:
                codes = self._codes.setdefault(thread, set())
                new = {frame.f_code for frame in frames_from(innermost)} - codes
                codes |= new
                for code in new:
                    sys.monitoring.set_local_events(self._tool, code, _INSTRUCTION)
            return bool(new)

        def _forget(self, thread: int) -> None:
            with self._lock:
                if thread not in _waiting:  # or else a new request has just come
                    for code in self._codes.pop(thread, set()).difference(*self._codes.values()):
                        sys.monitoring.set_local_events(self._tool, code, 0)

else:

    def _c_function(name: str, arguments: int) -> Any:
        """It takes and returns addresses, and keeps the interpreter's lock."""
        kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arguments)
        return kind((name, ctypes.pythonapi))

    class _Hooks:
        """Python 3.11 can set a hook on another thread only through its C interface."""

        def __init__(self) -> None:
            address, number = ctypes.c_void_p, ctypes.c_int
            hook = ctypes.PYFUNCTYPE(number, address, address, number, address)
            self._on_trace = hook(lambda *_: self._on_event(sys.settrace))
            self._on_profile = hook(lambda *_: self._on_event(sys.setprofile))
            self._interpreter = _c_function("PyInterpreterState_Get", 0)
            self._own_state = _c_function("PyThreadState_Get", 0)
            self._first_state = _c_function("PyInterpreterState_ThreadHead", 1)
            self._next_state = _c_function("PyThreadState_Next", 1)
            self._set_trace = _c_function("_PyEval_SetTrace", 3)
            self._set_profile = _c_function("_PyEval_SetProfile", 3)

        def set_on(self, threads: set[int]) -> None:
            frames = [frame for thread, frame in frames_of_threads().items() if thread in threads]
            # The trace hook may belong to a debugger or to coverage. The profile hook comes a
            # little later: at the thread's next call or return.
            if threading.gettrace() or any(frame.f_trace for frame in frames):
                self._set_on_every_other_thread(self._set_profile, self._on_profile)
                return
            for frame in frames:
                frame.f_trace_opcodes = True  # or the rest of its line would run first
            self._set_on_every_other_thread(self._set_trace, self._on_trace)

        def _set_on_every_other_thread(self, set_hook: Any, hook: Any) -> None:
            """A thread that ends frees its state. So the loops are in C, where no thread can."""
            states: list[int] = []
            finding = map(self._next_state, takewhile(bool, states))
            others = filter(self._own_state().__ne__, takewhile(bool, states))
            setting = map(set_hook, others, repeat(hook), repeat(None))
            first = map(self._first_state, [self._interpreter()])
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                # An audit hook would let other threads run. None can end without this lock.
                with threading._active_limbo_lock:  # type: ignore[attr-defined]
                    list(map(list.extend, (states, states, []), (first, finding, setting)))
            finally:
                if was_collecting:
                    gc.enable()

        def _on_event(self, set_own_hook: Callable[[None], None]) -> int:
            frame = sys._getframe(2)
            frame.f_trace_opcodes = False
            if _is_finished_after_acting(frame):
                set_own_hook(None)
                if threading.get_ident() in _waiting:  # a new request has just come
                    self._set_profile(self._own_state(), self._on_profile, None)
            return 0


_hooks = _Hooks()
