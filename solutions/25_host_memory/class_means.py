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
from itertools import chain

import torch

from stridewise.course import also_right, mistake

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def class_means(batches: Batches, classes: int) -> torch.Tensor:
    """A mean needs only a sum and a count, and those do not grow with the number of batches.

    The sums are float64, because a large float32 sum loses digits of each new sample.
    """
    sums, counts = None, torch.zeros(classes, dtype=torch.int64)
    for features, labels in batches:
        if sums is None:
            sums = torch.zeros(classes, features.shape[1], dtype=torch.float64)
        sums.index_add_(0, labels, features.detach().double())
        counts += torch.bincount(labels, minlength=classes)
    return (sums / counts.clamp(min=1).unsqueeze(1)).float()


@also_right
def multiply_by_one_hot(batches: Batches, classes: int) -> torch.Tensor:
    """A matrix product adds up the rows of each class. float64 loses less in a very long sum."""
    sums = counts = 0
    for features, labels in batches:
        members = torch.nn.functional.one_hot(labels, classes).double().T
        sums = sums + members @ features.detach().double()
        counts = counts + members.sum(1, keepdim=True)
    return (sums / counts.clamp(min=1)).float()


@also_right
def update_each_mean(batches: Batches, classes: int) -> torch.Tensor:
    """Each batch moves the mean of a class, in proportion to the number of new samples."""
    means, counts = None, [0] * classes
    with torch.no_grad():
        for features, labels in batches:
            if means is None:
                means = torch.zeros(classes, features.shape[1])
            for label in labels.unique().tolist():
                rows = features[labels == label]
                counts[label] += len(rows)
                means[label] += (rows - means[label]).sum(0) / counts[label]
    return means


@mistake(caught_by="test_memory_does_not_grow", starter=True)
def joins_every_batch(batches: Batches, classes: int) -> torch.Tensor:
    """The list holds the whole dataset, and cat makes a second copy of the dataset."""
    pairs = list(batches)
    features = torch.cat([pair[0] for pair in pairs]).detach()
    labels = torch.cat([pair[1] for pair in pairs])
    means = torch.zeros(classes, features.shape[1])
    for label in labels.unique():
        means[label] = features[labels == label].mean(0)
    return means


@mistake(caught_by="test_memory_does_not_grow")
def keeps_the_sums_of_each_batch(batches: Batches, classes: int) -> torch.Tensor:
    """Each item of the list is smaller than a batch, but the list still grows with the dataset."""
    sums, counts = [], 0
    for features, labels in batches:
        zeros = torch.zeros(classes, features.shape[1])
        sums.append(zeros.index_add_(0, labels, features.detach()))
        counts += torch.bincount(labels, minlength=classes)
    return sum(sums) / counts.clamp(min=1).unsqueeze(1)


@mistake(caught_by="test_no_graph_keeps_the_batches")
def detaches_at_the_end(batches: Batches, classes: int) -> torch.Tensor:
    """The autograd graph of the sum grows with every batch, and keeps every batch alive."""
    sums = counts = 0
    for features, labels in batches:
        sums = sums + torch.zeros(classes, features.shape[1]).index_add(0, labels, features)
        counts += torch.bincount(labels, minlength=classes)
    return sums.detach() / counts.clamp(min=1).unsqueeze(1)


@mistake(caught_by="test_every_sample_has_the_same_weight")
def mean_of_means(batches: Batches, classes: int) -> torch.Tensor:
    """Every batch gets the same weight, even if it has only one sample of the class."""
    means = seen = 0
    for features, labels in batches:
        sums = torch.zeros(classes, features.shape[1]).index_add_(0, labels, features.detach())
        counts = torch.bincount(labels, minlength=classes).unsqueeze(1)
        means = means + sums / counts.clamp(min=1)
        seen = seen + (counts > 0)
    return means / seen.clamp(min=1)


@mistake(caught_by="test_one_batch")
def adds_through_an_index(batches: Batches, classes: int) -> torch.Tensor:
    """If a label occurs twice in a batch, `sums[labels] += features` adds only one of its rows."""
    sums, counts = None, 0
    for features, labels in batches:
        if sums is None:
            sums = torch.zeros(classes, features.shape[1])
        sums[labels] += features.detach()
        counts += torch.bincount(labels, minlength=classes)
    return sums / counts.clamp(min=1).unsqueeze(1)


@mistake(caught_by="test_memory_does_not_grow")
def counts_at_the_end(batches: Batches, classes: int) -> torch.Tensor:
    """The labels of one batch are small, but the list of all the labels grows with the dataset."""
    sums, all_labels = None, []
    for features, labels in batches:
        if sums is None:
            sums = torch.zeros(classes, features.shape[1])
        sums.index_add_(0, labels, features.detach())
        all_labels.append(labels)
    counts = torch.bincount(torch.cat(all_labels), minlength=classes)
    return sums / counts.clamp(min=1).unsqueeze(1)


@mistake(caught_by="test_no_batch_is_lost")
def looks_at_the_first_batch(batches: Batches, classes: int) -> torch.Tensor:
    """next() takes the first batch out of a generator, so the loop starts at the second batch."""
    first, _ = next(iter(batches))
    sums, counts = torch.zeros(classes, first.shape[1], dtype=torch.float64), torch.zeros(classes)
    for features, labels in batches:
        sums.index_add_(0, labels, features.detach().double())
        counts += torch.bincount(labels, minlength=classes)
    return (sums / counts.clamp(min=1).unsqueeze(1)).float()


@mistake(caught_by="test_no_batch_is_lost")
def counts_in_a_first_loop(batches: Batches, classes: int) -> torch.Tensor:
    """The first loop uses up a generator, so the second loop gets no batch."""
    counts = torch.zeros(classes, dtype=torch.int64)
    for features, labels in batches:
        counts += torch.bincount(labels, minlength=classes)
        width = features.shape[1]
    sums = torch.zeros(classes, width, dtype=torch.float64)
    for features, labels in batches:
        sums.index_add_(0, labels, features.detach().double())
    return (sums / counts.clamp(min=1).unsqueeze(1)).float()


@mistake(caught_by="test_a_long_sum_stays_accurate")
def adds_in_float32(batches: Batches, classes: int) -> torch.Tensor:
    """Each addition is rounded. After a million samples, the mean can be wrong by 1%."""
    sums, counts = None, torch.zeros(classes, dtype=torch.int64)
    for features, labels in batches:
        if sums is None:
            sums = torch.zeros(classes, features.shape[1])
        sums.index_add_(0, labels, features.detach())
        counts += torch.bincount(labels, minlength=classes)
    return sums / counts.clamp(min=1).unsqueeze(1)


@mistake(caught_by="test_a_list_gives_the_same_means")
def puts_the_first_batch_back(batches: Batches, classes: int) -> torch.Tensor:
    """next() took the first batch out of a generator. But a list still has that batch."""
    first = next(iter(batches))
    sums, counts = torch.zeros(classes, first[0].shape[1], dtype=torch.float64), 0
    for features, labels in chain([first], batches):
        sums.index_add_(0, labels, features.detach().double())
        counts += torch.bincount(labels, minlength=classes)
    return (sums / counts.clamp(min=1).unsqueeze(1)).float()
