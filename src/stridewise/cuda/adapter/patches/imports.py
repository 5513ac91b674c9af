"""Patches for a package that the program may import at any time, or never."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stridewise.cuda.adapter.patches.making import Patch

Patcher = Callable[[ModuleType], Iterable[Patch]]


@contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    """Patches of attributes that exist, undone on exit."""
    with ExitStack() as undo:
        for owner, name, replacement in patches:
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, replacement)
        yield


@contextmanager
def finding_first(finder: MetaPathFinder) -> Iterator[None]:
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program may have replaced the list
            sys.meta_path.remove(finder)


def spec_after(finder: MetaPathFinder, name: str, path: Any = None) -> ModuleSpec | None:
    """What Python would find without this finder."""
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    return next(filter(None, (other.find_spec(name, path) for other in others)), None)


class _Patching(MetaPathFinder):
    def __init__(self, patchers: Mapping[str, Patcher], undo: ExitStack) -> None:
        self._patchers, self._undo = patchers, undo

    def patch(self, name: str, module: ModuleType) -> None:
        self._undo.enter_context(applied(self._patchers[name](module)))

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = spec_after(self, name, path) if name in self._patchers else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:  # a loader may serve others
                self.patch(name, module)

        spec.loader.exec_module = execute_and_patch
        found: ModuleSpec = spec
        return found


@contextmanager
def patched_once_imported(patchers: Mapping[str, Patcher]) -> Iterator[None]:
    """`patchers` has a function for each module's name."""
    with ExitStack() as undo:
        finder = _Patching(patchers, undo)
        for name in patchers:
            if module := sys.modules.get(name):
                finder.patch(name, module)
        with finding_first(finder):
            yield
