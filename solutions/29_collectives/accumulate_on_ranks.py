"""Accumulate gradients under DDP, and give every sample the same weight.

model is wrapped in DDP. model(part) returns one loss for each row of a micro-batch. Run forward and
backward on this rank's micro_batches. Afterwards, on every rank, each .grad must be the gradient of
the mean loss over all the rows of all the ranks.

>>> model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).cuda())
>>> rows = torch.tensor([[1.0], [1.0], [1.0], [9.0]]).cuda()
>>> _ = accumulate_on_ranks(model, list(rows.split(3)))
>>> round(model.module.weight.grad.item(), 3)
3.0

Also checked:
- The micro-batches may have different sizes, and the ranks may have different numbers of them.
- Several micro-batches need no more collectives than one micro-batch does.
- The activations of only one micro-batch are alive at a time.
- After the call, an ordinary backward pass averages the gradients, as it did before.

You can assume: every rank has a micro-batch, and every micro-batch has a row. Each .grad is None at
the start. The model has no module buffers. Your return value is ignored.
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from stridewise.course import also_right, mistake


def accumulate_on_ranks(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """Each loss is divided by the number of samples in the whole job. DDP also divides by the
    number of ranks, so `scale` multiplies by that number. Each rank sends its gradients once,
    however many micro-batches it has.
    """
    samples = torch.tensor(sum(map(len, micro_batches)), device="cuda")
    dist.all_reduce(samples)
    scale = dist.get_world_size() / samples
    with model.no_sync():
        for part in micro_batches[:-1]:
            (model(part).sum() * scale).backward()
    (model(micro_batches[-1]).sum() * scale).backward()


@also_right
def scale_afterwards(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """The gradients of the summed losses are averaged over the ranks. Dividing them by the
    average count gives the mean.
    """
    for left, part in zip(reversed(range(len(micro_batches))), micro_batches, strict=True):
        if left:
            with model.no_sync():
                model(part).sum().backward()
        else:
            model(part).sum().backward()
    count = micro_batches[0].new_full((), sum(map(len, micro_batches)), dtype=torch.float32)
    dist.all_reduce(count, dist.ReduceOp.AVG)
    for p in model.parameters():
        if p.grad is not None:
            p.grad /= count


@also_right
def send_the_gradients_yourself(
    model: DistributedDataParallel, micro_batches: list[torch.Tensor]
) -> None:
    """DDP sends nothing. This is right, but the collectives do not overlap backward."""
    counts = [0] * dist.get_world_size()
    dist.all_gather_object(counts, sum(map(len, micro_batches)))
    with model.no_sync():
        for part in micro_batches:
            (model(part).sum() / sum(counts)).backward()
    for p in model.parameters():
        if p.grad is not None:
            p.grad = p.grad.contiguous()
            dist.all_reduce(p.grad)


@mistake(caught_by="test_equal_micro_batches")
def never_send(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """The last micro-batch is inside no_sync too, so each rank keeps its own gradients."""
    samples = torch.tensor(sum(map(len, micro_batches)), device="cuda")
    dist.all_reduce(samples)
    scale = dist.get_world_size() / samples
    with model.no_sync():
        for part in micro_batches:
            (model(part).sum() * scale).backward()


@mistake(caught_by="test_equal_micro_batches")
def divide_twice(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """DDP divides by the number of ranks again, so the gradients are too small."""
    samples = torch.tensor(sum(map(len, micro_batches)), device="cuda")
    dist.all_reduce(samples)
    scale = 1 / samples
    with model.no_sync():
        for part in micro_batches[:-1]:
            (model(part).sum() * scale).backward()
    (model(micro_batches[-1]).sum() * scale).backward()


@mistake(caught_by="test_the_gradients_are_sent_once")
def only_backward_inside(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """DDP decides in the forward pass whether it will send, so every backward sends."""
    samples = torch.tensor(sum(map(len, micro_batches)), device="cuda")
    dist.all_reduce(samples)
    scale = dist.get_world_size() / samples
    for part in micro_batches[:-1]:
        loss = model(part).sum() * scale
        with model.no_sync():
            loss.backward()
    (model(micro_batches[-1]).sum() * scale).backward()


@mistake(caught_by="test_every_sample_has_the_same_weight")
def count_only_this_rank(model: DistributedDataParallel, micro_batches: list[torch.Tensor]) -> None:
    """A sample on a rank with few samples gets too much weight."""
    scale = 1 / sum(map(len, micro_batches))
    with model.no_sync():
        for part in micro_batches[:-1]:
            (model(part).sum() * scale).backward()
    (model(micro_batches[-1]).sum() * scale).backward()


@mistake(caught_by="test_one_micro_batch_at_a_time")
def join_the_micro_batches(
    model: DistributedDataParallel, micro_batches: list[torch.Tensor]
) -> None:
    """One large batch has all the activations at the same time."""
    samples = torch.tensor(sum(map(len, micro_batches)), device="cuda")
    dist.all_reduce(samples)
    scale = dist.get_world_size() / samples
    (model(torch.cat(micro_batches)).sum() * scale).backward()
