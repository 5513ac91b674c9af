"""Gather the rows of all the ranks, although their numbers differ.

Each rank has predictions for its own samples, as the rows of the GPU tensor x. On every rank,
return a new GPU tensor with the rows of rank 0, then the rows of rank 1, and so on.

>>> x = torch.tensor([[1, 2], [3, 4]]).cuda().T
>>> result = gather_rows(x)
>>> _ = x.zero_()
>>> result.tolist()
[[1, 3], [2, 4], [1, 3], [2, 4], [1, 3], [2, 4]]

Also checked:
- The ranks may have different numbers of rows. A rank may have no rows.
- The result has the dtype of x, and every value is exact.
- The storage of the result holds only the result, and no padding.
- The rows must not pass through the CPU, as they do in all_gather_object. Their number may, and
  the CPU may wait.

You can assume: x has at least one dimension. Its dtype and its other dimensions are the same on
every rank. At least one rank has a row.
"""

import torch
import torch.distributed as dist

from stridewise.course import also_right, mistake


def gather_rows(x: torch.Tensor) -> torch.Tensor:
    """The first collective tells every rank the sizes. The outputs of the second collective are
    views of the result, so no cat is needed. NCCL allows outputs of different sizes.
    """
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    result = x.new_empty(sum(lengths), *x.shape[1:])
    dist.all_gather(list(result.split(lengths)), x.contiguous())
    return result


@also_right
def pad_to_the_longest(x: torch.Tensor) -> torch.Tensor:
    """All the ranks send the same number of rows. cat copies only the real rows."""
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    padded = x.new_empty(max(lengths), *x.shape[1:])
    padded[: len(x)] = x
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded)
    return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])


@also_right
def send_to_each_rank(x: torch.Tensor) -> torch.Tensor:
    """all_to_all sends one tensor to each rank, and here that is always x. Only the small
    numbers travel as Python objects.
    """
    lengths = [0] * dist.get_world_size()
    dist.all_gather_object(lengths, len(x))
    parts = [x.new_empty(length, *x.shape[1:]) for length in lengths]
    dist.all_to_all(parts, [x.contiguous()] * len(parts))
    return torch.cat(parts)


@mistake(caught_by="test_equal_numbers_of_rows")
def forget_the_wait(x: torch.Tensor) -> torch.Tensor:
    """The caller reads the result while the collective may still be writing to it."""
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    result = x.new_empty(sum(lengths), *x.shape[1:])
    dist.all_gather(list(result.split(lengths)), x.contiguous(), async_op=True)
    return result


@mistake(caught_by="test_different_numbers_of_rows")
def assume_equal_sizes(x: torch.Tensor) -> torch.Tensor:
    """Each rank expects its own number of rows from every other rank."""
    parts = [x.new_empty(x.shape) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, x.contiguous())
    return torch.cat(parts)


@mistake(caught_by="test_different_numbers_of_rows")
def keep_the_padding(x: torch.Tensor) -> torch.Tensor:
    """The rows that were added as padding are still in the result."""
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    padded = x.new_empty(max(lengths), *x.shape[1:])
    padded[: len(x)] = x
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded)
    return torch.cat(parts)


@mistake(caught_by="test_a_rank_with_no_rows")
def return_early(x: torch.Tensor) -> torch.Tensor:
    """A rank with no rows must still call the collectives, or the other ranks wait for it."""
    if len(x) == 0:
        return x.clone()
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    result = x.new_empty(sum(lengths), *x.shape[1:])
    dist.all_gather(list(result.split(lengths)), x.contiguous())
    return result


@mistake(caught_by="test_any_layout")
def send_x_as_it_is(x: torch.Tensor) -> torch.Tensor:
    """all_gather raises an error if x is transposed, or has gaps."""
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    result = x.new_empty(sum(lengths), *x.shape[1:])
    dist.all_gather(list(result.split(lengths)), x)
    return result


@mistake(caught_by="test_the_result_owns_its_memory")
def slice_a_larger_buffer(x: torch.Tensor) -> torch.Tensor:
    """The result is a view, which keeps the whole buffer alive."""
    count = torch.tensor([len(x)], device=x.device)
    counts = [torch.empty_like(count) for _ in range(dist.get_world_size())]
    dist.all_gather(counts, count)
    lengths = torch.cat(counts).tolist()
    result = x.new_empty(len(lengths) * max(lengths), *x.shape[1:])[: sum(lengths)]
    dist.all_gather(list(result.split(lengths)), x.contiguous())
    return result


@mistake(caught_by="test_the_rows_stay_on_the_gpu")
def send_objects(x: torch.Tensor) -> torch.Tensor:
    """Every row is copied to the CPU and back, several times."""
    parts = [x] * dist.get_world_size()
    dist.all_gather_object(parts, x.cpu().tolist())
    return torch.tensor([row for part in parts for row in part], dtype=x.dtype, device=x.device)
