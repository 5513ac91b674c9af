"""Tensors with no values. They are CPU tensors, so that autograd and `param.data = ...` work.

All their storages lie in one range of addresses, which costs nothing until it is written. So code
that reaches the bytes behind our back reads zeros, where a null pointer would crash the process.
"""

import mmap
import sys
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from stridewise._torch.lookup import MissingTorchNameError
from stridewise._torch.tensors import move_storage
from stridewise.cuda.adapter.refusals import refusal
from stridewise.memory.placement import STAND_IN, is_hollow

Number = bool | int | float | complex

# Libraries take equal addresses for tied weights, so each storage starts somewhere else.
_STEP, _PLACES = 16, 2**22
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_SPREAD = "_stridewise_spread"  # an attribute of a storage that has no values
_places = count()
_ranges: list[mmap.mmap] = []  # a larger one is added when a tensor needs it


class Layout(NamedTuple):
    nbytes: int  # of the storage
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, it: Tensor) -> "Layout":
        nbytes = it.untyped_storage().nbytes()
        return cls(nbytes, it.dtype, tuple(it.shape), it.stride(), int(it.storage_offset()))


class Spread(NamedTuple):
    """A made-up value for each element of an unknown storage. `no_values.routing` makes them."""

    storage: UntypedStorage
    choice: Any  # the `Choice` that they came from
    is_count: bool  # they count the rows that chose an option, or are the positions of those rows

    def seen_as(self, tensor: Tensor) -> Tensor:
        """Call it with the modes off."""
        values = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return values.set_(self.storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def hollow(layout: Layout, stand_in: Number) -> Tensor:
    """Call it with the modes off."""
    storage = hollow_storage(layout.nbytes, stand_in)
    tensor = torch.empty(0, dtype=layout.dtype, device="cpu")
    return tensor.set_(storage, layout.offset, layout.shape, layout.strides)


def hollow_storage(nbytes: int, stand_in: Number = 1) -> UntypedStorage:
    storage = _storage(nbytes)
    forget_values(storage, stand_in)
    return storage


def forget_values(storage: UntypedStorage, stand_in: Number = 1) -> None:
    """From now on it counts as having no values. Any bytes that it has stay as they are."""
    attributes = vars(storage)
    attributes.setdefault(STAND_IN, stand_in)
    attributes.pop(_SPREAD, None)


def restore_values(storage: UntypedStorage) -> None:
    """For a storage whose bytes were real before `forget_values`."""
    vars(storage).pop(STAND_IN, None)
    vars(storage).pop(_SPREAD, None)


def give_bytes(storage: UntypedStorage) -> None:
    """Real values are about to fill it. On torch 2.11, it stays as it is."""
    with suppress(MissingTorchNameError):
        _move(storage, UntypedStorage(storage.nbytes(), device="cpu"))
        restore_values(storage)


def resize(storage: UntypedStorage, nbytes: int) -> None:
    _move(storage, _storage(nbytes))
    vars(storage).pop(_SPREAD, None)


def _move(storage: UntypedStorage, to: UntypedStorage) -> None:
    old = move_storage(storage, to)
    vars(storage).setdefault("_stridewise_first_bytes", old)  # a NumPy array may point at them


def _storage(nbytes: int) -> UntypedStorage:
    if not nbytes:
        return UntypedStorage(0, device="cpu")
    if not _ranges or len(_ranges[-1]) < nbytes + _STEP * _PLACES:
        _ranges[:] = [_reserve((1 << nbytes.bit_length()) + _STEP * _PLACES)]
    offset = next(_places) % _PLACES * _STEP
    view = torch.frombuffer(_ranges[-1], dtype=torch.uint8, count=nbytes, offset=offset)
    return view.untyped_storage()


def _reserve(nbytes: int) -> mmap.mmap:
    options: dict[str, Any] = {}
    if hasattr(mmap, "MAP_PRIVATE"):
        options["flags"] = mmap.MAP_PRIVATE | _NO_RESERVE
    try:
        return mmap.mmap(-1, nbytes, **options)
    except (OSError, OverflowError):
        what = f"a tensor that needs {nbytes:,} bytes of addresses, which this computer refused"
        raise refusal(what, "Give the GPU a size with memory=, or use a smaller tensor.") from None


def has_no_values(tensor: Tensor) -> bool:
    try:
        return is_hollow(tensor.untyped_storage())
    except (NotImplementedError, RuntimeError, ValueError):  # sparse, lazy, or wrapped by vmap
        return False


def spread_of(tensor: Tensor) -> Spread | None:
    return getattr(tensor.untyped_storage(), _SPREAD, None)


def set_spread(tensor: Tensor, spread: Spread) -> None:
    forget_values(tensor.untyped_storage())
    setattr(tensor.untyped_storage(), _SPREAD, spread)


def values_of(tensor: Tensor) -> Tensor | None:
    """Its real values, or else its spread, if it has one. Call it with the modes off."""
    if not has_no_values(tensor):
        return tensor
    spread = spread_of(tensor)
    return spread.seen_as(tensor) if spread else None


def stand_in_of(tensor: Tensor) -> Number:
    """For a real tensor, its first element. A real mask is true if any element is."""
    if has_no_values(tensor):
        value: Number = getattr(tensor.untyped_storage(), STAND_IN)
        return value
    if not tensor.numel() or tensor.is_meta:
        return 1
    return (tensor.any() if tensor.dtype is torch.bool else tensor[(0,) * tensor.dim()]).item()


def forget_a_part(tensor: Tensor) -> None:
    """Some elements become unknown. A constant, such as a flag, becomes the stand-in."""
    is_constant = not has_no_values(tensor) and bool((tensor == stand_in_of(tensor)).all())
    forget_values(tensor.untyped_storage(), stand_in_of(tensor) if is_constant else 1)


def set_stand_in(tensor: Tensor, value: Number, *, for_all: bool = False) -> None:
    """A storage has one stand-in, so a write to a part changes it only if it is `for_all`."""
    storage = tensor.untyped_storage()
    forget_values(storage)  # a real tensor would keep values that are out of date
    if for_all or tensor.nbytes == storage.nbytes():
        setattr(storage, STAND_IN, value)


def as_scalar(tensor: Tensor) -> Tensor:
    """A real scalar tensor that holds the stand-in."""
    return torch.tensor(stand_in_of(tensor), device="cpu").to(tensor.dtype)
