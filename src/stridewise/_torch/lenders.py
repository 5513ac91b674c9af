"""The object whose memory a storage borrows: an array, a buffer, or a larger storage.

Torch keeps that object in C++, beside the function that will release it, and has no way to ask for
it. So we make storages whose lenders we know, and see where torch has put those. A pointer is
followed only in a storage that has the very same function as one of these samples.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import UntypedStorage

from stridewise._torch.lookup import needed_by
from stridewise._torch.modes import modes_off

# A StorageImpl is longer than this many words, and so is the context around a std::function.
_STORAGE_WORDS, _CONTEXT_WORDS = 10, 5


class _Closure(NamedTuple):
    """A C++ lambda that holds a Python object. Positions count words of its context."""

    deleter: int
    code_at: int
    code: int
    object_at: int


class _Layout(NamedTuple):
    """Positions count words of a StorageImpl."""

    deleter_at: int
    context_at: int
    own_deleter: int
    slice_deleter: int | None
    closures: list[_Closure]


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _fields(storage: Any) -> list[int]:
    return _words(storage._cdata, _STORAGE_WORDS)


def _borrowing(convert: Callable[[Any], torch.Tensor]) -> tuple[Any, UntypedStorage]:
    array = np.zeros(2, np.uint8)
    return array, convert(array).untyped_storage()


@cache
def _layout() -> _Layout | None:
    """None if this build of torch is not laid out as we expect."""
    with modes_off():
        samples = [
            _borrowing(torch.from_numpy),
            _borrowing(lambda array: torch.frombuffer(array, dtype=torch.uint8)),
        ]
        array, storage = samples[0]
        own, part = UntypedStorage(0, device="cpu"), storage[:1]
        fields, others = _fields(storage), _fields(_borrowing(torch.from_numpy)[1])
    if array.ctypes.data not in fields[:-2]:
        return None
    # The data's address is followed by the deleter and its context, in either order.
    after = fields.index(array.ctypes.data) + 1
    deleter_at, context_at = sorted((after, after + 1), key=lambda at: fields[at] != others[at])
    if fields[deleter_at] != others[deleter_at] or fields[context_at] == others[context_at]:
        return None
    closures = []
    for lender, borrower in samples:
        context = _words(_fields(borrower)[context_at], _CONTEXT_WORDS)
        if id(lender) in context[1:]:
            object_at = context.index(id(lender), 1)
            # GCC's library puts the lambda's code after what it holds. The others put it before.
            code_at = 3 if object_at == 1 else object_at - 1
            deleter = _fields(borrower)[deleter_at]
            closures.append(_Closure(deleter, code_at, context[code_at], object_at))
    holds_parent = _fields(part)[context_at] == storage._cdata
    slice_deleter = _fields(part)[deleter_at] if holds_parent else None
    return _Layout(deleter_at, context_at, _fields(own)[deleter_at], slice_deleter, closures)


@needed_by("Inspecting a tensor that borrows its memory")
def lender_of(storage: UntypedStorage) -> Any:
    """For a storage on the CPU. The storage itself if torch allocated it, and None if not known."""
    if (layout := _layout()) is None:
        return None
    fields = _fields(storage)
    deleter, context = fields[layout.deleter_at], fields[layout.context_at]
    if deleter == layout.own_deleter:
        return storage
    if deleter == layout.slice_deleter:
        return UntypedStorage._new_with_weak_ptr(context)
    for closure in layout.closures:
        if deleter == closure.deleter:
            words = _words(context, _CONTEXT_WORDS)
            if words[closure.code_at] == closure.code:
                return ctypes.cast(words[closure.object_at], ctypes.py_object).value
    return None
