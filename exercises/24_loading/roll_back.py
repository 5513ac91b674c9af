"""Go back to an earlier checkpoint, on a GPU that is almost full.

The loss has suddenly become very large, so you want to continue from an earlier checkpoint. The
file at `path` holds a dict that was saved from the GPU. Load its entries "model" and "optimizer"
into `model` and `optimizer`. The optimizer may already have state on the GPU.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/run.pt"
>>> model = torch.nn.Linear(2, 2, device="cuda")
>>> optimizer = torch.optim.Adam(model.parameters())
>>> torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
>>> model(torch.ones(2, device="cuda")).sum().backward()
>>> optimizer.step()
>>> optimizer.zero_grad()
>>> _ = roll_back(model, optimizer, path)
>>> len(optimizer.state)  # the file was saved before the first step
0
>>> folder.cleanup()

Also checked:
- The model keeps its Parameter objects, and the optimizer can go on training them.
- The model's buffers, and the settings of each parameter group (such as the learning rate), also go
  back to their saved values.
- The budget for the GPU is what the model and the optimizer use before the call, plus half of the
  size of the weights. There is no budget for the CPU.
- The caller will save the next checkpoint to `path`, so nothing may still use the file's memory.
  The caller may then go back to that checkpoint too.

You can assume: the model has no gradients, and no weight is more than a quarter of the model. The
saved state is no larger than the optimizer's present state. What you return is ignored.
"""

import torch
from torch.nn import Module
from torch.optim import Optimizer


def roll_back(model: Module, optimizer: Optimizer, path: str) -> None:
    raise NotImplementedError
