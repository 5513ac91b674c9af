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
import torch.distributed as dist

from stridewise.course import also_right, mistake


def mean_metrics(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """stack copies the numbers into one new tensor, so all_reduce does not change the inputs. A
    collective sends no names, so every rank sorts the names to get the same order.
    """
    names = sorted(totals)
    packed = torch.stack([*(totals[name] for name in names), count.float()])
    dist.all_reduce(packed)
    *sums, samples = packed.tolist()
    return {name: total / samples for name, total in zip(names, sums, strict=True)}


@also_right
def gather_a_table(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """Every rank gets one row from each rank, and adds the rows on the CPU."""
    names = sorted(totals, reverse=True)
    row = count.new_empty(len(names) + 1, dtype=torch.float64)
    row[0] = count
    for place, name in enumerate(names, 1):
        row[place] = totals[name]
    rows = [torch.empty_like(row) for _ in range(dist.get_world_size())]
    dist.all_gather(rows, row)
    sums = torch.stack(rows).cpu().sum(0)
    return {name: float(sums[place] / sums[0]) for place, name in enumerate(names, 1)}


@also_right
def average_then_divide(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """AVG divides the totals and the count by the same number, so their ratio stays the same.
    wait() does not make the CPU wait.
    """
    names = sorted(totals)
    packed = torch.cat([count.view(1), *(totals[name].view(1) for name in names)])
    dist.all_reduce(packed, dist.ReduceOp.AVG, async_op=True).wait()
    means = (packed[1:] / packed[0]).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    return dict(zip(names, means.tolist(), strict=True))


@mistake(caught_by="test_the_means")
def mean_of_means(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """A rank with few samples gets the same weight as a rank with many samples."""
    names = sorted(totals)
    packed = torch.stack([totals[name] for name in names]) / count
    dist.all_reduce(packed, dist.ReduceOp.AVG)
    return dict(zip(names, packed.tolist(), strict=True))


@mistake(caught_by="test_the_means")
def only_rank_0(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """reduce gives the sum only to rank 0. The other ranks keep their own numbers."""
    names = sorted(totals)
    packed = torch.stack([*(totals[name] for name in names), count.float()])
    dist.reduce(packed, 0)
    *sums, samples = packed.tolist()
    return {name: total / samples for name, total in zip(names, sums, strict=True)}


@mistake(caught_by="test_there_is_no_race")
def forget_the_wait(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """tolist() waits for the current stream, but the collective is on another stream."""
    names = sorted(totals)
    packed = torch.stack([*(totals[name] for name in names), count.float()])
    dist.all_reduce(packed, async_op=True)
    *sums, samples = packed.tolist()
    return {name: total / samples for name, total in zip(names, sums, strict=True)}


@mistake(caught_by="test_the_order_of_the_names")
def in_the_order_of_the_dict(
    totals: dict[str, torch.Tensor], count: torch.Tensor
) -> dict[str, float]:
    """If two ranks have different orders, one rank's loss is added to another rank's accuracy."""
    names = list(totals)
    packed = torch.stack([*(totals[name] for name in names), count.float()])
    dist.all_reduce(packed)
    *sums, samples = packed.tolist()
    return {name: total / samples for name, total in zip(names, sums, strict=True)}


@mistake(caught_by="test_the_inputs_stay")
def reduce_the_inputs(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """all_reduce writes to its argument, so the caller's totals change."""
    for tensor in (count, *(totals[name] for name in sorted(totals))):
        dist.all_reduce(tensor)
    return {name: (total / count).item() for name, total in totals.items()}


@mistake(caught_by="test_one_collective")
def send_the_count_alone(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """The count has another dtype, but it can travel as a float with the totals."""
    names = sorted(totals)
    packed, samples = torch.stack([totals[name] for name in names]), count.clone()
    dist.all_reduce(packed)
    dist.all_reduce(samples)
    return dict(zip(names, (packed / samples).tolist(), strict=True))


@mistake(caught_by="test_one_wait")
def read_each_number(totals: dict[str, torch.Tensor], count: torch.Tensor) -> dict[str, float]:
    """Each item() is one more copy to the CPU, and one more wait."""
    names = sorted(totals)
    packed = torch.stack([*(totals[name] for name in names), count.float()])
    dist.all_reduce(packed)
    *sums, samples = (number.item() for number in packed)
    return {name: total / samples for name, total in zip(names, sums, strict=True)}
