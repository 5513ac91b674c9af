"""Where a live tensor or array sits in memory. Nothing here reads or changes it."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch

from stridewise._torch.tensors import borrowed_address, is_copy_on_write, mkldnn_block
from stridewise.memory.footprint import Footprint, Index
from stridewise.memory.solver import UndecidedError

Array: TypeAlias = torch.Tensor | np.ndarray[Any, Any]

NO_REAL_BYTES = "meta: no real bytes"
_NO_VALUES = "simulated with no values"
STAND_IN = "_stridewise_stand_in"  # an attribute of a storage that has no values
OPAQUE = "an opaque layout"
# Elsewhere, as on MPS, a pointer is a handle to a buffer, and only offsets within it compare.
_ADDRESSED_BY_BYTE = ("cpu", "cuda", "xpu")


@dataclass(frozen=True, slots=True)
class Placement:
    """Holds integers only, so that it keeps nothing alive. Use it while the tensor lives."""

    elements: Footprint
    storage: Footprint
    storage_id: int
    device: str
    caveat: str = ""  # why the addresses do not mean what they usually do


@dataclass(frozen=True, slots=True)
class Piece:
    array: Array
    placement: Placement
    suffix: str = ""  # how to reach it from the whole, such as ".values()"
    prefix: Index = ()  # its position, if it is one component of a nested tensor


def is_hollow(storage: torch.UntypedStorage) -> bool:
    """Whether `simulate_cuda(values=False)` made it. Its address means nothing."""
    return hasattr(storage, STAND_IN)


def locate(array: Array) -> Placement:
    """For a dense tensor or an array. `pieces` takes anything else apart first."""
    if isinstance(array, np.ndarray):
        return _locate_array(array)
    if buffer := mkldnn_block(array):
        block = Footprint.block("cpu", *buffer)
        return _opaque(array, Placement(block, block, block.address, "cpu"))
    try:
        return _locate_tensor(array)
    except UndecidedError:
        raise
    except RuntimeError:  # a subclass with no storage, or a tensor inside vmap
        raise UndecidedError(
            f"this {type(array).__name__} is a wrapper that does not show its memory; "
            "ask about the tensor that it wraps"
        ) from None


def _locate_tensor(tensor: torch.Tensor) -> Placement:
    storage, itemsize, device = tensor.untyped_storage(), tensor.element_size(), tensor.device
    offset = int(tensor.storage_offset()) * itemsize
    space: str | int = id(storage)
    base, borrower, caveat = 0, None, ""
    if storage.device.type == "meta":
        caveat = NO_REAL_BYTES
    elif is_hollow(storage):
        caveat = _NO_VALUES
    elif is_copy_on_write(tensor):
        borrower, caveat = id(storage), "copy-on-write"
        if tensor.numel():
            space, base = str(device), borrowed_address(tensor) - offset
    elif device.type in _ADDRESSED_BY_BYTE:
        space, base = str(device), storage.data_ptr()
    strides = tuple(step * itemsize for step in tensor.stride())
    elements = Footprint(space, base + offset, tuple(tensor.shape), strides, itemsize, borrower)
    block = Footprint.block(space, base, storage.nbytes(), borrower)
    placement = Placement(elements, block, id(storage), str(device), caveat)
    if elements.is_empty or elements.end <= block.end:
        return placement
    if tensor.is_quantized:  # several elements to a byte
        return _opaque(tensor, placement)
    if elements.start < block.end:
        raise UndecidedError(
            "its storage was shrunk, and only some of its elements are still there"
        )
    caveat = "its storage was shrunk, so its elements have no bytes behind them"
    return replace(placement, elements=replace(elements, itemsize=0), caveat=caveat)


def _opaque(tensor: torch.Tensor, placement: Placement) -> Placement:
    """All that is known is that the first element starts the block, so the block stands for it."""
    ones, block = (1,) * tensor.dim(), placement.storage
    whole = replace(block, shape=ones, strides=(0,) * tensor.dim(), itemsize=block.shape[0])
    return replace(placement, elements=whole, caveat=OPAQUE)


def owner_of(array: Array) -> Any:
    """The object that lives for as long as the memory does."""
    if isinstance(array, np.ndarray):
        root = _root_array(array)
        return root.base.untyped_storage() if isinstance(root.base, torch.Tensor) else root
    return array if array.is_mkldnn else array.untyped_storage()


def _root_array(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _locate_array(array: np.ndarray[Any, Any]) -> Placement:
    address = array.__array_interface__["data"][0]
    elements = Footprint("cpu", address, array.shape, array.strides, array.itemsize)
    owner = _root_array(array)
    if isinstance(owner.base, torch.Tensor):  # made by Tensor.numpy()
        lender = _locate_tensor(owner.base)
        if lender.storage.start <= elements.start and elements.end <= lender.storage.end:
            return replace(lender, elements=elements)
    start, end = span_of(owner)
    return Placement(elements, Footprint.block("cpu", start, end - start), id(owner), "cpu")


def span_of(array: np.ndarray[Any, Any]) -> tuple[int, int]:
    first = array.__array_interface__["data"][0]
    whole = Footprint("cpu", first, array.shape, array.strides, array.itemsize)
    return (first, first) if whole.is_empty else (whole.start, whole.end)
