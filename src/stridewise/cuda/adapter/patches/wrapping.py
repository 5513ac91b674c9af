"""Wraps a library's function, under each name by which other modules have imported it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

from stridewise.cuda.adapter.patches.imports import patched_once_imported


@contextmanager
def wrapping(wrappers: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """The keys are dotted names of functions. Each wrapper gets the original as its first argument.

    A function that this version of the library does not have is left out.
    """
    is_on = True

    def wrap(module: Any) -> tuple[()]:
        for dotted, wrapper in wrappers.items():
            home, _, name = dotted.rpartition(".")
            if home == module.__name__ and (original := vars(module).get(name)):
                replacement = switched(original, wrapper)
                _rebind(name, original, replacement)
                undo.callback(_rebind, name, replacement, original)
        return ()

    def switched(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original, updated=())
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if is_on else original(*args, **kwargs)

        return replacement

    with ExitStack() as undo:
        homes = {dotted.rpartition(".")[0]: wrap for dotted in wrappers}
        undo.enter_context(patched_once_imported(homes))
        try:
            yield
        finally:
            is_on = False  # for code that has kept the replacement under another name


def _rebind(name: str, old: Any, new: Any) -> None:
    """Also in each module that has run `from library import name`."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            if names.get(name) is old:
                names[name] = new
