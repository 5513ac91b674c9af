import torch

from stridewise.checks import (
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
)
from stridewise.checks.streams import (
    assert_no_race,
    busy,
    launched_during,
    on_every_rank,
    simulated_job,
)

SIMULATED = True
RANKS = 3

HINTS = [
    "A collective sends one tensor, and no names. How can one tensor hold all the numbers?",
    "Add the totals and the counts over the ranks first, and divide afterwards. Each metric must "
    "have the same place in the tensor on every rank.",
    "Sort the names. Stack the totals and count.float(), call all_reduce on that tensor, and read "
    "it with one tolist(). Then divide in Python.",
]

COLLECTIVES = {"all_reduce", "all_gather", "all_to_all", "reduce_scatter", "barrier"}
COLLECTIVES |= {"broadcast", "reduce", "gather", "scatter"}


def on_the_gpu(totals, count):
    totals = {name: torch.tensor(float(total)).cuda() for name, total in totals.items()}
    return totals, torch.tensor(count).cuda()


def compare(mean_metrics, totals, counts):
    def program(rank, gpu):
        arguments = on_the_gpu(totals[rank], counts[rank])
        busy()
        means = mean_metrics(*arguments)
        assert_no_race(gpu)
        return means

    for rank, means in enumerate(on_every_rank(len(counts), program)):
        assert_type(means, dict)
        if set(means) != set(totals[0]):
            fail(f"The result has the keys {list(means)}, and should have {list(totals[0])}")
        for name, mean in means.items():
            label = f"the mean of {name!r} on rank {rank}"
            assert_type(mean, float, name=label)
            wanted = sum(own[name] for own in totals) / sum(counts)
            assert_values(torch.tensor(mean), torch.tensor(wanted), label, close=True)


def jobs():
    for counts in ([4, 4], [5, 1, 2], [0, 3001]):
        totals = [
            {"correct": count // 2, "loss": count * (rank - 0.3)}
            for rank, count in enumerate(counts)
        ]
        yield f"the counts {counts}", {"totals": totals, "counts": counts}


def test_there_is_no_race(mean_metrics):
    """Your code uses a tensor while a collective may still be using it.

    With async_op=True, call wait() on the handle first. Reading a tensor makes the CPU wait only
    for the current stream.
    """
    with simulated_job(RANKS) as gpu:
        mean_metrics(*on_the_gpu({"loss": 6}, 4))
        assert_no_race(gpu)


@for_each(jobs)
def test_the_means(mean_metrics, totals, counts):
    """Every rank must get the mean over all the samples of the job.

    That mean is the sum of all the totals, divided by the sum of all the counts. The mean of the
    ranks' own means is different if the counts differ.
    """
    compare(mean_metrics, totals, counts)


def test_the_order_of_the_names(mean_metrics):
    """The means are wrong when the ranks have their names in different orders.

    A collective adds the numbers that have the same place in the tensor. It does not see the names.
    So every rank must put the metrics in the same order.
    """
    totals = [{"loss": 1, "correct": 20, "top5": 300}, {"top5": 500, "loss": 3, "correct": 40}]
    compare(mean_metrics, totals, [2, 2])


def sizes():
    yield "three metrics", {"totals": {"loss": 6, "correct": 3, "top5": 4}}
    yield "one metric", {"totals": {"loss": 6}}


@for_each(sizes)
def test_the_inputs_stay(mean_metrics, totals):
    """The means are right, but your code changed its inputs.

    all_reduce writes the sum into its argument. Give it a new tensor.
    """
    with simulated_job(RANKS):
        totals, count = on_the_gpu(totals, 4)
        with assert_unchanged(totals=totals, count=count):
            mean_metrics(totals, count)


@for_each(sizes)
def test_one_collective(mean_metrics, totals):
    """The means are right, but your code does not call exactly one collective.

    Each collective takes time to start. Put the totals and the count into one tensor.
    """
    with simulated_job(RANKS) as gpu:
        arguments = on_the_gpu(totals, 4)
        with launched_during(gpu) as operations:
            mean_metrics(*arguments)
        called = [operation.name for operation in operations if operation.name in COLLECTIVES]
        if len(called) != 1:
            fail(f"These collectives ran: {', '.join(called)}")


@for_each(sizes)
def test_one_wait(mean_metrics, totals):
    """The means are right, but the CPU waits more than once.

    The CPU waits each time that it reads a GPU tensor, even to print it. torch.tensor([...]) reads
    each tensor in its list. Join the numbers on the GPU, and read them together at the end.
    """
    with simulated_job(RANKS) as gpu:
        arguments = on_the_gpu(totals, 4)
        before = len(gpu.timeline.stalls)
        busy()
        mean_metrics(*arguments)
        stalls = gpu.timeline.stalls[before:]
        if len(stalls) > 1:
            lines = dict.fromkeys(f"`{stall.line.code}`" for stall in stalls)
            fail(f"The CPU waits {len(stalls)} times, at {' and at '.join(lines)}")


def plain_run(mean_metrics):
    return mean_metrics(*on_the_gpu({"loss": 6, "correct": 3}, 4)), {"loss": 1.5, "correct": 0.75}


def as_tensors(mean_metrics, totals, count):
    return {
        "result": {name: torch.tensor(mean) for name, mean in mean_metrics(totals, count).items()}
    }


@generator(use=as_tensors, close=True, runs=10)
def inputs(draw):
    draw.note("All three ranks have these inputs.")
    names = draw.order(["loss", "count", "top5", "error"])[: draw.integer(1, 4)]
    totals = {name: draw.choice(1.0, 0.0, -2.5, 70000.25) for name in names}
    totals, count = on_the_gpu(totals, draw.choice(1, 7, 300_001))
    return {"totals": totals, "count": count}
