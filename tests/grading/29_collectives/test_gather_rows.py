from math import prod

import torch
import torch.distributed as dist

from stridewise.checks import (
    FLOATS,
    SLACK,
    Rule,
    assert_independent,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    rests_on,
)
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import (
    as_the_only_rank,
    assert_no_race,
    busy,
    on_every_rank,
)

SIMULATED = True
RANKS = 3

HINTS = [
    'Read "Collectives". What must a rank know before it can allocate the outputs?',
    "Use two collectives. The first gathers the number of rows of each rank. The second gathers "
    "the rows, from a contiguous tensor.",
    "Gather len(x) as a GPU tensor, and read the lengths with tolist(). Make one output for each "
    "rank with x.new_empty(length, *x.shape[1:]). Gather x.contiguous(), and join the outputs.",
]


def rows_of(rank, length, row, dtype):
    """Rank 0 starts with zeros, like padding. float32 cannot hold the other ranks' integers."""
    values = torch.arange(length * prod(row)).view(length, *row)
    if dtype == torch.int64:
        return values + rank * (2**40 + 1)
    return (values * (rank > 0) - 10.5 * rank).to(dtype)


def compare(gather_rows, lengths, row=(2,), dtype=torch.float32, lay_out=None, then=None):
    rows = [rows_of(rank, length, row, dtype) for rank, length in enumerate(lengths)]

    def program(rank, gpu):
        x = rows[rank].cuda()
        x = lay_out(x) if lay_out else x
        with assert_unchanged(x=x):
            busy()
            result = gather_rows(x)
            assert_type(result, torch.Tensor)
            if not result.is_cuda:
                fail("The result is on the CPU, and should be on the GPU")
            seen = result.cpu()  # the caller reads the result
            assert_no_race(gpu)
        assert_values(seen, torch.cat(rows), f"rank {rank}'s result")
        if then:
            then(result, x)

    on_every_rank(len(lengths), program)


def test_equal_numbers_of_rows(gather_rows):
    """Every rank must get the rows of all the ranks, in the order of the ranks.

    all_gather writes the tensor of rank r into parts[r], on every rank. With async_op=True, call
    wait() before you use or return those tensors.
    """
    compare(gather_rows, [2, 2])


def unequal():
    yield "1, 3 and 2 rows", {"lengths": [1, 3, 2]}
    yield "3 and 1 large integers", {"lengths": [3, 1], "row": (), "dtype": torch.int64}
    yield "1 and 2 matrices", {"lengths": [1, 2], "row": (2, 3), "dtype": torch.bfloat16}


@for_each(unequal)
def test_different_numbers_of_rows(gather_rows, lengths, **options):
    """The result is wrong when the ranks have different numbers of rows.

    Gather the numbers of rows first. If you pad, use those numbers to remove the padding. You
    cannot recognise padding by its values.

    If it raises: A collective sends no shapes, so each output must already have the size that its
    rank sends. Gather the numbers of rows first.
    """
    compare(gather_rows, lengths, **options)


@for_each(
    lambda: [("0, 2 and 1 rows", {"lengths": [0, 2, 1]}), ("2 and 0 rows", {"lengths": [2, 0]})]
)
def test_a_rank_with_no_rows(gather_rows, lengths):
    """Your code fails when a rank has no rows.

    That rank must call the same collectives as the other ranks, and it gets the same result.
    """
    compare(gather_rows, lengths)


def strided():
    yield "a transposed x", {"lay_out": lambda x: x.T.contiguous().T}
    yield "an x with gaps", {"lay_out": lambda x: x.repeat_interleave(2, 1)[:, 1::2]}


@rests_on(Rule.ANY_LAYOUT)
@for_each(strided)
def test_any_layout(gather_rows, lay_out):
    """Your code fails when x is not contiguous.

    A collective ignores strides. Send a contiguous tensor. empty_like can copy the strides of x, so
    make the outputs with new_empty.

    If it raises: A collective ignores strides, so most collectives need contiguous tensors. Send
    x.contiguous(), and make the outputs with new_empty.
    """
    compare(gather_rows, [3, 2], lay_out=lay_out)


@for_each(lambda: [("3 and 1 rows", {"lengths": [3, 1]}), ("2 and 0 rows", {"lengths": [2, 0]})])
def test_the_result_owns_its_memory(gather_rows, lengths):
    """The values are right, but the result uses the memory of x, or keeps padding alive.

    A slice is a view, and keeps its whole storage alive. torch.cat copies only the rows that you
    give it.
    """

    def look(result, x):
        assert_independent(result=result, x=x)
        if (held := result.untyped_storage().nbytes()) > result.nbytes:
            fail(f"The result has {result.nbytes} bytes, and its storage has {held} bytes")

    compare(gather_rows, lengths, then=look)


def test_the_rows_stay_on_the_gpu(gather_rows):
    """The values are right, but the rows pass through the CPU.

    all_gather_object turns its argument into bytes on the CPU. That is fine for a number, but slow
    for a large tensor. Send the rows with a collective that takes GPU tensors.
    """

    def program(rank, gpu):
        x = torch.ones(2, SLACK // 4, device="cuda")
        with assert_fits_in(SLACK, device="cpu"):
            gather_rows(x)

    on_every_rank(2, program)


def plain_run(gather_rows):
    x = torch.tensor([[1, 2], [3, 4]]).cuda().T
    return gather_rows(x).tolist(), [[1, 3], [2, 4]] * dist.get_world_size()


def alone(gather_rows, x):
    with as_the_only_rank():
        return {"result": gather_rows(x).cpu()}


@generator(use=alone, runs=6)
def inputs(draw):
    draw.note("This job has only one rank.")
    x = draw.tensor(draw.shape(1, 3), (*FLOATS, torch.int64), infinite=True, contiguous=True)
    return {"x": draw.layout(x.cuda())}
