"""A tensor that has no values, and outlives its block, raises an error when it is used."""

from functools import cache
from typing import Any

from torch import Tensor

from stridewise._torch.modes import functions_off
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.profiling.storages import instances_of

_ABOUT_THE_LAYOUT = {"shape", "dtype", "device", "layout", "ndim", "nbytes", "itemsize", "is_cuda"}
_ABOUT_THE_LAYOUT |= {"size", "stride", "numel", "dim", "element_size", "storage_offset", "is_cpu"}
_ABOUT_THE_LAYOUT |= {"requires_grad", "is_leaf", "is_meta", "is_contiguous", "__len__", "__hash__"}
_MESSAGE = (
    "This tensor was made inside simulate_cuda(values=False), so it has no values. It cannot be "
    "used or saved after the block. Make the tensor or its model again, outside the block."
)


def _refuse(_: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    is_attribute = func.__name__ == "__get__"
    if getattr(func.__self__ if is_attribute else func, "__name__", "") not in _ABOUT_THE_LAYOUT:
        raise RuntimeError(_MESSAGE)
    with functions_off():
        return func(*args, **(kwargs or {}))


@cache
def _leftover_class(kind: type) -> type:
    members = {
        "__torch_function__": classmethod(_refuse),
        "__repr__": lambda tensor: f"<a tensor of shape {tuple(tensor.shape)} that has no values>",
        "stridewise_was": kind,
    }
    return type(f"{kind.__name__}WithNoValues", (kind,), members)


def mark_leftovers() -> None:
    """Call it with function modes off."""
    for tensor in instances_of(Tensor):
        kind: type = type(tensor)
        if has_no_values(tensor) and not hasattr(kind, "stridewise_was"):
            tensor.__class__ = _leftover_class(kind)


def revive(tensor: Tensor) -> None:
    """Another block with no values can use it."""
    if kind := getattr(type(tensor), "stridewise_was", None):
        tensor.__class__ = kind
