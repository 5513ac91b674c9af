"""Accumulate gradients under DDP, and give every sample the same weight.

model is wrapped in DDP. model(part) returns one loss for each row of a micro-batch. Run forward and
backward on this rank's micro_batches. Afterwards, on every rank, each .grad must be the gradient of
the mean loss over all the rows of all the ranks.

>>> model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).cuda())
>>> rows = torch.tensor([[1.0], [1.0], [1.0], [9.0]]).cuda()
>>> _ = accumulate_on_ranks(model, list(rows.split(3)))
>>> round(model.module.weight.grad.item(), 3)
3.0

Also checked:
- The micro-batches may have different sizes, and the ranks may have different numbers of them.
- Several micro-batches need no more collectives than one micro-batch does.
- The activations of only one micro-batch are alive at a time.
- After the call, an ordinary backward pass averages the gradients, as it did before.

You can assume: every rank has a micro-batch, and every micro-batch has a row. Each .grad is None at
the start. The model has no module buffers. Your return value is ignored.
"""

import torch
from torch.nn.parallel import DistributedDataParallel


def accumulate_on_ranks(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    raise NotImplementedError
