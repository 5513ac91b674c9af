import torch

from stridewise.checks import (
    SLACK,
    EvidenceError,
    Rule,
    allocations,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    rests_on,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "Suppose that the mask had 8 columns. What would you multiply each row by, before you add up "
    "the row? Which dtype would that product have? The lesson's section "
    '"Masks and integers" packs digits in a similar way.',
    "Flatten the mask, and use torch.cat to add False elements until its length is a multiple of "
    "8. Remember that torch.arange and torch.tensor store whole numbers as int64 by default.",
    "View the padded mask as (-1, 8). Multiply it by a uint8 tensor of 1, 2, 4, ..., 128. Then sum "
    "each row, with dtype=torch.uint8.",
]


def pattern(*shape):
    count = torch.Size(shape).numel()
    return (torch.arange(count) ** 2 % 11 < 4).view(shape)


def packed(mask):
    bits = mask.flatten().tolist()
    groups = [bits[start : start + 8] for start in range(0, len(bits), 8)]
    numbers = [sum(bit << place for place, bit in enumerate(group)) for group in groups]
    return torch.tensor(numbers, dtype=torch.uint8)


def whole_groups():
    yield "a mask of 16 elements", {"mask": pattern(16)}
    yield "a mask of 8 True elements", {"mask": torch.ones(8, dtype=torch.bool)}
    yield "a mask of shape (4, 6)", {"mask": pattern(4, 6)}
    yield "a transposed mask", {"mask": pattern(6, 4).T}


def short_groups():
    for shape in ((13,), (1,), (3, 7)):
        yield f"a mask of shape {shape}", {"mask": pattern(*shape)}


def large_masks():
    yield "a mask of shape (512, 512)", {"mask": pattern(512, 512)}
    yield "a transposed mask of shape (511, 513)", {"mask": pattern(513, 511).T}
    yield "a 1-D mask of 262,147 elements", {"mask": pattern(262_147)}
    yield "a mask of shape (87382, 3)", {"mask": pattern(87_382, 3)}


def all_masks():
    yield from whole_groups()
    yield from short_groups()
    yield "a slice of a longer mask", {"mask": pattern(40)[3:16]}
    yield from large_masks()


@for_each(whole_groups)
def test_whole_groups_are_packed(pack_mask, mask):
    """The bytes are wrong.

    Flatten the mask first. The first element of each group of eight adds 1 to the byte, and the
    last element adds 128.
    """
    expected = packed(mask)
    assert_values(pack_mask(mask), expected)


@for_each(short_groups)
def test_a_short_last_group_is_packed(pack_mask, mask):
    """Whole groups of eight are right, but a shorter last group is not.

    The last group needs a byte too. Add False elements at the end of the flattened mask, until
    the number of elements is a multiple of 8.

    If it raises: The number of elements is not a multiple of 8 here. Add False elements at the end
    of the flattened mask, before you split it into groups.
    """
    expected, result = packed(mask), pack_mask(mask)
    assert_type(result, torch.Tensor)
    if result.numel() != len(expected):
        fail(f"The result has the length {result.numel()}, and needs the length {len(expected)}")
    assert_values(result, expected)


test_the_mask_is_left_alone = nothing_else_changes(
    all_masks, "flatten() and view() can return a view of mask. Do not write to that view."
)


@for_each(all_masks)
def test_the_result_keeps_no_larger_storage(pack_mask, mask):
    """The bytes are right, but the result is a view of a larger tensor.

    A view keeps its whole storage alive, so the packed mask saves less memory than it should.
    Return a tensor that has its own storage.
    """
    result = pack_mask(mask)
    if (kept := result.untyped_storage().nbytes()) > result.nbytes:
        fail(f"The result needs {result.nbytes:,} bytes, and its storage has {kept:,} bytes")


@for_each(large_masks)
def test_the_peak_is_within_the_budget(pack_mask, mask):
    """The result is small, but the temporary tensors are too large.

    Look at the dtype of each step. A bool tensor times an int64 tensor is an int64 tensor, which
    takes 8 bytes for each element. torch.arange makes int64 by default. Keep every large tensor in
    bool or uint8. (The budget shown here also includes the mask itself.)
    """
    with assert_fits_in(mask.nbytes + 6 * mask.numel() + SLACK, mask):
        pack_mask(mask)


@rests_on(Rule.ALL_MEMORY_COUNTS)
@for_each(large_masks)
def test_lists_and_arrays_are_within_the_budget(pack_mask, mask):
    """The tensors fit in the budget, but a Python list or a NumPy array does not.

    A list takes 8 bytes for each element, and so does an array of int64. Keep all large data in
    bool or uint8.
    """
    with allocations() as made:
        pack_mask(mask)
    # peak_bytes also counts the scratch memory inside sum(), which an honest answer may need.
    in_python = sum(line.nbytes for line in made.lines if line.in_python)
    if min(made.peak_bytes, in_python) > 6 * mask.numel() + SLACK:
        raise EvidenceError(
            "Your code used more than 6 bytes for each element of mask.",
            "This is what was alive at the peak:",
            made.peak_table(),
        )


def test_a_large_mask_is_packed(pack_mask):
    """Small masks are right, but a large mask is not.

    If you work in pieces, each piece except the last must hold whole groups of eight elements.
    """
    mask = pattern(257, 259).T
    assert_values(pack_mask(mask), packed(mask))


@generator()
def inputs(draw):
    return {"mask": draw.tensor(draw.shape(1, 4), torch.bool, expanded=True)}
