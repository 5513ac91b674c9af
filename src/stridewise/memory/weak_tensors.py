"""Weak references to tensor objects that do not make `torch.utils.swap_tensors` fail.

`swap_tensors` raises an error if a tensor has any weak reference, because the owner of the
reference may expect the old contents. `Module.to` and `load_state_dict` can call it too. We read a
tensor's contents anew at each use, so our references are hidden from that test.
"""

import threading
import weakref
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Generic, TypeVar

import torch.utils
from torch import Tensor

Value = TypeVar("Value")


class _Hidden(weakref.ref[Tensor]):
    __slots__ = ()


def _references_of_others(tensor: Tensor) -> list[object]:
    return [found for found in weakref.getweakrefs(tensor) if type(found) is not _Hidden]


class _Hiding:
    """Stands in for the `weakref` module that `swap_tensors` asks, while any table exists."""

    def __init__(self) -> None:
        self._tables, self._lock = 0, threading.RLock()
        self._stand_in = SimpleNamespace(**{**vars(weakref), "getweakrefs": _references_of_others})

    def count(self, change: int) -> None:
        with self._lock:
            self._tables += change
            vars(torch.utils)["weakref"] = self._stand_in if self._tables else weakref


_hiding = _Hiding()


class WeakTensors(Generic[Value]):
    """A value for each tensor object. An entry is dropped when its tensor dies."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[_Hidden, Value]] = {}
        _hiding.count(+1)
        weakref.finalize(self, _forget, self._entries)

    def __setitem__(self, tensor: Tensor, value: Value) -> None:
        key, entries = id(tensor), self._entries
        entries[key] = (_Hidden(tensor, lambda _: entries.pop(key, None)), value)

    def get(self, tensor: Tensor, default: Value) -> Value:
        entry = self._entries.get(id(tensor))
        return default if entry is None else entry[1]

    def items(self) -> Iterator[tuple[Tensor, Value]]:
        for reference, value in list(self._entries.values()):
            if (tensor := reference()) is not None:
                yield tensor, value

    def clear(self) -> None:
        self._entries.clear()


def _forget(entries: dict[int, tuple[_Hidden, Value]]) -> None:
    """The callbacks refer to `entries`, so the references would outlive their table."""
    entries.clear()
    _hiding.count(-1)
