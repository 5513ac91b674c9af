"""Finding storages: those of any tensor, and those that are alive in this process."""

import gc
from collections.abc import Iterator
from itertools import compress
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn.parameter import is_lazy

from stridewise._torch.modes import has_own_dispatch
from stridewise.memory.pieces import index_pieces, is_dense, pieces
from stridewise.memory.solver import UndecidedError

_PLAIN = (Tensor, torch.nn.Parameter)
_NOT_THE_USERS = "_stridewise_owns_it"


def storages_of(tensor: Tensor) -> list[UntypedStorage] | None:
    """None if the tensor does not show its memory. Call it with function modes off."""
    try:  # `suppress` would take as long as the usual case itself
        if type(tensor) in _PLAIN and tensor.layout is torch.strided:
            return [tensor.untyped_storage()]
        if is_lazy(tensor):
            return []
        if is_dense(tensor):
            storage = tensor.untyped_storage()
            if has_own_dispatch(tensor) and storage.device.type != "meta":
                storage.data_ptr()  # raises for a wrapper, whose storage is not its memory
            return [storage]
        parts: list[Any] = [piece.array for piece in pieces(tensor, "") + index_pieces(tensor)]
        return [part.untyped_storage() for part in parts]
    except (RuntimeError, NotImplementedError, UndecidedError):
        return None


def as_ours(tensor: Tensor) -> Tensor:
    """Marks memory that the simulator needs for itself, so that no profile counts it."""
    setattr(tensor.untyped_storage(), _NOT_THE_USERS, True)
    return tensor


def is_ours(storage: UntypedStorage) -> bool:
    return hasattr(storage, _NOT_THE_USERS)


def instances_of(*bases: type) -> list[Any]:
    """`isinstance` is slow on every object, and wakes lazy proxies."""
    kinds = {kind for base in bases for kind in _with_subclasses(base)}
    objects = gc.get_objects()
    return list(compress(objects, map(kinds.__contains__, map(type, objects))))


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
