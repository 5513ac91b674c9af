"""Operators whose sizes depend on values. With no values, every element is taken as selected."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import Arguments, give, kernel_of


def is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def masks_among_indices(given: Arguments) -> list[Tensor]:
    return [index for index in given["indices"] if is_mask(index)]


def _positions(mask: Tensor, count: int) -> Tensor:
    return mask.new_empty(mask.dim(), count, dtype=torch.int64).T


def without_masks(launch: Launch) -> list[Tensor | None]:
    """A mask is first turned into the positions of its true elements."""
    counts, indices = iter(launch.counts or ()), list[Tensor | None]()
    for index in launch.indices:
        if is_mask(index):
            indices += _positions(index, next(counts, index.numel())).unbind(1)
        else:
            indices.append(index)
    return indices


@kernel_of("nonzero.default")
def _nonzero(launch: Launch) -> Any:
    _copy = launch.self.contiguous()
    return _positions(launch.self, launch.counts[0] if launch.counts else launch.self.numel())


@kernel_of("masked_select.default")
def _masked_select(launch: Launch) -> Any:
    source, mask = torch.broadcast_tensors(launch.self, torch.atleast_1d(launch.mask))
    repeats = mask.numel() // max(launch.mask.numel(), 1)
    count = launch.counts[0] * repeats if launch.counts else mask.numel()
    _selected = _positions(mask, count)
    return source.new_empty(count)


@kernel_of("_unique2.default _unique.default unique_consecutive.default")
def _unique(launch: Launch) -> Any:
    """As if no two elements were equal."""
    if launch.given.get("dim") is not None:
        raise NotImplementedError
    x = launch.self
    inverse = x.new_empty(x.shape if launch.return_inverse else 0, dtype=torch.int64)
    if "return_counts" not in launch.given:
        return x.new_empty(x.numel()), inverse
    counts = x.new_empty(x.numel() if launch.return_counts else 0, dtype=torch.int64)
    return x.new_empty(x.numel()), inverse, counts


def _histc(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """Only a GPU counts integers."""
    if x.is_floating_point():
        return torch.histc(x, *args, **kwargs)
    return torch.histc(x.double(), *args, **kwargs).to(x.dtype)


give("histc.default", on_cpu=_histc)
give("nonzero.default", masks=lambda given: [given["self"]])
give("masked_select.default", masks=lambda given: [given["mask"]])
give("_unique2.default _unique.default unique_consecutive.default", is_bounded=True)
give(  # a sort keeps up to three copies of the elements, and four of their positions
    "_unique2 _unique unique_dim",
    may_take=lambda given, _: 3 * given[0].nbytes + 4 * torch.int64.itemsize * given[0].numel(),
)
