"""Average several metrics over all the ranks, with one collective.

After an evaluation, totals[name] is the sum of one metric over this rank's samples. count is the
number of those samples. On every rank, return a dict with the mean of each metric over all the
samples of all the ranks, as a Python float.

>>> totals = {"loss": torch.tensor(6.0).cuda(), "correct": torch.tensor(3.0).cuda()}
>>> means = mean_metrics(totals, torch.tensor(4).cuda())
>>> means["loss"], means["correct"]
(1.5, 0.75)
>>> totals["loss"].item()  # still the sum of this rank
6.0

Also checked:
- The ranks may have different counts. A rank may have no samples.
- Every rank has the same names, but its dict may have them in another order.
- Call only one collective.
- The CPU waits only once. Each read of a GPU tensor is a wait, as in item() or tolist(). So is a
  synchronize(), and an ordinary copy to the GPU.

You can assume: all the tensors are scalar tensors on the GPU. The totals are float32, and count is
int64. The job has between 1 and a million samples, and float32 is precise enough.
"""

import torch


def mean_metrics(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    raise NotImplementedError
