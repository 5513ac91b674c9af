"""Pickles a tensor that has no values as its layout alone, so that a checkpoint takes no room.

Only a simulation can load the result, so such a file can never pass for a real checkpoint.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.hollow import Layout, has_no_values, hollow, stand_in_of
from stridewise.cuda.adapter.patches.making import Patch, around
from stridewise.cuda.adapter.transfers import BLOCKING_COPY

_RECORD = "_stridewise_record"  # an attribute of a storage: one list, which pickle keeps as one


def tensor_with_no_values(
    place: Tensor, record: list[Any], layout: tuple[Any, ...], requires_grad: bool
) -> Tensor:
    """`place` has no elements. It only shows where `map_location` has sent the tensor."""
    gpu = active.in_progress()
    if gpu is None or gpu.memory.has_values:
        raise RuntimeError("This was saved by a run with no values, so it holds no real tensors.")
    nbytes, dtype, shape, strides, offset = layout
    if place.is_meta:
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    with gpu.machine.lock, modes_off():
        if len(record) == 1:  # the first tensor on this storage
            record.append(hollow(Layout(*layout), record[0]).untyped_storage())
            if gpu.memory.on_device(place):
                gpu.memory.listeners.before(())
                gpu.memory.require_room_for(nbytes)
                gpu.memory.give_block(record[1])
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(record[1], offset, shape, strides)
    return tensor.requires_grad_(requires_grad)


def _reduce(original: Any, tensor: Tensor, protocol: int) -> Any:
    gpu = active.require()
    if not has_no_values(tensor):
        if gpu.memory.is_pinned(tensor):
            gpu.functions.fetch(tensor, "saving")
        return original(tensor, protocol)
    gpu.memory.before_export()
    record = vars(tensor.untyped_storage()).setdefault(_RECORD, [stand_in_of(tensor)])
    with gpu.machine.lock, modes_off():
        place = torch.empty(0, device="cpu")
        if gpu.memory.on_device(tensor):
            gpu.memory.put_on_device(place)
            if tensor.untyped_storage().nbytes():
                gpu.transfers.finish_stream(BLOCKING_COPY)
    return tensor_with_no_values, (place, record, tuple(Layout.of(tensor)), tensor.requires_grad)


def patches() -> Iterator[Patch]:
    yield around("torch.Tensor.__reduce_ex__")(_reduce)
