import torch

from stridewise.checks import (
    REALS,
    SLACK,
    assert_allocates_at_most,
    assert_independent,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    "How many rows does each rank get, and which rows of the weight belong to this rank? See 'The "
    "shard of one weight' in the lesson.",
    "Take the slice first, and pad only that slice. A slice that goes past the end of the weight "
    "is short or empty, and raises no error.",
    "Make the shard with weight.new_zeros(rows, *weight.shape[1:]). Then copy the slice of "
    "weight.detach() into the first rows of the shard.",
]


def weights():
    for name, weight, ranks in [
        ("6 rows on 3 ranks", numbered(6, 2), 3),
        ("5 rows on 4 ranks", numbered(5, 2), 4),
        ("a bfloat16 bias of 2 elements on 3 ranks", numbered(2, dtype=torch.bfloat16), 3),
        ("one rank", numbered(3, 2), 1),
        ("a transposed weight on 2 ranks", numbered(3, 5).T, 2),
        ("a channels-last weight on 2 ranks", numbered(3, 2, 2, 2).permute(0, 3, 1, 2), 2),
    ]:
        yield name, {"weight": weight, "ranks": ranks}


@for_each(weights)
def test_the_rows_are_right(take_shard, weight, ranks):
    """A rank does not get its rows, followed by zeros.

    All shards have the same shape. The last ranks may get few real rows, or none.

    If it raises: chunk and split can return fewer chunks than there are ranks. 5 rows in 4 chunks
    are chunks of 2, 2 and 1 rows.
    """
    padded = torch.cat([weight, weight.new_zeros(-len(weight) % ranks, *weight.shape[1:])])
    for rank, wanted in enumerate(padded.chunk(ranks)):
        assert_values(take_shard(weight, rank, ranks), wanted, f"shard{rank}")


@for_each(weights)
def test_the_shard_has_its_own_storage(take_shard, weight, ranks):
    """The values are right, but the shard keeps other memory alive.

    A slice is a view, and a view keeps its whole storage alive. contiguous() does not copy a slice
    that is already contiguous.
    """
    for rank in range(ranks):
        shard = take_shard(weight, rank, ranks)
        assert_independent(shard=shard, weight=weight)
        if (held := shard.untyped_storage().nbytes()) > shard.nbytes:
            fail(f"The shard of rank {rank} needs {shard.nbytes} bytes, but its storage has {held}")


@for_each(weights)
def test_the_shard_is_contiguous(take_shard, weight, ranks):
    """The values are right, but the shard is not contiguous.

    A collective sends the bytes in the order in which they lie. clone, zeros_like, cat and pad can
    all keep the layout of their input.
    """
    for rank in range(ranks):
        if not (shard := take_shard(weight, rank, ranks)).is_contiguous():
            fail(f"The shard of rank {rank} has strides {shard.stride()}", shard=shard)


@for_each(weights)
def test_the_shard_has_no_graph(take_shard, weight, ranks):
    """The weight requires grad, and so does the shard.

    Autograd records a copy too, and the graph keeps the whole weight alive. Detach the weight.
    """
    for rank in range(ranks):
        if take_shard(weight.requires_grad_(), rank, ranks).requires_grad:
            fail(f"The shard of rank {rank} has requires_grad=True")
        if not weight.requires_grad:
            fail("The weight no longer requires grad. Use detach(), which leaves the weight alone")


def test_the_device_is_kept(take_shard):
    """The shard is not on the device of the weight.

    torch.zeros uses the default device. weight.new_zeros uses the weight's device and dtype.

    If it raises: The weight is on the meta device here. Make new tensors on weight.device.
    """
    for rank in range(4):
        shard = take_shard(torch.empty(5, 2, device="meta"), rank, 4)
        assert_type(shard, torch.Tensor)
        if not shard.is_meta:
            fail(f"The weight is on the meta device, but the shard is on {shard.device}")


def large_weights():
    yield "250 rows on 8 ranks", {"weight": torch.ones(250, 1024)}
    yield "a transposed weight of 250 rows on 8 ranks", {"weight": torch.ones(1024, 250).T}


@for_each(large_weights)
def test_the_whole_weight_is_not_copied(take_shard, weight):
    """The shard is right, but your code allocated more than three times its size.

    Take this rank's slice first. Then pad or copy only that slice.
    """
    for rank in (0, 7):
        with assert_allocates_at_most(3 * weight[:32].nbytes + SLACK):
            take_shard(weight, rank, 8)


@generator(sharing=True, gradients=True)
def inputs(draw):
    ranks = draw.integer(1, 5)
    weight = draw.tensor((draw.integer(1, 9), *draw.shape(0, 2)), REALS, infinite=True)
    return {"weight": weight, "rank": draw.integer(0, ranks - 1), "ranks": ranks}
