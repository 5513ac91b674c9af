"""In deterministic mode, `torch.empty` and `resize_` launch a kernel that fills the new memory."""

from functools import partial

import torch
import torch.utils.deterministic
from torch import Tensor

from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.machine import Machine
from stridewise.cuda.races import DETERMINISTIC_FILL


def is_filling() -> bool:
    is_wanted: bool = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    return torch.are_deterministic_algorithms_enabled() and is_wanted


def fill_new(machine: Machine, memory: Memory, tensor: Tensor, old_bytes: int | None) -> None:
    """A new tensor is filled, or what a resize has added to a storage of `old_bytes`."""
    buffer = memory.find(tensor)
    if buffer is None or not buffer.on_device:
        return
    with modes_off():
        if old_bytes is not None:
            first = old_bytes // tensor.itemsize
            length = max(tensor.untyped_storage().nbytes() // tensor.itemsize - first, 0)
            tensor = tensor.as_strided((length,), (1,), first)
        if not tensor.numel():
            return
        # With no values, a made-up NaN or largest integer would spread to all that follows.
        effect = None
        if memory.has_values:
            tensor.fill_(value := _fill_value(tensor))
            effect = partial(buffer.real(tensor).fill_, value)
        machine.launch("kernel", DETERMINISTIC_FILL, buffer.touch(tensor, True), effect)


def holds_the_fill(tensor: Tensor) -> bool:
    if not is_filling():
        return False
    value = _fill_value(tensor)
    return bool((tensor == value if value == value else tensor != tensor).all())


def _fill_value(like: Tensor) -> complex:
    """NaN, or the largest integer. The CPU fills with the same value."""
    return torch.empty((), dtype=like.dtype, device="cpu").item()
