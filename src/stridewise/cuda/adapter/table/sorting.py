"""Sorting, and the operators that sort."""

import math
from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch, scratch
from stridewise.cuda.adapter.table.rows import kernel_of, temporaries

_LONGEST_IN_PLACE = 4096
_LONG_ENOUGH_ALONE = 1_000_000  # such rows are sorted one after another
_FEWEST_SEGMENTS = 128
# Up to this many rows, `topk` shares a row of at least this length among blocks of threads.
_SHARED_ROWS = [(20, 20000), (40, 10000), (80, 8000), (200, 5000), (800, 3000), (4000, 800)]
_SHARED_ROWS += [(2**63, 400)]
_INDEX = 8  # bytes


def radix_sort(count: int, key_size: int, value_size: int = _INDEX) -> Tensor:
    """CUB needs a second buffer for the keys and for the values, and a little for its counts."""
    return scratch(count * (key_size + value_size + 0.3))


def _in_rows(x: Tensor, dim: int) -> Tensor:
    """Each row that is sorted must lie side by side in memory."""
    order = sorted(range(x.dim()), key=x.stride, reverse=True)
    is_ready = x.stride(dim) == 1 and x.permute(order).is_contiguous()
    return x if is_ready else x.transpose(dim, -1).contiguous().transpose(dim, -1)


@kernel_of("sort.default sort.stable sort.values sort.values_stable")
def _sort(launch: Launch) -> Any:
    results, x, dim = launch.results(), launch.self, launch.dim
    if not x.dim() or x.shape[dim] <= _LONGEST_IN_PLACE or not x.numel():
        return results
    rows, length = _in_rows(x, dim), x.shape[dim]
    _in_that_layout = [
        torch.empty_like(rows, dtype=result.dtype)
        for result in results
        if result.stride() != rows.stride()
    ]
    at_once = min(x.numel(), (2**31 - 1) // length * length)
    if at_once == length or length >= _LONG_ENOUGH_ALONE:
        at_once, buffers = length, 1
    else:
        buffers = 2 if at_once // length < _FEWEST_SEGMENTS else 1
    _positions = [scratch(_INDEX * at_once) for _ in range(buffers)]
    radix_sort(at_once, x.itemsize)
    return results


@kernel_of("topk")
def _topk(launch: Launch) -> Any:
    values, indices = launch.results()
    _copy = launch.self.contiguous()
    length = launch.self.shape[launch.dim] if launch.self.dim() else 1
    rows = launch.self.numel() // max(length, 1)
    if length >= next(least for most, least in _SHARED_ROWS if rows <= most):
        scratch(rows * (1024 + 512 * math.ceil(length / 16384)))  # counts of digits
    del _copy
    if launch.sorted and launch.k > _LONGEST_IN_PLACE:
        values.sort(launch.dim)
    return values, indices


@kernel_of("randperm.default randperm.generator")
def _randperm(launch: Launch) -> Any:
    result = launch.results()
    key_size = 4 if launch.n < 30_000 else 8
    _buffers = torch.empty_like(result), scratch(key_size * launch.n), scratch(key_size * launch.n)
    radix_sort(launch.n, key_size, result.itemsize)
    return result


def _draws(launch: Launch) -> object:
    """One draw takes the largest of weight / noise. More draws search the cumulative weights."""
    if launch.replacement and launch.num_samples > 1:
        return [torch.empty_like(launch.self) for _ in range(3)]
    noise = torch.empty_like(launch.self)
    return noise.topk(launch.num_samples) if launch.num_samples > 1 else noise


def _compared_with_each(launch: Launch) -> object:
    """A few values are compared with every element. More are found by sorting."""
    elements, tests = launch.elements.flatten(), launch.test_elements.flatten()
    if len(tests) < int(10 * len(elements) ** 0.145):
        return (elements[:, None] == tests).any(1)
    return torch.cat([elements, tests]).sort()


temporaries("multinomial", _draws)
temporaries("isin.Tensor_Tensor", _compared_with_each)
temporaries("kthvalue median.dim nanmedian.dim bucketize searchsorted", Launch.contiguous)
temporaries("mode", lambda launch: launch.self.transpose(launch.dim, -1).contiguous())
temporaries("median.default nanmedian.default", lambda launch: launch.self.flatten().sort())
