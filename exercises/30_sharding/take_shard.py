"""Copy one rank's shard out of a whole weight, so that the whole weight can be freed.

Divide `weight` along dimension 0. Every rank gets the same number of rows: the smallest number that
is enough. Rank 0 gets the first rows, rank 1 the next rows, and so on. Rows past the end of the
weight are zeros. Return the shard of `rank`.

>>> weight = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
>>> [take_shard(weight, rank, 4).tolist() for rank in range(4)]
[[1.0, 2.0], [3.0, 4.0], [5.0, 0.0], [0.0, 0.0]]
>>> take_shard(weight, 0, 4).untyped_storage().nbytes()
8

Also checked:
- The shard is contiguous, and has the dtype and the device of the weight.
- The shard has its own storage, which is no larger than the shard.
- The weight may require grad. The shard must not, because its graph would keep the weight alive.
- Allocate at most three times the size of the shard, in total.
"""

import torch


def take_shard(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    raise NotImplementedError
