"""Merge a LoRA adapter into one layer, and change no other layer.

`layer` is an nn.Linear inside `model`. Add b @ a to its weight, in place. But if another module of
`model` has the same Parameter (tied weights), leave that Parameter unchanged, and give `layer` a
new Parameter with the merged values. You need not return anything.

>>> model = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2))
>>> model[0].weight = model[1].weight = nn.Parameter(torch.zeros(2, 2))
>>> _ = merge_adapter(model, model[1], torch.ones(1, 2), torch.ones(2, 1))
>>> model[0].weight.sum().item(), model[1].weight.sum().item()
(0.0, 4.0)

Also checked:
- The weight keeps its dtype and its requires_grad. It is float32 or bfloat16.
- `a` and `b` are float32, and may require grad. You may round them to the weight's dtype.
- The other module may have the Parameter under any name.
- The model may list `layer` itself twice. That is one module, so its weight is not tied.
- Apart from a new Parameter, your new tensors take at most a quarter of weight.nbytes at one time.

You can assume: different parameters do not share memory, and the weight has no .grad. When memory
is measured, the weight is a contiguous (1024, 1024) matrix, and the rank is 4.
"""

import torch
from torch import nn


def merge_adapter(model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor) -> None:
    raise NotImplementedError
