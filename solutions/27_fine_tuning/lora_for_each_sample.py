"""Apply a different LoRA adapter to each sample of a batch.

Several adapters share one frozen weight. x has the shape (batch, tokens, inputs), and `weight` is
(outputs, inputs). `a` is (adapters, rank, inputs), and `b` is (adapters, outputs, rank). Sample i
uses adapter k = chosen[i], so its result is x[i] @ (weight + b[k] @ a[k]).T.

>>> x, weight = torch.ones(2, 1, 2), torch.eye(2)
>>> a, b = torch.ones(2, 1, 2), torch.tensor([[[0.0], [0.0]], [[1.0], [2.0]]])
>>> lora_for_each_sample(x, weight, a, b, torch.tensor([1, 0])).tolist()
[[[3.0, 5.0]], [[1.0, 1.0]]]

Also checked:
- Several samples may choose one adapter, and an adapter may not be chosen at all.
- Gradients reach x, `a` and `b`.
- During forward and backward, your new tensors take at most half of weight.nbytes at one time.

You can assume: `chosen` is a 1-D int64 tensor, and the other tensors are float32. When memory is
measured, all are contiguous, `weight` is (1024, 1024), and x and the adapters are much smaller.
"""

import torch

from stridewise.course import also_right, mistake


def lora_for_each_sample(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """a[chosen] copies one adapter for each sample, but adapters are small. We multiply x by the
    adapter first, so no result has the size of the weight.
    """
    thin = x @ a[chosen].mT
    return x @ weight.T + thin @ b[chosen].mT


@also_right
def one_sample_at_a_time(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """An integer index gives a view of one adapter, so no adapter is copied in forward."""
    results = []
    for sample, k in zip(x, chosen.tolist(), strict=True):
        results.append(sample @ weight.T + (sample @ a[k].T) @ b[k].T)
    return torch.stack(results)


@also_right
def all_adapters_and_a_mask(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """Every sample goes through every adapter, and a mask keeps the chosen result. That costs more
    arithmetic, but the tensors stay thin.
    """
    mask = torch.nn.functional.one_hot(chosen, len(a))
    thin = torch.einsum("sti,kri->stkr", x, a) * mask[:, None, :, None]
    return x @ weight.T + torch.einsum("stkr,kor->sto", thin, b)


@mistake(caught_by="test_the_values_are_right")
def first_adapter_for_all(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """This is right only if all the samples choose the same adapter."""
    k = chosen[0]
    return x @ weight.T + x @ a[k].T @ b[k].T


@mistake(caught_by="test_the_values_are_right")
def adds_every_adapter(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """Each sample must get only the adapter that it chose."""
    return x @ weight.T + sum(x @ a[k].T @ b[k].T for k in chosen.unique())


@mistake(caught_by="test_the_gradients_are_right")
def frozen_part_under_no_grad(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """The weight needs no gradient, but the gradient of x must still pass through the weight."""
    with torch.no_grad():
        base = x @ weight.T
    return base + x @ a[chosen].mT @ b[chosen].mT


@mistake(caught_by="test_the_gradients_are_right")
def detaches_the_adapters(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """The adapters get no gradient, so they would never learn."""
    return x @ weight.T + x @ a.detach()[chosen].mT @ b.detach()[chosen].mT


@mistake(caught_by="test_the_peak_is_within_the_budget")
def a_weight_for_each_sample(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """This follows the formula, and makes a whole weight for each sample."""
    return x @ (weight + b[chosen] @ a[chosen]).mT


@mistake(caught_by="test_the_peak_is_within_the_budget")
def update_in_chunks(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    """Each chunk of the update is small. But autograd saves every chunk, for the gradient of x."""
    parts = [x @ (rows @ a[chosen]).mT for rows in b[chosen].split(64, dim=1)]
    return x @ weight.T + torch.cat(parts, dim=-1)
