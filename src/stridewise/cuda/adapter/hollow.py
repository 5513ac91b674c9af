"""Tensors with no values. They are CPU tensors, so that autograd and `param.data = ...` work.

All their storages lie in one range of addresses, which costs nothing until it is written. So code
that reaches the bytes behind our back reads zeros, where a null pointer would crash the process.
"""

import mmap
import sys
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from stridewise._torch.tensors import move_storage
from stridewise.cuda.adapter.refusals import refusal
from stridewise.memory.placement import STAND_IN, is_hollow

Number = bool | int | float | complex

# Libraries take equal addresses for tied weights, so each storage starts somewhere else.
_STEP, _PLACES = 16, 2**22
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_LARGEST_KNOWN = dict.fromkeys([torch.bool, torch.int16, torch.int32, torch.int64], 2**23)
_LARGEST_KNOWN[torch.uint8] = 2**14  # a generator's state; larger ones are images and weights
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


def keeps_values(dtype: torch.dtype, nbytes: int) -> bool:
    """Whether such a tensor on the GPU has real values, when they can be known."""
    return nbytes <= _LARGEST_KNOWN.get(dtype, -1)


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
    if not is_hollow(storage):
        setattr(storage, STAND_IN, stand_in)


def restore_values(storage: UntypedStorage) -> None:
    """For a storage whose bytes were real before `forget_values`."""
    vars(storage).pop(STAND_IN, None)


def resize(storage: UntypedStorage, nbytes: int) -> None:
    old = move_storage(storage, _storage(nbytes))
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


def stand_in_of(tensor: Tensor) -> Number:
    """For a real tensor, its first element."""
    if has_no_values(tensor):
        value: Number = getattr(tensor.untyped_storage(), STAND_IN)
        return value
    return tensor[(0,) * tensor.dim()].item() if tensor.numel() and not tensor.is_meta else 1


def set_stand_in(tensor: Tensor, value: Number) -> None:
    """A storage has one stand-in, so a write to a part of it changes nothing."""
    forget_values(tensor.untyped_storage())  # a real tensor would keep values that are out of date
    if tensor.nbytes == tensor.untyped_storage().nbytes():
        setattr(tensor.untyped_storage(), STAND_IN, value)


def as_scalar(tensor: Tensor) -> Tensor:
    """A real scalar tensor that holds the stand-in."""
    return torch.tensor(stand_in_of(tensor), device="cpu").to(tensor.dtype)
