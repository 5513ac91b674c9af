"""Build a model and load its weights, with only one copy of the weights in memory.

`build()` makes a model with random weights. The file at `path` holds the state dict of such a
model. Return the model on the CPU, with the saved values and all buffers. The budget is
1.5 times the size of the weights. A memory-mapped file does not count.

>>> import tempfile
>>> folder = tempfile.TemporaryDirectory()
>>> path = f"{folder.name}/model.pt"
>>> torch.save({"weight": torch.tensor([[1.0, 2.0]])}, path)
>>> load_model(lambda: torch.nn.Linear(2, 1, bias=False), path).weight.tolist()
[[1.0, 2.0]]
>>> folder.cleanup()

Also checked:
- The model itself, or a module at any depth, may have a buffer that is not in the file
  (persistent=False). Such a module has a method `reset_buffers()`, which makes that buffer again,
  on the default device. All other buffers are in the file.
- Each Parameter has the requires_grad that `build()` gave it.
- Weights that `build()` ties (one Parameter with two names) are still one Parameter.
- The caller will save the model to `path` again, so the model must not use the file's memory.

You can assume: `build()` names no device. The file was saved from the CPU, and has the model's
dtypes. The buffers are small, and no weight is more than a quarter of the model.
"""

from collections.abc import Callable

import torch
from torch.nn import Module


def load_model(build: Callable[[], Module], path: str) -> Module:
    raise NotImplementedError
