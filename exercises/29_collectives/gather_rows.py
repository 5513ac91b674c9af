"""Gather the rows of all the ranks, although their numbers differ.

Each rank has predictions for its own samples, as the rows of the GPU tensor x. On every rank,
return a new GPU tensor with the rows of rank 0, then the rows of rank 1, and so on.

>>> x = torch.tensor([[1, 2], [3, 4]]).cuda().T
>>> result = gather_rows(x)
>>> _ = x.zero_()
>>> result.tolist()
[[1, 3], [2, 4], [1, 3], [2, 4], [1, 3], [2, 4]]

Also checked:
- The ranks may have different numbers of rows. A rank may have no rows.
- The result has the dtype of x, and every value is exact.
- The storage of the result holds only the result, and no padding.
- The rows must not pass through the CPU, as they do in all_gather_object. Their number may, and
  the CPU may wait.

You can assume: x has at least one dimension. Its dtype and its other dimensions are the same on
every rank. At least one rank has a row.
"""

import torch


def gather_rows(x: torch.Tensor) -> torch.Tensor:
    raise NotImplementedError
