"""Copy one rank's shard out of a whole weight, so that the whole weight can be freed.

Divide `weight` along dimension 0. Every rank gets the same number of rows: the smallest number that
is enough. Rank 0 gets the first rows, rank 1 the next rows, and so on. Rows past the end of the
weight are zeros. Return the shard of `rank`.

>>> weight = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
>>> [take_shard(weight, rank, 4).tolist() for rank in range(4)]
[[1.0, 2.0], [3.0, 4.0], [5.0, 0.0], [0.0, 0.0]]
>>> take_shard(weight, 0, 4).untyped_storage().nbytes()
8

Also checked:
- The shard is contiguous, and has the dtype and the device of the weight.
- The shard has its own storage, which is no larger than the shard.
- The weight may require grad. The shard must not, because its graph would keep the weight alive.
- Allocate at most three times the size of the shard, in total.
"""

import torch

from stridewise.course import also_right, mistake


def take_shard(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """A slice past the end is short or empty. The rest of the new tensor is the padding."""
    rows = (len(weight) + ranks - 1) // ranks
    own = weight.detach()[rank * rows : (rank + 1) * rows]
    shard = weight.new_zeros(rows, *weight.shape[1:])
    shard[: len(own)] = own
    return shard


@also_right
def join_with_zeros(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """cat always copies. It may keep a channels-last layout, so contiguous() is still needed."""
    chunks = weight.detach().chunk(ranks)
    own = chunks[rank] if rank < len(chunks) else chunks[0][:0]
    padding = torch.zeros_like(chunks[0][len(own) :])
    return torch.cat([own, padding]).contiguous()


@also_right
def pad_a_slice(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """pad lists the last dimension first. The clone gives a new, contiguous tensor in any case."""
    rows = -(-len(weight) // ranks)
    with torch.no_grad():
        own = weight[rank * rows :][:rows]
        padded = torch.nn.functional.pad(own, [0, 0] * (weight.dim() - 1) + [0, rows - len(own)])
        return padded.clone(memory_format=torch.contiguous_format)


@mistake(caught_by="test_the_rows_are_right")
def no_padding(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """tensor_split gives the ranks different numbers of rows."""
    return weight.detach().tensor_split(ranks)[rank].clone()


@mistake(caught_by="test_the_rows_are_right")
def one_chunk_for_each_rank(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """chunk can return fewer chunks than you ask for: 5 rows in 4 chunks are 2, 2 and 1."""
    chunks = weight.detach().chunk(ranks)
    shard = weight.new_zeros(chunks[0].shape)
    shard[: len(chunks[rank])] = chunks[rank]
    return shard


@mistake(caught_by="test_the_shard_has_its_own_storage")
def copy_only_to_pad(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """contiguous() returns the slice itself, and the slice keeps the whole weight alive."""
    rows = (len(weight) + ranks - 1) // ranks
    own = weight.detach()[rank * rows : (rank + 1) * rows]
    if len(own) < rows:
        own = torch.cat([own, weight.new_zeros(rows - len(own), *weight.shape[1:])])
    return own.contiguous()


@mistake(caught_by="test_the_shard_is_contiguous")
def keep_the_layout(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """zeros_like keeps the order of the strides, so a transposed weight has a transposed shard."""
    rows = (len(weight) + ranks - 1) // ranks
    own = weight.detach()[rank * rows : (rank + 1) * rows]
    shard = torch.zeros_like(weight[:rows])
    shard[: len(own)] = own
    return shard


@mistake(caught_by="test_the_shard_has_no_graph")
def keep_the_graph(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """Autograd records the copy, and the graph refers to the whole weight."""
    rows = (len(weight) + ranks - 1) // ranks
    own = weight[rank * rows : (rank + 1) * rows]
    shard = weight.new_zeros(rows, *weight.shape[1:])
    shard[: len(own)] = own
    return shard


@mistake(caught_by="test_the_whole_weight_is_not_copied")
def pad_the_whole_weight(weight: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    """The result is right, but every rank makes a padded copy of the whole weight first."""
    padding = weight.new_zeros(-len(weight) % ranks, *weight.shape[1:])
    whole = torch.cat([weight.detach(), padding]).contiguous()
    return whole.chunk(ranks)[rank].clone()
