"""Gather a frozen weight, use it, and free it although autograd has saved it.

Every rank calls this with its own `x` and `shard`. The whole weight is the shards of all ranks,
joined along dimension 0 in the order of the ranks. Return `function(x, weight)`. Keep no whole
weight between forward and backward: gather it again when backward needs it.

>>> x = torch.ones(1, 64, device="cuda", requires_grad=True)
>>> shard = torch.ones(64, 64, device="cuda")
>>> before = torch.cuda.memory_allocated()
>>> y = call_with_shard(torch.nn.functional.linear, x, shard)
>>> torch.cuda.memory_allocated() - before < shard.nbytes
True
>>> y.sum().backward()
>>> x.grad[0, 0].item()  # there are 2 ranks here, so the weight has 128 rows
128.0

Also checked:
- Backward gives `x` the right gradient. `function` may save the weight, or any views of it.
- `function` runs only once, so you cannot use activation checkpointing.
- `x` may not require grad, and the call may be under `torch.no_grad()`.
- Backward frees the weight again, even if the caller still has the result. With eight calls, in a
  chain or on the same x, at most five whole weights are alive at one time, with all temporaries.

You can assume: the shards are contiguous, have the same shape, and do not change. Only `x` can
require grad. `function` returns a new tensor, which depends on `x`, and which nobody changes in
place. Backward runs at most once.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def call_with_shard(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    raise NotImplementedError
