"""Resume training, with no second copy of the weights on the GPU.

The file at `path` holds a dict that was saved from a GPU. Load its entries "model" and "optimizer"
into `model` and `optimizer`. Return a dict of all its other entries, with their tensors on the CPU.
The code below uses too much GPU memory. Fix it.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/run.pt"
>>> model = torch.nn.Linear(2, 2, device="cuda")
>>> optimizer = torch.optim.Adam(model.parameters())
>>> states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
>>> torch.save({**states, "losses": torch.ones(2, device="cuda")}, path)
>>> {key: x.is_cpu for key, x in resume_training(model, optimizer, path).items()}
{'losses': True}
>>> folder.cleanup()

Also checked:
- The model keeps its Parameter objects, and they stay on the GPU.
- The model may have buffers, and the optimizer may have no state (plain SGD).
- The other entries may be large, and may be dicts of tensors.
- The budget for the GPU is the weights, plus the loaded optimizer state, plus half of the size of
  the weights. There is no budget for the CPU.
- The caller will save the next checkpoint to `path`, so nothing may still use the file's memory.

You can assume: the optimizer has not taken a step yet. No weight is more than a quarter of the
model, and the buffers are small.
"""

from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer


def resume_training(model: Module, optimizer: Optimizer, path: str) -> dict[str, Any]:
    checkpoint = torch.load(path)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    return checkpoint
