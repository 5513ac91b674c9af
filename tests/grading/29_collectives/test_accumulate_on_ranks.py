import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from stridewise.checks import (
    SLACK,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
)
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import assert_no_race, launched_during, on_every_rank, simulated_job

SIMULATED = True
RANKS = 3

HINTS = [
    'Read "Accumulating gradients with no_sync". By which number does DDP divide the gradients, '
    "and by which number should they be divided?",
    "Add the numbers of rows over the ranks, with one all_reduce. Run every micro-batch but the "
    "last inside no_sync, with both its forward and its backward.",
    "Multiply the sum of each micro-batch's losses by dist.get_world_size() / samples, where "
    "samples is the number of rows in the whole job. Call backward inside the loop.",
]

COLLECTIVES = {"all_reduce", "all_gather", "all_to_all", "reduce_scatter", "barrier"}
COLLECTIVES |= {"broadcast", "reduce", "gather", "scatter"}


class Losses(nn.Module):
    def __init__(self, copies=1):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.5, -1.0]))
        self.frozen = nn.Parameter(torch.tensor([0.25]), requires_grad=False)
        self.copies = copies  # makes the activations larger

    def forward(self, rows):
        errors = (rows * self.weight).sum(1, keepdim=True) + self.frozen
        return errors.repeat(1, self.copies).square().mean(1)


def wrapped(copies=1, **options):
    # Every rank makes the same weights, so DDP does not need to send them.
    return DistributedDataParallel(Losses(copies).cuda(), init_sync=False, **options)


def rows_of(rank, count):
    return torch.arange(2.0 * count).view(count, 2) / 4 + rank


def compare(accumulate_on_ranks, sizes, **options):
    rows = [rows_of(rank, sum(own)) for rank, own in enumerate(sizes)]
    (whole := Losses())(torch.cat(rows)).mean().backward()

    def program(rank, gpu):
        model = wrapped(**options)
        accumulate_on_ranks(model, list(rows[rank].cuda().split(sizes[rank])))
        assert_type(model.module.weight.grad, torch.Tensor, name="weight.grad")
        seen = model.module.weight.grad.cpu()
        assert_no_race(gpu)
        return seen

    for rank, seen in enumerate(on_every_rank(len(sizes), program)):
        assert_values(seen, whole.weight.grad, f"rank {rank}'s weight.grad", close=True)


def test_equal_micro_batches(accumulate_on_ranks):
    """Every rank must get the gradient of the mean loss over the whole job.

    DDP sends the gradients only in a backward pass whose forward pass was outside no_sync. It adds
    them, and divides the sum by the number of ranks.
    """
    compare(accumulate_on_ranks, [[2, 2], [2, 2]])


def test_the_gradients_are_sent_once(accumulate_on_ranks):
    """The gradients are right, but more micro-batches need more collectives.

    Put both forward and backward inside no_sync, for every micro-batch but the last. Add the
    numbers of rows on this rank before you send them.
    """

    def collectives(order):
        with simulated_job(RANKS) as gpu:
            model, parts = wrapped(), rows_of(0, 4).cuda().chunk(4)
            with launched_during(gpu) as operations:
                accumulate_on_ranks(model, [parts[at] for at in order])
        return sum(operation.name in COLLECTIVES for operation in operations)

    if (four := collectives([0, 1, 2, 3])) > (one := collectives([0])):
        fail(f"The number of collectives is {four} for four micro-batches, and {one} for one")
    if (three := collectives([0, 1, 0])) > one:
        fail(f"The number of collectives is {three} for the list [a, b, a], and {one} for [a]")


def unequal():
    yield "micro-batches of 3 and 1 rows, and of 1 and 1", {"sizes": [[3, 1], [1, 1]]}
    yield (
        "1, 3 and 2 micro-batches, and gradient_as_bucket_view=True",
        {"sizes": [[2], [1, 3, 1], [2, 1]], "gradient_as_bucket_view": True},
    )


@for_each(unequal)
def test_every_sample_has_the_same_weight(accumulate_on_ranks, sizes, **options):
    """Your code is right for equal micro-batches, but not when their sizes or numbers differ.

    Divide the sum of the losses by the number of rows in the whole job. No rank knows that number
    without a collective. Every rank must call the same collectives, however many micro-batches it
    has.
    """
    compare(accumulate_on_ranks, sizes, **options)


def test_one_micro_batch_at_a_time(accumulate_on_ranks):
    """The gradients are right, but the activations of several micro-batches are alive together.

    A loss keeps its activations alive until its backward runs. Call backward for each micro-batch
    before the next forward pass.
    """
    with simulated_job(RANKS):
        model, parts = wrapped(2**14), list(rows_of(0, 8).cuda().chunk(4))
        with model.no_sync(), assert_fits_in(2**30, device="cuda") as one:
            model(parts[0]).sum().backward()
        model.zero_grad()
        with assert_fits_in(one.peak_bytes + SLACK, device="cuda"):
            accumulate_on_ranks(model, parts)


def test_the_model_works_as_before(accumulate_on_ranks):
    """The gradients are right, but your code changed something else.

    Leave the parameters and the list as they were. The `with` block of no_sync turns sending on
    again when it ends.
    """
    with simulated_job(RANKS) as gpu:
        model, parts = wrapped(), list(rows_of(0, 4).cuda().chunk(2))
        with assert_unchanged(["model.weight.grad"], model=model.module, micro_batches=parts):
            accumulate_on_ranks(model, parts)
        with launched_during(gpu) as operations:
            model(parts[0]).sum().backward()
        if not any(operation.name == "all_reduce" for operation in operations):
            fail("The next backward pass does not average the gradients")


def plain_run(accumulate_on_ranks):
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False).cuda())
    accumulate_on_ranks(model, list(torch.tensor([[1.0], [1.0], [1.0], [9.0]]).cuda().split(3)))
    return round(model.module.weight.grad.item(), 3), 3.0


def under_ddp(accumulate_on_ranks, micro_batches):
    accumulate_on_ranks(model := wrapped(), micro_batches)
    return {"weight.grad": model.module.weight.grad.cpu()}


@generator(use=under_ddp, close=True, runs=2)
def inputs(draw):
    draw.note("All three ranks have these micro-batches.")
    sizes = [draw.integer(1, 3) for _ in range(draw.integer(1, 4))]
    return {"micro_batches": [draw.layout(rows_of(*pair).cuda()) for pair in enumerate(sizes)]}
