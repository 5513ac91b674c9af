"""The modules that are running in each thread. The simulator, `profile` and `writes` all ask."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

from torch.nn import Module

from stridewise._torch.lookup import look_up
from stridewise._torch.replaced import CALL_MODULE

# It gets the module and its arguments, and its result is entered around the call.
Listener = Callable[[Module, list[Any]], AbstractContextManager[object]]


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.modules: list[Module] = []  # outermost first
        self.calls = 0


running = _OfThread()
_listeners: list[Listener | None] = []
_patch, _lock = ExitStack(), threading.Lock()


@contextmanager
def following_modules(listener: Listener | None = None) -> Iterator[None]:
    """Keeps `running` true. Torch's global hooks get no keywords, and miss a KeyboardInterrupt."""
    with _lock:
        if not _listeners:
            _patch.enter_context(patch(CALL_MODULE, _followed(look_up(CALL_MODULE, "profile()"))))
        _listeners.append(listener)
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(listener)
            if not _listeners:
                _patch.close()


def _followed(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        running.modules.append(module)
        running.calls += 1
        try:
            listeners = tuple(filter(None, _listeners))
            if len(listeners) == 1:  # the usual case, without the cost of an ExitStack
                with listeners[0](module, [args, kwargs]):
                    return original(module, *args, **kwargs)
            with ExitStack() as listening:
                for listener in listeners:
                    listening.enter_context(listener(module, [args, kwargs]))
                return original(module, *args, **kwargs)
        finally:
            running.modules.pop()

    return call
