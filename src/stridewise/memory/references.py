"""The shortest chain of Python references from a variable, or from a module, to some memory.

`walk` follows only data. This search follows whatever the garbage collector follows, so it also
gets through a function's cache, a closure, a hook and a traceback. It is slow, and is for failures.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from stridewise.memory.graph import saved_arrays
from stridewise.memory.placement import Array


class Chain(NamedTuple):
    root: str
    links: list[Any]  # from the root's value to a tensor; each refers to the next
    saved_by: str  # the node of the last tensor's graph that has the memory, if the tensor has not


def shortest_chain(
    variables: Mapping[str, object], uses_it: Callable[[Array], bool], *, searches_modules: bool
) -> Chain | None:
    """The variables come first, because their names mean the most to the user."""
    search = _Search(uses_it)
    found = search.start_at(variables)
    if found is None and searches_modules:
        found = search.start_at(dict(search.globals)) or search.start_at(dict(_module_globals()))
    return found


def _module_globals() -> Iterator[tuple[str, object]]:
    for module_name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not module_name.startswith("stridewise."):
            # A lazy module would load itself if we asked it in the usual way.
            for name, value in list(object.__getattribute__(module, "__dict__").items()):
                yield f"{module_name}.{name}", value


class _Search:
    def __init__(self, uses_it: Callable[[Array], bool]) -> None:
        self._uses_it = uses_it
        self._parents: dict[int, tuple[Any, Any]] = {}  # each object, and its parent or its name
        self._nodes: set[Any] = set()
        self.globals: list[tuple[str, object]] = []  # of the functions that were met

    def start_at(self, roots: Mapping[str, object]) -> Chain | None:
        pending: deque[Any] = deque()
        for name, value in roots.items():
            self._meet(value, _Root(name), pending)
        tensors = []
        while pending:
            kind = type(thing := pending.popleft())  # `isinstance` would wake a lazy proxy
            if issubclass(kind, torch.Tensor | np.ndarray) and self._uses_it(thing):
                return self._chain(thing, "")
            if issubclass(kind, torch.Tensor):
                tensors.append(thing)
            elif kind is FunctionType:
                self._set_aside(thing)
            for referent in gc.get_referents(thing):
                self._meet(referent, thing, pending)
        for tensor in tensors:
            for node, saved in saved_arrays(tensor, self._nodes):
                if self._uses_it(saved):
                    return self._chain(tensor, node)
        return None

    def _meet(self, thing: Any, parent: Any, pending: deque[Any]) -> None:
        kind = type(thing)
        if id(thing) not in self._parents and not issubclass(kind, (str, int, float, ModuleType)):
            self._parents[id(thing)] = thing, parent
            pending.append(thing)

    def _set_aside(self, function: Any) -> None:
        """A function does not own its module's variables, so they are roots of their own."""
        for scope in (function.__globals__, function.__builtins__):
            if id(scope) not in self._parents:
                self._parents[id(scope)] = scope, None
                if (module := str(scope.get("__name__"))) not in sys.modules:
                    self.globals += ((f"{module}.{name}", value) for name, value in scope.items())

    def _chain(self, last: Any, saved_by: str) -> Chain:
        links = [last]
        while type(parent := self._parents[id(links[-1])][1]) is not _Root:
            links.append(parent)
        return Chain(parent.name, links[::-1], saved_by)


class _Root(NamedTuple):
    name: str
