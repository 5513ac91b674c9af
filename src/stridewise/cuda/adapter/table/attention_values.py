"""The values of the fused kernels of attention, which the CPU does not have."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import operator_named
from stridewise.cuda.adapter.table.launch import by_name, zeros_for_results
from stridewise.cuda.adapter.table.rows import give

_FORWARD = operator_named("_scaled_dot_product_flash_attention_for_cpu")
_BACKWARD = operator_named("_scaled_dot_product_flash_attention_for_cpu_backward")
_SOFTMAX, _SOFTMAX_BACKWARD = (
    operator_named("_safe_softmax"),
    operator_named("_softmax_backward_data"),
)


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float

    @classmethod
    def of(cls, given: dict[str, Any]) -> "_Attention":
        query = given["query"]
        key, value = (
            given[name].repeat_interleave(query.shape[1] // given[name].shape[1], 1)
            for name in ("key", "value")
        )
        scale = query.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
        options = given.get("attn_bias"), given["dropout_p"], given["is_causal"]
        return cls(query, key, value, *options, scale)

    @property
    def _suits_the_cpus_kernel(self) -> bool:
        """That kernel needs no matrix of scores, and gives the very values of a run on the CPU."""
        return not self.dropout and self.query.shape[-1] == self.value.shape[-1]

    def _with_the_cpus_kernel(self, kernel: Any, *tensors: Tensor) -> Any:
        return kernel(*tensors, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale)

    def _scaled(self) -> tuple[Tensor, Tensor]:
        return self.query.float() * math.copysign(
            self._root, self.scale
        ), self.key.float().mT * self._root

    @property
    def _root(self) -> float:
        return math.sqrt(abs(self.scale))

    def _weights_and_factors(self, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """The very steps of the CPU's plain kernel. Dropout multiplies a weight by its factor."""
        scores = torch.matmul(*self._scaled())
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            scores += torch.full_like(scores, -math.inf).triu(1)
        factors = torch.ones_like(scores)
        if self.dropout:
            factors.bernoulli_(1 - self.dropout, generator=generator).div_((1 - self.dropout) or 1)
        return _SOFTMAX(scores, -1), factors

    def output(self) -> Any:
        if self._suits_the_cpus_kernel:
            return self._with_the_cpus_kernel(_FORWARD, self.query, self.key, self.value)[0]
        weights, factors = self._weights_and_factors(None)
        return (weights * factors) @ self.value.float()

    def gradients(self, upstream: Tensor, random_state: Tensor, *, for_bias: bool) -> Any:
        operands = self.query, self.key, self.value
        if self._suits_the_cpus_kernel and not for_bias:
            forward = self._with_the_cpus_kernel(_FORWARD, *operands)
            return self._with_the_cpus_kernel(_BACKWARD, upstream, *operands, *forward)
        generator = torch.Generator().set_state(random_state.clone()) if self.dropout else None
        weights, factors = self._weights_and_factors(generator)
        (query, key), upstream = self._scaled(), upstream.float()
        for_weights = upstream @ self.value.float().mT * factors
        for_scores = _SOFTMAX_BACKWARD(for_weights, weights, -1, torch.float32)
        return (
            for_scores @ key.mT * math.copysign(self._root, self.scale),
            (query.mT @ for_scores * self._root).mT,
            (weights * factors).mT @ upstream,
            for_scores,
        )


def _forward(operator: Any, seed_at: int, /, *args: Any, **kwargs: Any) -> Any:
    given, results = by_name(operator, args, kwargs), zeros_for_results(operator, args, kwargs)
    if given["dropout_p"]:  # backward gets this in place of a seed, and draws the same numbers
        results = (*results[:seed_at], torch.get_rng_state(), *results[seed_at + 1 :])
    results[0].copy_(_Attention.of(given).output())
    return results


def _backward(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    given, results = by_name(operator, args, kwargs), zeros_for_results(operator, args, kwargs)
    for_bias = len(results) > 3 and results[3] is not None
    gradients = _Attention.of(given).gradients(args[0], given["philox_seed"], for_bias=for_bias)
    for result, gradient in zip(results, gradients, strict=False):
        if result is not None:  # the heads of one group share their keys and values
            result.copy_(gradient.unflatten(1, (result.shape[1], -1)).sum(2))
    return results


for _kernel, _seed_at in (("flash", 6), ("efficient", 2)):
    _name = f"_scaled_dot_product_{_kernel}_attention"
    give(f"{_name}.default", on_cpu=partial(_forward, operator_named(_name), _seed_at))
    _name += "_backward"
    give(f"{_name}.default", on_cpu=partial(_backward, operator_named(_name)))
