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


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float
    seed: Tensor

    @classmethod
    def of(cls, given: dict[str, Any], seed: Tensor) -> "_Attention":
        query = given["query"]
        key, value = (
            given[name].repeat_interleave(query.shape[1] // given[name].shape[1], 1)
            for name in ("key", "value")
        )
        scale = query.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
        options = given.get("attn_bias"), given["dropout_p"], given["is_causal"]
        return cls(query, key, value, *options, scale, seed)

    @property
    def _suits_the_cpus_kernel(self) -> bool:
        """That kernel needs no matrix of scores, and gives the very values of a run on the CPU."""
        return not self.dropout and self.query.shape[-1] == self.value.shape[-1]

    def _with_the_cpus_kernel(self, kernel: Any, *tensors: Tensor) -> Any:
        return kernel(*tensors, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale)

    def _weights_and_factors(self) -> tuple[Tensor, Tensor]:
        """Dropout multiplies each weight by its factor. The seed makes backward draw the same."""
        scores = self.query.float() @ self.key.float().mT * self.scale
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            scores += torch.full_like(scores, -math.inf).triu(1)
        generator = torch.Generator().manual_seed(int(self.seed.flatten()[0]))
        kept = torch.empty_like(scores).bernoulli_(1 - self.dropout, generator=generator)
        weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
        return weights, kept / ((1 - self.dropout) or 1)

    def output(self) -> Any:
        if self._suits_the_cpus_kernel:
            return self._with_the_cpus_kernel(_FORWARD, self.query, self.key, self.value)[0]
        weights, factors = self._weights_and_factors()
        return (weights * factors) @ self.value.float()

    def gradients(self, upstream: Tensor, *, for_bias: bool) -> Any:
        operands = self.query, self.key, self.value
        if self._suits_the_cpus_kernel and not for_bias:
            forward = self._with_the_cpus_kernel(_FORWARD, *operands)
            return self._with_the_cpus_kernel(_BACKWARD, upstream, *operands, *forward)
        query, key, value, upstream = (part.float() for part in (*operands, upstream))
        weights, factors = self._weights_and_factors()
        for_weights = upstream @ value.mT * factors
        for_scores = weights * (for_weights - (weights * for_weights).sum(-1, keepdim=True))
        return (
            for_scores @ key * self.scale,
            for_scores.mT @ query * self.scale,
            (weights * factors).mT @ upstream,
            for_scores,
        )


def _forward(operator: Any, seed_at: int, /, *args: Any, **kwargs: Any) -> Any:
    given, results = by_name(operator, args, kwargs), zeros_for_results(operator, args, kwargs)
    if given["dropout_p"]:
        results[seed_at].copy_(torch.randint(2**62, ()))
    results[0].copy_(_Attention.of(given, results[seed_at]).output())
    return results


def _backward(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    given, results = by_name(operator, args, kwargs), zeros_for_results(operator, args, kwargs)
    attention = _Attention.of(given, given["philox_seed"])
    gradients = attention.gradients(args[0], for_bias=results[-1] is not None and len(results) > 3)
    for result, gradient in zip(results, gradients, strict=False):
        if result is not None:  # the heads of one group share their keys and values
            result.copy_(gradient.unflatten(1, (result.shape[1], -1)).sum(2))
    return results


for _kernel, _seed_at in (("flash", 6), ("efficient", 2)):
    _name = f"_scaled_dot_product_{_kernel}_attention"
    give(f"{_name}.default", on_cpu=partial(_forward, operator_named(_name), _seed_at))
    _name += "_backward"
    give(f"{_name}.default", on_cpu=partial(_backward, operator_named(_name)))
