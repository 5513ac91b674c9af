from itertools import accumulate

import torch

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_independent,
    assert_values,
    for_each,
    generator,
    layouts,
    nothing_else_changes,
    numbered,
)

HINTS = [
    'Read the section "Operations on the values". Which two safe ways does it '
    "give to compute a result for each sequence?",
    "You do not need to copy or pad the rows. Either sum one slice at a time, or label each row "
    "with the number of its sequence.",
    "Make the labels with repeat_interleave and offsets.diff(). Make a result of zeros with "
    "values.new_zeros(...). Then use index_add_ to add the rows of values to the result.",
]


def packed(values, lengths):
    return {"values": values, "offsets": torch.tensor(list(accumulate(lengths, initial=0)))}


def batches():
    for lengths in ([2, 1, 3], [2, 2], [3], [1, 1, 1], [1]):
        yield f"lengths {lengths}", packed(numbered(sum(lengths), 2), lengths)
    for layout, values in layouts(4, 3):
        yield f"{layout} values and lengths [1, 3]", packed(values, [1, 3])
    yield "values that have one feature", packed(numbered(3, 1), [2, 1])
    yield "float64 values", packed(numbered(3, 2, dtype=torch.float64) / 7, [2, 1])


def with_empty_sequences():
    for lengths in ([2, 0, 3], [0, 1, 2], [2, 1, 0], [1, 2, 0], [1, 0, 0, 2]):
        yield f"lengths {lengths}", packed(numbered(sum(lengths), 2), lengths)


def with_an_outlier():
    for outlier in (1e30, float("inf"), float("nan")):
        values = numbered(6, 2)
        values[2, 0] = outlier
        yield f"lengths [2, 1, 3] and {outlier} in sequence 1", packed(values, [2, 1, 3])


def skewed():
    for layout, values in layouts(8192, 64):
        described = f"2 MiB of {layout} values, in one long sequence and seven short sequences"
        yield described, packed(values, [8185] + [1] * 7)


def sums_of(values, offsets):
    return torch.stack([rows.sum(0) for rows in values.split(offsets.diff().tolist())])


def assert_sums(sequence_sums, values, offsets):
    expected = sums_of(values, offsets)
    assert_values(sequence_sums(values, offsets), expected, close=True)


@for_each(batches)
def test_each_row_is_the_sum_of_a_sequence(sequence_sums, values, offsets):
    """The result does not hold the sum of each sequence.

    Sequence i goes from row offsets[i] up to, but not including, row offsets[i + 1]. Sum only along
    dimension 0, and keep the dtype of values.
    """
    assert_sums(sequence_sums, values, offsets)


@for_each(with_empty_sequences)
def test_an_empty_sequence_sums_to_zeros(sequence_sums, values, offsets):
    """The sums are wrong when a sequence is empty.

    The start and the end of an empty sequence are two equal offsets. An empty sequence has no rows
    in values, but it still gets a row of zeros in the result. It must not change the index or the
    rows of any other sequence.
    """
    assert_sums(sequence_sums, values, offsets)


test_the_arguments_are_left_alone = nothing_else_changes(
    batches,
    "A row of values is a view. If you start a total from that row and add in place, you write to "
    "values. Add into a new tensor that you made.",
)


@for_each(batches)
def test_the_result_is_new_memory(sequence_sums, values, offsets):
    """The sums are right, but the result shares memory with values.

    The result needs its own memory, even when every sequence has only one row.
    """
    assert_independent(result=sequence_sums(values, offsets), values=values)


@for_each(with_an_outlier)
def test_a_sum_depends_on_its_own_sequence_alone(sequence_sums, values, offsets):
    """Ordinary sums are right, but one extreme number makes a sum wrong.

    Each sum must use only the rows of its own sequence. A running total over all the rows does not
    work: rounding loses the small numbers after a huge number, and inf - inf is NaN. Multiplying by
    a mask does not work either, because 0 * inf is NaN.
    """
    assert_sums(sequence_sums, values, offsets)


@for_each(skewed)
def test_one_long_sequence_costs_no_extra_memory(sequence_sums, values, offsets):
    """The sums of small batches are right, but this large batch takes too much memory.

    After padding, every sequence takes as much memory as the longest sequence. An operation on a
    jagged tensor may also pad internally. Even one copy of values uses all the memory that is
    allowed. A slice needs no new memory, and a label needs only eight bytes for each row.
    """
    limit = values.nbytes + sums_of(values, offsets).nbytes + SLACK
    with assert_holds_at_most(limit):
        sequence_sums(values, offsets)


def test_a_long_sequence_is_summed_in_full(sequence_sums):
    """The sums of small batches are right, but a sum is wrong for lengths [3, 4999, 0, 2].

    If you sum a long sequence in pieces, add up all the pieces. The last piece may be shorter than
    the others.
    """
    # Small whole numbers have the same sum in every order.
    assert_sums(sequence_sums, **packed(numbered(5004, 2) % 7 + 1, [3, 4999, 0, 2]))


@generator(sharing=True, close=True, runs=25)
def inputs(draw):
    lengths = [draw.choice(1, 0, 2, 3) for _ in range(draw.integer(1, 5))]
    if not any(lengths):
        lengths[-1] = 1
    shape, dtypes = (sum(lengths), draw.integer(1, 4)), (torch.float32, torch.float64)
    values = draw.tensor(shape, dtypes, infinite=True, nan=True)
    if outlier := draw.choice(0, 0, 1e30, -1e12):
        values[draw.integer(0, len(values) - 1), 0] = outlier
    offsets = torch.tensor(list(accumulate(lengths, initial=0)))
    return {"values": draw.layout(values, expanded=not outlier), "offsets": draw.layout(offsets)}
