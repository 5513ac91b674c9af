"""Copy the next batch to the GPU while the training loop works on the current batch.

`batches` is an iterable of pinned CPU tensors. Return an iterator (for example, a generator) that
yields a GPU copy of each batch, in order. The code that uses your iterator is called the consumer.

>>> batches = [torch.full((2,), value).pin_memory() for value in (1.0, 2.0, 3.0, 4.0)]
>>> sums = []
>>> for batch in prefetch(batches):
...     torch.cuda._sleep(20_000_000)  # a slow step, so the sum runs much later
...     sums.append(batch.sum())  # the batch may be freed before the sum has read it
>>> [total.item() for total in sums]
[2.0, 4.0, 6.0, 8.0]

Also checked:
- A batch is safe to use on the stream that is current when `next()` returns that batch. That stream
  may be different for each `next()`. It must still be current after `next()`.
- At any time, the consumer may free a batch, allocate tensors, or stop early. It may also keep all
  the batches, so never overwrite a batch that you have yielded.
- The copies overlap the consumer's kernels, even if the consumer calls `loss.item()` in every step.
  The copies that the first `next()` starts do not need to overlap.
- If the consumer keeps only the latest batch, as a `for` loop does, at most three GPU batches are
  allocated at any moment. `torch.cuda.max_memory_allocated()` measures this.
- `batches` may be endless, and may be an iterator that you can loop over only once. The shapes and
  dtypes may vary.
- The CPU never waits: no synchronize, blocking copy, print or sleep.

You can assume: there is at least one batch. The code that makes the CPU batches never writes to a
batch again, but it may free the batch.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import torch


@cache
def side_stream(device: int) -> torch.cuda.Stream:
    """Return the same stream in every epoch, so that the epochs use the same memory pool.

    Call it as side_stream(torch.cuda.current_device()).
    """
    return torch.cuda.Stream(device)


def prefetch(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    raise NotImplementedError
