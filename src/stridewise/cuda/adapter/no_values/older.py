"""Whatever had values before a block with no values has the same values after it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from stridewise._text.frames import is_users, running_frames, variables_of
from stridewise._torch.engine import is_leaf
from stridewise._torch.modes import functions_off, has_own_dispatch, modes_off
from stridewise._torch.tensors import member_tables
from stridewise.cuda.adapter.hollow import has_no_values, restore_values
from stridewise.cuda.adapter.memory import whole
from stridewise.cuda.adapter.no_values.leftovers import mark_leftovers, revive
from stridewise.memory.weak_tensors import WeakTensors
from stridewise.profiling.storages import instances_of

Table = dict[Any, Any]


class _Before(NamedTuple):
    data: Tensor
    grad: Tensor | None
    requires_grad: bool


class _Older:
    """It lets a tensor or a module die, because the block may have moved that to the GPU."""

    def __init__(self) -> None:
        self._tensors: WeakTensors[_Before] = WeakTensors()
        self._storages: dict[int, UntypedStorage] = {}
        self._bytes: dict[int, Tensor] = {}  # of the storages that were really written
        # By the id of a module, an optimizer or a scheduler: its tables, each with a copy.
        self._tables: dict[int, tuple[weakref.ref[Any], list[tuple[Table, Table]]]] = {}
        for thing in (*instances_of(Tensor, Module, Optimizer, LRScheduler), *_in_variables()):
            if isinstance(thing, Tensor):
                self._add(thing)
            else:
                self._add_tables(thing)

    def _add_tables(self, owner: Any) -> None:
        key, known = id(owner), self._tables
        copies = [(table, dict(table)) for table in _tables_of(owner) if isinstance(table, dict)]
        known[key] = weakref.ref(owner, lambda _: known.pop(key, None)), copies

    def _add(self, tensor: Tensor) -> None:
        revive(tensor)
        is_plain = not is_lazy(tensor) and tensor.layout is torch.strided and not tensor.is_nested
        if not is_plain or has_own_dispatch(tensor) or has_no_values(tensor):
            return
        try:
            storage = tensor.untyped_storage()
        except (NotImplementedError, RuntimeError):  # inside vmap
            return
        self._storages[id(storage)] = storage
        grad = tensor.grad if is_leaf(tensor) else None
        self._tensors[tensor] = _Before(tensor.data, grad, tensor.requires_grad)
        if grad is not None:
            self._add(grad)

    def before_write(self, tensor: Tensor) -> None:
        """A count of steps is real, and would be out of step with the weights that we put back."""
        key = id(tensor.untyped_storage()) if tensor.layout is torch.strided else 0
        if key in self._storages and key not in self._bytes:
            with modes_off():
                self._bytes[key] = whole(self._storages[key]).clone()

    def put_back(self) -> None:
        for key, storage in self._storages.items():
            restore_values(storage)
            if (saved := self._bytes.get(key)) is not None:
                whole(storage)[: len(saved)].copy_(saved)
        for tensor, (data, grad, requires_grad) in self._tensors.items():
            if tensor.untyped_storage() is not data.untyped_storage():
                tensor.data = data
            if is_leaf(tensor) and tensor.requires_grad != requires_grad:
                tensor.requires_grad_(requires_grad)
            if is_leaf(tensor) and tensor.grad is not grad:
                tensor.grad = grad
        for table, before in [pair for _, copies in list(self._tables.values()) for pair in copies]:
            if table.keys() != before.keys():
                table.clear()
            table.update(before)
        # Now, because the simulation is in a cycle, and the next block would find these tensors.
        for kept in (self._storages, self._bytes, self._tables):
            kept.clear()
        del self._tensors


def _in_variables() -> Iterator[Any]:
    """The collector does not list what `gc.freeze` has frozen, so we look in the variables too."""
    frames = (it for it in running_frames() if is_users(it))
    values: list[Any] = [it for frame in islice(frames, 3) for it in variables_of(frame).values()]
    for value in values:
        if issubclass(type(value), Module) and "_modules" in vars(value):
            yield from (*value.modules(), *value.parameters(), *value.buffers())
        elif issubclass(type(value), Tensor | Optimizer | LRScheduler):
            yield value


def _tables_of(thing: Any) -> list[Table]:
    if isinstance(thing, Module):
        return member_tables(thing)
    state = vars(thing).get("state", {})
    return [vars(thing), state, *state.values(), *vars(thing).get("param_groups", ())]


@contextmanager
def keeping_older_values() -> Iterator[Callable[[Tensor], None]]:
    """Call the result before any real write."""
    with functions_off():
        older = _Older()
    try:
        yield older.before_write
    finally:
        with functions_off(), torch.no_grad():
            older.put_back()
            mark_leftovers()
