"""Reductions and scans."""

import math
from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch, scratch
from stridewise.cuda.adapter.table.rows import give, kernel_of, made_of_steps, temporaries
from stridewise.cuda.cards import Chip
from stridewise.profiling.watching import tensors_in

_HALF = (torch.float16, torch.bfloat16)
_THREADS, _WARP = 512, 32  # of one block
_FEWEST_EACH, _MOST_EACH = 16, 256  # elements for one thread
_LARGEST_PIECE = 2**31  # bytes that one launch can index


def _power_of_two(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def _partial_sums(outputs: int, inputs: int, vector: int, chip: Chip) -> int:
    """How many partial results the kernel stores, if several blocks share each output."""
    threads = _THREADS // vector
    across, down = (min(_power_of_two(size), threads) for size in (outputs // vector, inputs))
    height = min(down, threads // min(across, _WARP))
    width = min(across, threads // height)
    each, blocks = math.ceil(inputs / height), math.ceil(outputs // vector / width)
    room = chip.processors * (chip.threads_each // (width * height))
    if each < _MOST_EACH or blocks > room:
        return 0
    sharing = max(
        min(math.ceil(room / blocks), math.ceil(each / _FEWEST_EACH)), math.ceil(each / _MOST_EACH)
    )
    return outputs * sharing * width * vector if sharing > 1 else 0


def _buffers(x: Tensor, dims: Any, state: int, chip: Chip) -> list[Tensor]:
    """What the kernel needs beside its result. `state` is the size of one partial result."""
    if not x.dim() or not x.numel():
        return []
    dims = [dims] if isinstance(dims, int) else dims or range(x.dim())
    reduced, sizes, buffers = {dim % x.dim() for dim in dims}, list(x.shape), []
    kept = [dim for dim in range(x.dim()) if dim not in reduced and sizes[dim] > 1]

    def span(dim: int) -> int:
        return (sizes[dim] - 1) * x.stride(dim) * x.itemsize

    if sum(map(span, range(x.dim()))) >= _LARGEST_PIECE and state > x.itemsize:
        buffers.append(scratch(state * math.prod(sizes[dim] for dim in kept)))
    while sum(map(span, range(x.dim()))) >= _LARGEST_PIECE:
        longest = max(range(x.dim()), key=span)
        sizes[longest] -= sizes[longest] // 2
    strides = [x.stride(dim) for dim in reduced if sizes[dim] > 1]
    if not kept or not strides or min(strides) < min(map(x.stride, kept)):
        return buffers  # along the rows in memory, the partial results are few
    outputs = run = math.prod(sizes[dim] for dim in kept)
    vector = math.gcd(4, run, *strides) if min(map(x.stride, kept)) == 1 else 1
    inputs = math.prod(sizes) // outputs
    return [*buffers, scratch(state * _partial_sums(outputs, inputs, vector, chip))]


def _wide_size(x: Tensor) -> int:
    return 4 if x.dtype in _HALF else x.itemsize


def _reduction(names: str, state: Any, *, converts: bool = False, flattens: bool = False) -> None:
    def kernel(launch: Launch) -> Any:
        results, x = launch.results(), launch.self
        dtype = tensors_in(results)[0].dtype
        is_built_in = x.dtype in _HALF and dtype is torch.float32
        if converts and not is_built_in and dtype.is_complex == x.is_complex():
            x = x.to(dtype)
        if flattens and launch.given.get("dim") is None:
            x = x.reshape(-1)
        _buffers(x, launch.given.get("dim"), state(x), launch.chip)
        return results

    give(names, kernel=kernel)


_reduction("sum nansum prod mean linalg_vector_norm norm", _wide_size, converts=True)
_reduction("amax amin", lambda x: x.itemsize)
_reduction("all any", lambda _: 1)
_reduction("hash_tensor", lambda _: 8)
_reduction("aminmax", lambda x: 2 * x.itemsize, flattens=True)
_reduction("max.default min.default", lambda x: x.itemsize, flattens=True)
_reduction("max.dim min.dim argmax argmin", lambda _: 16, flattens=True)  # a value and its index
_reduction("var std var_mean std_mean", lambda x: 2 * _wide_size(x) + 8)


@kernel_of("cumsum cumprod cumsum_ cumprod_")
def _scan(launch: Launch) -> Any:
    result = launch.results()
    _copies = (converted := launch.self.to(result.dtype)), converted.contiguous()
    result.contiguous()
    return result


@kernel_of("count_nonzero.dim_IntList")
def _count_nonzero(launch: Launch) -> Any:
    return (launch.self if launch.self.dtype is torch.bool else launch.self != 0).sum(launch.dim)


temporaries("cummax cummin logcumsumexp _logcumsumexp", Launch.contiguous)
temporaries("segment_reduce _segment_reduce_backward", Launch.contiguous)
made_of_steps("logsumexp count_nonzero.default dist")
