"""The two kernels behind our stand-in for the package flash_attn.

Their memory is that of torch's own flash attention, which is a copy of that package's kernels.
Tensors are B, S, H, D, or else T, H, D for packed sequences with T tokens in all.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stridewise._torch.modes import operator_named
from stridewise.cuda.adapter.table.launch import Launch, rounded_up, scratch
from stridewise.cuda.adapter.table.rows import give

_TORCHS_FORWARD = operator_named("_flash_attention_forward")
_TORCHS_BACKWARD = operator_named("_flash_attention_backward")
_FLOAT, _TILE = 4, 128  # bytes, and tokens


class Options(NamedTuple):
    starts_q: Tensor | None  # where each packed sequence starts, and where the last one ends
    starts_k: Tensor | None
    longest_q: int
    longest_k: int
    dropout: float
    is_causal: bool
    scale: float
    left: int  # how far a query looks; a negative number sets no limit
    right: int
    softcap: float
    slopes: Tensor | None  # of ALiBi
    is_deterministic: bool


_OPTIONS = (
    "Tensor? starts_q, Tensor? starts_k, int longest_q, int longest_k, float dropout, "
    "bool is_causal, float scale, int left, int right, float softcap, Tensor? slopes, "
    "bool is_deterministic"
)

# Memory


def torchs_forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Any:
    return _TORCHS_FORWARD(q, k, v, *options[:6], False)[:3]


def torchs_backward(*args: Any) -> Any:
    *tensors, seed = args[:7]
    return _TORCHS_BACKWARD(*tensors, *args[7:13], seed, seed)


def _backward_memory(launch: Launch) -> Any:
    q, k, v, (heads, width) = launch.q, launch.k, launch.v, launch.q.shape[-2:]
    _copies = launch.upstream.contiguous(), launch.result.contiguous()
    gradients = tuple(torch.empty_like(part) for part in (q, k, v))
    if launch.starts_q is None:
        batch, tokens = len(q), len(q) * rounded_up(q.shape[1], _TILE)
    else:
        batch = len(launch.starts_q) - 1
        tokens = len(q) + _TILE * batch
    splits = -(-launch.chip.processors // (batch * heads)) if launch.is_deterministic else 1
    padded_width = rounded_up(width, 32 if width <= 128 else 64)
    _sums = [scratch(_FLOAT * heads * tokens * each) for each in (1, splits * padded_width)]
    _for_each_head = [
        part.new_empty(*part.shape[:-2], heads, width) for part in (k, v) if part.shape[-2] != heads
    ]
    return gradients


# Values


def _sequences(starts: Tensor | None, *tensors: Tensor) -> Iterator[list[Tensor]]:
    """Views with the dimensions H, S, D."""
    places: Any = range(len(tensors[0]))
    if starts is not None:
        places = [slice(*ends) for ends in pairwise(starts.tolist())]
    return ([tensor[place].transpose(0, 1) for tensor in tensors] for place in places)


class _Sequence:
    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, options: Options, number: int, seed: Tensor
    ) -> None:
        self.q = q.float()
        self.k, self.v = (part.float().repeat_interleave(len(q) // len(k), 0) for part in (k, v))
        scores = self.q @ self.k.mT * options.scale
        self.slope_of_scores: Tensor | float = options.scale
        if options.softcap:
            capped = torch.tanh(scores / options.softcap)
            scores, self.slope_of_scores = capped * options.softcap, options.scale * (1 - capped**2)
        # The last query lines up with the last key.
        queries, keys = scores.shape[1:]
        ahead = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
        if (slopes := options.slopes) is not None:
            scores -= (slopes[number] if slopes.dim() == 2 else slopes)[:, None, None] * ahead.abs()
        if (right := 0 if options.is_causal else options.right) >= 0:
            scores.masked_fill_(ahead > right, -math.inf)
        if options.left >= 0:
            scores.masked_fill_(ahead < -options.left, -math.inf)
        self.weights = scores.softmax(-1).masked_fill_(scores == -math.inf, 0)
        self.kept: Tensor | float = 1.0  # the factor by which dropout multiplies each weight
        if options.dropout:
            generator = torch.Generator().manual_seed(int(seed.view(torch.int64)[0]) + number)
            drawn = torch.rand(scores.shape, generator=generator)
            self.kept = (drawn >= options.dropout) / (1 - options.dropout)

    def result(self) -> Tensor:
        return (self.weights * self.kept) @ self.v

    def gradients(self, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        for_weights = upstream @ self.v.mT * self.kept
        mean = (for_weights * self.weights).sum(-1, keepdim=True)
        for_scores = self.weights * (for_weights - mean) * self.slope_of_scores
        for_values = (self.weights * self.kept).mT @ upstream
        return for_scores @ self.k, for_scores.mT @ self.q, for_values


def _forward_values(q: Tensor, k: Tensor, v: Tensor, *given: Any) -> Any:
    options, result = Options(*given), torch.zeros_like(q)
    sums = torch.zeros(*q.shape[:-3], q.shape[-2], q.shape[-3], dtype=torch.float32)
    seed = torch.randint(2**62, (2,)) if options.dropout else torch.zeros(2, dtype=torch.int64)
    queries, keys = _sequences(options.starts_q, q, result), _sequences(options.starts_k, k, v)
    for number, ((query, to), (key, value)) in enumerate(zip(queries, keys, strict=True)):
        to.copy_(_Sequence(query, key, value, options, number, seed).result())
    return result, sums, seed.view(torch.uint64)


def _backward_values(upstream: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
    seed, options = rest[2], Options(*rest[3:])
    for_q, for_k, for_v = (torch.zeros_like(part) for part in (q, k, v))
    queries = _sequences(options.starts_q, q, upstream, for_q)
    keys = _sequences(options.starts_k, k, v, for_k, for_v)
    for number, (of_queries, of_keys) in enumerate(zip(queries, keys, strict=True)):
        (query, above, to_query), (key, value, *targets) = of_queries, of_keys
        gradients = _Sequence(query, key, value, options, number, seed).gradients(above.float())
        for to, gradient in zip((to_query, *targets), gradients, strict=True):
            to.copy_(gradient.unflatten(0, (len(to), -1)).sum(1))  # a group shares its keys
    return for_q, for_k, for_v


def _define(name: str, tensors: str, values: Any, shapes: Any, memory: Any) -> Any:
    arguments = "".join(f"Tensor {tensor}, " for tensor in tensors.split())
    qualified = f"stridewise::{name}"
    torch.library.define(qualified, f"({arguments}{_OPTIONS}) -> (Tensor, Tensor, Tensor)")
    torch.library.impl(qualified, "CPU", values)
    torch.library.impl(qualified, "Meta", shapes)
    give(qualified, kernel=memory)
    return getattr(torch.ops.stridewise, name).default


FORWARD = _define(
    "flash_attention",
    "q k v",
    _forward_values,
    torchs_forward,
    lambda launch: torchs_forward(*launch.args),
)
BACKWARD = _define(
    "flash_attention_backward",
    "upstream q k v result sums seed",
    _backward_values,
    torchs_backward,
    _backward_memory,
)
