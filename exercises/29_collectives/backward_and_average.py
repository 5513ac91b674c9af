"""Average each gradient over the ranks while backward continues.

Do the main job of DDP yourself. loss comes from a plain model, which is not wrapped in DDP. Run
backward. Start to send each gradient as soon as it is complete. Afterwards, each .grad must be the
mean of that gradient over the ranks.

>>> model = nn.Linear(2, 1, bias=False).cuda()
>>> loss = model(torch.tensor([2.0, 3.0]).cuda()).sum()
>>> _ = backward_and_average(model, loss)
>>> model.weight.grad.tolist()  # the caller may read it at once
[[2.0, 3.0]]

Also checked:
- The collective for a gradient must be able to run during the backward pass of the earlier layers.
- The CPU must not wait.
- As soon as you return, the caller may use the gradients on its own stream, which is not always the
  default stream.
- A parameter may be frozen, used twice, or transposed. Each .grad must keep the strides that
  backward gave it, which are the strides of its parameter.
- Leave no hook behind: a later loss.backward() must send nothing.

You can assume: each .grad is None at the start. loss depends on every parameter that requires grad,
and every rank runs the same operations. No parameter has gaps between its cells. Your return value
is ignored.
"""

import torch
from torch import nn


def backward_and_average(model: nn.Module, loss: torch.Tensor) -> None:
    raise NotImplementedError
