"""Reading and writing through indices."""

import math
from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch, scratch
from stridewise.cuda.adapter.table.rows import give, kernel_of, made_of_steps, temporaries
from stridewise.cuda.adapter.table.selecting import masks_among_indices, without_masks
from stridewise.cuda.adapter.table.sorting import radix_sort

_INDEX = 8  # bytes
_MOST_UNSORTED = 3072  # ids, in an embedding's backward
_ROWS_PER_THREAD = 10
_MAX = 2  # a mode of embedding_bag


def _for_the_kernel(indices: list[Tensor | None]) -> list[Tensor]:
    """The kernel takes int64 indices of one shape, and they must all have the same strides."""
    alike = torch.broadcast_tensors(*(index.long() for index in indices if index is not None))
    differ = len({index.stride() for index in alike}) > 1
    return [index.contiguous() if differ else index for index in alike]


@kernel_of("index.Tensor _unsafe_index.Tensor")
def _index(launch: Launch) -> Any:
    launch.args = (launch.self, without_masks(launch))
    _indices = _for_the_kernel(launch.args[1])
    return launch.results()


def _sorted_by_position(target: Tensor, count: int) -> None:
    """To add without atomics, the kernel sorts the positions that it writes to."""
    _copy = target.contiguous()
    _positions_sorted_origins_and_range = [scratch(_INDEX * count) for _ in range(4)]
    radix_sort(count, _INDEX)


def _is_a_masked_fill(given: Any) -> bool:
    indices = [index for index in given["indices"] if index is not None]
    is_one_mask = len(indices) == len(masks_among_indices(given)) == 1
    return is_one_mask and given["values"].numel() == 1 and not given["accumulate"]


def _put_into(target: Tensor, launch: Launch) -> Tensor:
    if _is_a_masked_fill(launch.given):
        return target
    indices = without_masks(launch)
    if launch.accumulate or torch.are_deterministic_algorithms_enabled():
        shape = torch.broadcast_shapes(*(index.shape for index in indices if index is not None))
        rest = [size for size, index in zip(target.shape, indices, strict=False) if index is None]
        elements = math.prod((*shape, *rest, *target.shape[len(indices) :]))
        is_ready = launch.values.numel() == elements and launch.values.is_contiguous()
        _values = None if is_ready else target.new_empty(elements)
        _sorted_by_position(target, shape.numel())
    else:
        _for_the_kernel(indices)
    return target


give("index.Tensor", masks=masks_among_indices)
give("index_put_ _index_put_impl_", kernel=lambda launch: _put_into(launch.self, launch))
give(
    "index_put.default _unsafe_index_put",
    kernel=lambda launch: _put_into(launch.self.clone(), launch),
)
give(
    "index_put.default index_put_ _index_put_impl_",
    masks=lambda given: [] if _is_a_masked_fill(given) else masks_among_indices(given),
)


def _scatter_through_mask(target: Tensor, launch: Launch) -> Tensor:
    _copies = launch.mask.expand(target.shape).contiguous(), launch.source.contiguous()
    scratch(_INDEX * target.numel())  # the running count of the mask
    return target


give("masked_scatter_", kernel=lambda launch: _scatter_through_mask(launch.self, launch))
give(
    "masked_scatter.default", kernel=lambda launch: _scatter_through_mask(launch.results(), launch)
)


@kernel_of("embedding.default")
def _embedding(launch: Launch) -> Any:
    _ids = launch.indices.reshape(-1)
    return launch.results()


def _add_by_id(ids: Tensor, gradient: Tensor, launch: Launch) -> Any:
    """It sorts the ids, and adds up the gradients of a few equal ids at a time."""
    _sorted_ids_and_origins = [scratch(ids.nbytes) for _ in range(2)]
    result = launch.results()
    _segments = scratch(ids.nbytes)
    scratch(ids.nbytes)  # the distinct ids
    partial_sums = ids.numel() // _ROWS_PER_THREAD + min(ids.numel(), launch.num_weights)
    _offsets = ids.new_empty(partial_sums)
    scratch(partial_sums * gradient.shape[-1] * max(gradient.itemsize, 4))
    return result


@kernel_of("embedding_dense_backward.default")
def _embedding_backward(launch: Launch) -> Any:
    gradient, ids = launch.contiguous()
    if ids.numel() <= _MOST_UNSORTED and not launch.scale_grad_by_freq:
        return launch.results()
    return _add_by_id(ids, gradient, launch)


@kernel_of("_embedding_bag_backward")
def _embedding_bag_backward(launch: Launch) -> Any:
    gradient = launch.grad.contiguous()
    is_a_sum = launch.mode != _MAX and not launch.sparse
    return _add_by_id(launch.indices, gradient, launch) if is_a_sum else launch.results()


def _counts_for_a_mean(launch: Launch) -> object:
    if launch.reduce != "mean":
        return ()
    ones, counts = torch.empty_like(launch.tensors[-1]), torch.empty_like(launch.self)
    if "source" in launch.given:  # `index_reduce` has freed them by now
        del ones
    return counts == 0


def _masked_scatter_backward(launch: Launch) -> object:
    gradient = launch.grad_output
    count = launch.counts[0] * gradient.numel() // launch.mask.numel() if launch.counts else None
    selected = gradient.numel() if count is None else count
    return scratch(selected * (gradient.itemsize + _INDEX * gradient.dim()))


temporaries("scatter_reduce scatter_reduce_ index_reduce index_reduce_", _counts_for_a_mean)
temporaries("masked_scatter_backward", _masked_scatter_backward)
give("masked_scatter_backward", masks=lambda given: [given["mask"]])
temporaries("repeat_interleave.Tensor", lambda launch: torch.empty_like(launch.repeats))
temporaries(
    "unfold_backward",
    lambda launch: scratch(_INDEX * launch.input_sizes[launch.dim]) if launch.input_sizes else (),
)
temporaries("nonzero_static", Launch.contiguous)
made_of_steps("_unsafe_masked_index _unsafe_masked_index_put_accumulate")


@kernel_of("roll.default")
def _roll(launch: Launch) -> Any:
    """It takes one dimension at a time."""
    rolled = launch.self.contiguous()
    for _ in launch.shifts:
        rolled = torch.empty_like(rolled)
    return rolled if launch.shifts else launch.results()
