"""The tensors that `writes` watches: named ones, the inputs of modules, and saved ones."""

import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, UntypedStorage
from torch.nn import Module

from stridewise._text.frames import SourceLine, own_line
from stridewise._torch.engine import (
    backward_keeps_the_graph,
    next_node_number,
    node_name,
    node_number,
    node_of,
)
from stridewise._torch.modes import functions_off
from stridewise._torch.saved import saved_slots
from stridewise.memory.graph import new_nodes
from stridewise.memory.pieces import pieces, touching
from stridewise.memory.placement import Array, is_hollow
from stridewise.memory.solver import UndecidedError
from stridewise.memory.walk import walk
from stridewise.memory.weak_tensors import WeakTensors
from stridewise.profiling.module_calls import running
from stridewise.profiling.module_names import ModuleNames
from stridewise.profiling.storages import instances_of, storages_of
from stridewise.profiling.watching import tensors_in

# These change how one tensor object sees its storage, and write no element.
RESHAPING = frozenset({"t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_", "set_"})
RESIZING = frozenset({"resize_", "resize_as_"})
_MOST_LINES_REMEMBERED = 100_000


class Targets(Protocol):
    """Its methods are called with function modes off."""

    def hit_by(self, written: Tensor, operation: str) -> Iterator[str]: ...
    def saw(self, tensors: list[Tensor]) -> None: ...


def _is_hit(watched: Array, written: Tensor, operation: str) -> bool:
    if watched is written or operation in RESHAPING:
        return watched is written
    has_its_storage = not _storage_ids(watched).isdisjoint(_storage_ids(written))
    if operation in RESIZING:
        return has_its_storage
    try:
        return bool(touching(pieces(watched, ""), pieces(written, "")))
    except UndecidedError:  # it cannot be ruled out
        return has_its_storage


def _storage_ids(array: Array) -> set[int]:
    return set(map(id, storages_of(array) or ())) if isinstance(array, Tensor) else set()


def _may_borrow(array: Array) -> bool:
    """Whether a different storage, or a NumPy array, may have the same memory."""
    storages = storages_of(array) if isinstance(array, Tensor) else None
    return storages is None or not all(_is_its_own(it) for it in storages)


def _is_its_own(storage: UntypedStorage) -> bool:
    return is_hollow(storage) or (storage.resizable() and not storage.is_shared())


class Named:
    def __init__(self, things: Mapping[str, object]) -> None:
        self._all = list(walk(things))
        # A model has many tensors, and a write is compared with those of its own storage alone.
        self._by_id: defaultdict[int, list[int]] = defaultdict(list)
        with functions_off():
            for position, found in enumerate(self._all):
                for key in (id(found.array), *_storage_ids(found.array)):
                    self._by_id[key].append(position)

    def hit_by(self, written: Tensor, operation: str) -> Iterator[str]:
        keys = (id(written), *_storage_ids(written))
        near = sorted({it for key in keys for it in self._by_id.get(key, ())})
        for found in self._all if _may_borrow(written) else (self._all[it] for it in near):
            if _is_hit(found.array, written, operation):
                yield found.path

    def saw(self, tensors: list[Tensor]) -> None:
        """The tensors are fixed at the start."""


class Inputs:
    def __init__(self) -> None:
        self._inputs: dict[tuple[int, int], list[Array]] = {}  # by thread, and depth of the call
        self._names = ModuleNames()

    @contextmanager
    def during(self, module: Module, arguments: object) -> Iterator[None]:
        if self._names.get(module) is None:
            list(self._names.learn(module))
        call, given = (threading.get_ident(), len(running.modules) - 1), {"given": arguments}
        self._inputs[call] = [found.array for found in walk(given)]
        try:
            yield
        finally:
            del self._inputs[call]

    def hit_by(self, written: Tensor, operation: str) -> Iterator[str]:
        """The outermost module, because its caller is the one who is surprised."""
        keys, may_borrow = _storage_ids(written), _may_borrow(written)
        for depth, module in enumerate(running.modules):
            inputs = self._inputs.get((threading.get_ident(), depth), ())
            near = (it for it in inputs if may_borrow or not keys.isdisjoint(_storage_ids(it)))
            if any(_is_hit(it, written, operation) for it in near):
                yield f"the input of {self._names.get(module)}"
                return

    def saw(self, tensors: list[Tensor]) -> None:
        """The calls say what to watch."""


@dataclass(eq=False)
class _Saver:
    """It lives in its node's metadata, so it dies with the node. It keeps no tensor alive."""

    description: str
    storages: "weakref.WeakSet[UntypedStorage]"

    def after_its_backward(self, *_: object) -> None:
        if not backward_keeps_the_graph():
            self.storages.clear()


class Saved:
    """An operator's node exists only after the operator returns, so nodes are read at each write.

    `saved_tensors_hooks` would be simpler, but it switches off the error that the user is chasing.
    """

    def __init__(self) -> None:
        self._key, self._thread = object(), threading.get_ident()
        self._savers: weakref.WeakKeyDictionary[UntypedStorage, weakref.WeakSet[_Saver]]
        self._savers = weakref.WeakKeyDictionary()
        self._unread: WeakTensors[None] = WeakTensors()
        self._lines: OrderedDict[int, tuple[str, int]] = OrderedDict()  # by the node's number
        for tensor in instances_of(Tensor):
            self._unread[tensor] = None
        self._last_number = next_node_number() - 1

    def saw(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            self._unread[tensor] = None
        # Each thread numbers its own nodes.
        is_ours = threading.get_ident() == self._thread
        if is_ours and (number := next_node_number() - 1) != self._last_number:
            self._lines[number], self._last_number = own_line(self._thread), number
            if len(self._lines) > _MOST_LINES_REMEMBERED:
                self._lines.popitem(last=False)

    def hit_by(self, written: Tensor, operation: str) -> Iterator[str]:
        """A write to any part of a storage counts, because its views share a version counter."""
        self._read_new_nodes()
        for storage in storages_of(written) or ():
            savers = self._savers.get(storage, ())
            yield from sorted(it.description for it in savers if storage in it.storages)

    def _read_new_nodes(self) -> None:
        tensors = [tensor for tensor, _ in self._unread.items()]
        self._unread.clear()
        for tensor in tensors:
            for node in new_nodes(node_of(tensor), lambda it: self._key in it.metadata):
                held = tensors_in([it.data for it in saved_slots(node)])
                saved = weakref.WeakSet(part for it in held for part in storages_of(it) or ())
                line = self._lines.get(node_number(node))
                where = f" at {SourceLine(*line, '').place}" if line else ""
                saver = _Saver(f"a tensor that {node_name(node)} saved{where}", saved)
                node.metadata[self._key] = saver
                if saved:
                    node.register_hook(saver.after_its_backward)
                for storage in saved:
                    self._savers.setdefault(storage, weakref.WeakSet()).add(saver)
