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


def lora_for_each_sample(
    x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor, chosen: torch.Tensor
) -> torch.Tensor:
    raise NotImplementedError
