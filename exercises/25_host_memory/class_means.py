"""Compute the mean features of each class, for a dataset that does not fit in RAM.

batches yields pairs (features, labels). features has shape (B, D), and labels has shape (B,).
Return a float32 tensor of shape (classes, D). Row c is the mean of the features of all the samples
with label c. The code below keeps every batch. Fix it.

>>> def batches():
...     yield torch.tensor([[1.0], [2.0], [8.0]]), torch.tensor([0, 0, 2])
...     yield torch.tensor([[6.0]]), torch.tensor([0])
>>> class_means(batches(), 3).tolist()
[[3.0], [0.0], [8.0]]

Also checked:
- Your peak memory is at most the size of 12 batches, for any number of batches. The size of a batch
  includes its labels. In that check, there are at most 16 classes, and the result is at most half
  as large as one batch.
- batches may be a list, or a generator that you can loop over only once.
- B may differ between batches. A class may have very many samples.
- The row of a class with no samples is all zeros.
- features may require grad. The result does not require grad.

You can assume: there is at least one batch. features is float32. labels is int64, with values from
0 to classes - 1.
"""

from collections.abc import Iterable

import torch

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def class_means(batches: Batches, classes: int) -> torch.Tensor:
    pairs = list(batches)
    features = torch.cat([pair[0] for pair in pairs]).detach()
    labels = torch.cat([pair[1] for pair in pairs])
    means = torch.zeros(classes, features.shape[1])
    for label in labels.unique():
        means[label] = features[labels == label].mean(0)
    return means
