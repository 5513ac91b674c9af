"""Run a list of blocks, with one checkpoint for each block.

Pass x through the blocks in order, and return the last result. To save memory, do not keep the
activations inside a block. Backward must compute them again, one block at a time.

>>> import weakref
>>> block, inner = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2)), []
>>> def watch(layer, args, out):
...     inner.append(weakref.ref(out.untyped_storage()))
>>> handle = block[1].register_forward_hook(watch)
>>> result = checkpoint_each([block, nn.Linear(2, 2)], torch.ones(8, 2))
>>> inner[0]() is None  # the output of Tanh has been freed
True
>>> result.sum().backward()
>>> block[0].weight.grad is None
False

Also checked:
- The gradients are the same as without checkpointing, even if x needs no gradient.
- A block may use dropout. With the same seed, it drops the same elements as in an ordinary call.
- A block may be frozen, or in eval mode. The same block may be in the list more than once.
- If the caller overwrites x before backward, backward raises an error or uses the old values.

You can assume: there is at least one block, and the blocks have no buffers. x is a float tensor.
"""

import torch
from torch import nn


def checkpoint_each(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    raise NotImplementedError
