"""A record of a tensor as it is now, to tell later whether anything about it changed."""

from typing import Any

import numpy as np
import torch

from stridewise._text.evidence import opening
from stridewise._text.words import dtype_name, element, size
from stridewise._torch.tensors import version
from stridewise.memory.pieces import index_pieces, is_plain, pieces
from stridewise.memory.placement import Array, owner_of


class State:
    """Bytes, version, storage and metadata together: each alone misses some kind of change."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name = array, name
        self._before = [
            (owner_of(part), _metadata(part), _dense_copy(part)) for part, _ in self._parts()
        ]
        self._sizes = [_size_of(owner) for owner, _, _ in self._before]
        self._version = self._version_now()

    def _parts(self) -> list[tuple[Array, str]]:
        if is_plain(self._array):  # the usual case, and locating it would double the cost
            return [(self._array, self._name)]
        found = pieces(self._array, self._name) + index_pieces(self._array)
        return [(piece.array, self._name + piece.suffix) for piece in found]

    @property
    def copies(self) -> list[Array]:
        return [values for _, _, values in self._before]

    def _version_now(self) -> int | None:
        return version(self._array) if isinstance(self._array, torch.Tensor) else None

    def moved(self) -> str | None:
        """A sentence if the tensor no longer describes the same elements in the same way."""
        parts = self._parts()
        if len(parts) != len(self._before):
            return f"{self._name} now has other components"
        for (part, name), (owner, metadata, values) in zip(parts, self._before, strict=True):
            if owner_of(part) is not owner:
                return (
                    f"{opening(name)} now uses another storage, so its older views do not follow it"
                )
            for what, now in _metadata(part).items():
                if now != metadata[what]:
                    return f"The {what} of {name} changed from {metadata[what]} to {now}"
            if _has_lost_its_bytes(part) and 0 not in values.shape:
                return f"The storage of {name} was shrunk"
        for (_, name), (owner, _, _), before in zip(parts, self._before, self._sizes, strict=True):
            if (after := _size_of(owner)) != before:
                return f"The storage of {name} was resized from {size(before)} to {size(after)}"
        return None

    def changed(self) -> str | None:
        """A sentence if the tensor was moved or written to."""
        if sentence := self.moved():
            return sentence
        for (part, name), (_, _, old) in zip(self._parts(), self._before, strict=True):
            new = _dense_copy(part)
            if (index := _first_difference(old, new)) is not None:
                place = element(name, index)
                return f"{opening(place)} changed from {number(old[index])} to {number(new[index])}"
        if self._version_now() != self._version:
            return (
                f"The values of {self._name} are the same, but its version counter shows an "
                "in-place write to it, or to a tensor that shares the counter"
            )
        return None


def number(scalar: Any) -> str:
    value = scalar.item()
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _size_of(owner: object) -> int:
    return owner.nbytes() if isinstance(owner, torch.UntypedStorage) else 0


def _metadata(array: Array) -> dict[str, object]:
    common = {"shape": tuple(array.shape), "dtype": dtype_name(array.dtype)}
    if isinstance(array, np.ndarray):
        return {**common, "strides": array.strides}
    layout = (
        {} if array.is_mkldnn else {"strides": array.stride(), "offset": array.storage_offset()}
    )
    return {**common, **layout, "requires_grad": array.requires_grad}


def _dense_copy(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects has no bytes to compare; pass its items")
        return np.array(array, order="C")
    if array.is_quantized or array.is_mkldnn:
        return array.int_repr().contiguous() if array.is_quantized else array.detach().to_dense()
    if _has_lost_its_bytes(array):
        return torch.empty(0)  # a read would crash the process
    return torch.empty(array.shape, dtype=array.dtype, device=array.device).copy_(array.detach())


def _has_lost_its_bytes(array: Array) -> bool:
    if isinstance(array, np.ndarray) or array.is_mkldnn:
        return False
    return array.numel() > 0 and not array.untyped_storage().nbytes()


def _first_difference(old: Any, new: Any) -> tuple[int, ...] | None:
    """Compared as bytes, NaN equals NaN and -0.0 differs from 0.0."""
    if isinstance(old, np.ndarray):
        found = np.argwhere(
            (old[..., None].view(np.uint8) != new[..., None].view(np.uint8)).any(-1)
        )
    elif old.is_meta or torch.equal(*(it.reshape(-1).view(torch.uint8) for it in (old, new))):
        return None
    else:
        differs = old.unsqueeze(-1).view(torch.uint8) != new.unsqueeze(-1).view(torch.uint8)
        found = differs.any(-1).nonzero()
    return tuple(found[0].tolist()) if len(found) else None
