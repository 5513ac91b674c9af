"""Remove the hidden waits from an evaluation loop.

`batches` yields pairs of GPU tensors, (logits, labels). A label of -100 marks padding. Return two
Python ints: how many labels equal the argmax of their logits, and how many labels are not padding.
The code below counts correctly, but the CPU waits several times in each batch. Fix that.

>>> def batches():
...     logits, labels = torch.eye(3).cuda(), torch.tensor([0, 2, -100]).cuda()
...     torch.cuda._sleep(1_000_000_000)  # keeps the GPU busy, as a model would
...     yield logits, labels
...     print("GPU finished:", torch.cuda.current_stream().query())
>>> correct, counted = count_correct(batches())  # the CPU does not wait in the loop
GPU finished: False
>>> correct, counted
(1, 2)

Also checked:
- Before `batches` has ended, the CPU must not wait, print a tensor or sleep.
- After the loop, the CPU may wait. But the number of waits must not grow with the number of
  batches.
- You can loop over `batches` only once. The logits of all the batches do not fit on the GPU.

You can assume: there is at least one batch. logits has shape (N, classes). labels is int64, with
shape (N,). N may differ between batches. Each label is -100 or the index of a class. Each row of
logits has only one largest value. When you take a pair, the model's work for that pair is queued on
the current stream.
"""

from collections.abc import Iterable

import torch

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def count_correct(batches: Batches) -> tuple[int, int]:
    correct = counted = 0
    for logits, labels in batches:
        real = labels != -100
        if real.any():
            hits = logits.argmax(1)[real] == labels[real]
            correct += hits.sum().item()
            counted += len(hits)
    return correct, counted
