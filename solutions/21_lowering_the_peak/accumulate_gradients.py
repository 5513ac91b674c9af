"""Get the gradients of a large batch from micro-batches.

Have the same effect as `F.cross_entropy(model(x), targets).backward()`, and return that loss as a
float. But use memory for only `size` samples at a time. A target of -100 marks padding:
cross_entropy leaves that sample out of both the sum and the count of its mean.

>>> model = torch.nn.Linear(1, 2, bias=False)
>>> _ = torch.nn.init.zeros_(model.weight)
>>> x = torch.tensor([[2.0], [9.0], [4.0], [6.0]])
>>> round(accumulate_gradients(model, x, torch.tensor([0, -100, 0, 0]), 2), 3)
0.693
>>> model.weight.grad  # the same as from one large batch
tensor([[-2.],
        [ 2.]])

Also checked:
- The budget: at the peak, new tensors take at most twice the memory that forward and backward
  need for `size` samples. Both amounts include the gradients. x may be larger than the budget.
- size may not divide the number of samples, and may be greater than that number.
- A micro-batch may contain only padding.
- The parameters may already have gradients. Add to those gradients, as backward does.

You can assume: model(x) has shape (N, C), and targets has shape (N,). At least one target is not
-100. The model treats each sample separately, and is much smaller than its activations. x does not
require grad.
"""

import torch
import torch.nn.functional as F

from stridewise.course import also_right, mistake


def accumulate_gradients(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """Each micro-batch divides the sum of its losses by the count of the whole batch. Each backward
    frees the activations of its micro-batch before the next forward pass.
    """
    count = (targets != -100).sum()
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted, reduction="sum") / count
        loss.backward()
        total += loss.item()
    return total


@also_right
def weighted_means(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """Each mean is weighted by its share of the real targets. A micro-batch with no real target
    has no mean, so the loop skips that micro-batch.
    """
    count = (targets != -100).sum()
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        share = int((wanted != -100).sum()) / int(count)
        if share == 0:
            continue
        logits = model(part)
        loss = F.cross_entropy(logits, wanted) * share
        loss.backward()
        total += loss.item()
    return total


@also_right
def leave_out_the_padding(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The model never sees the padding. Indexing copies only one micro-batch at a time."""
    real = (targets != -100).nonzero().flatten()
    losses = []
    for rows in real.split(size):
        loss = F.cross_entropy(model(x[rows]), targets[rows]) * len(rows) / len(real)
        loss.backward()
        losses.append(loss.detach())
    return float(sum(losses))


@also_right
def checkpoint_each_micro_batch(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """There is one backward, and the checkpoints keep no activations. This fits, but every forward
    pass runs twice.
    """
    from torch.utils.checkpoint import checkpoint

    def summed(part: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(model(part), wanted, reduction="sum")

    pairs = zip(x.split(size), targets.split(size), strict=True)
    loss = sum(checkpoint(summed, *pair, use_reentrant=False) for pair in pairs)
    loss = loss / (targets != -100).sum()
    loss.backward()
    return loss.item()


@mistake(caught_by="test_every_sample_has_the_same_weight")
def mean_of_means(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The samples of a short last micro-batch count too much."""
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted) / len(x.split(size))
        loss.backward()
        total += loss.item()
    return total


@mistake(caught_by="test_padding_is_not_counted")
def count_the_padding(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """len(x) includes the padding, so the loss and the gradients are too small."""
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted, reduction="sum") / len(x)
        loss.backward()
        total += loss.item()
    return total


@mistake(caught_by="test_a_micro_batch_of_padding")
def nan_times_zero(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The mean of no losses is nan, and nan times 0 is still nan."""
    count = (targets != -100).sum()
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted) * (wanted != -100).sum() / count
        loss.backward()
        total += loss.item()
    return total


@mistake(caught_by="test_earlier_gradients_are_kept")
def divide_at_the_end(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The division also changes the gradients that were there before the call."""
    count = (targets != -100).sum()
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted, reduction="sum")
        loss.backward()
        total += loss.item()
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.grad /= count
    return total / int(count)


@mistake(caught_by="test_it_fits")
def one_backward(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The gradients are right, but the total keeps the activations of every micro-batch."""
    total = 0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        total = total + F.cross_entropy(model(part), wanted, reduction="sum")
    loss = total / (targets != -100).sum()
    loss.backward()
    return loss.item()


@mistake(caught_by="test_the_batch_is_not_copied")
def remove_the_padding_first(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """Indexing with a mask makes a copy, and here that copy is nearly as large as the batch."""
    real = targets != -100
    total = 0.0
    for part, wanted in zip(x[real].split(size), targets[real].split(size), strict=True):
        loss = F.cross_entropy(model(part), wanted, reduction="sum") / real.sum()
        loss.backward()
        total += loss.item()
    return total


@mistake(caught_by="test_many_small_micro_batches_fit")
def keep_the_logits(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The list keeps the logits of every micro-batch, only to compute the result at the end."""
    count = (targets != -100).sum()
    logits = []
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        logits.append(model(part))
        (F.cross_entropy(logits[-1], wanted, reduction="sum") / count).backward()
    return F.cross_entropy(torch.cat(logits), targets).item()


@mistake(caught_by="test_other_last_layers")
def reuse_the_logits(
    model: torch.nn.Module, x: torch.Tensor, targets: torch.Tensor, size: int
) -> float:
    """The log-probabilities are written over the logits, which saves memory. But a last layer such
    as Tanh has saved the logits for backward, and `.data` hides the write from autograd.
    """
    count = (targets != -100).sum()
    total = 0.0
    for part, wanted in zip(x.split(size), targets.split(size), strict=True):
        logits = model(part)
        logits.data.sub_(logits.data.logsumexp(dim=1, keepdim=True))
        loss = F.cross_entropy(logits, wanted, reduction="sum") / count
        loss.backward()
        total += loss.item()
    return total
