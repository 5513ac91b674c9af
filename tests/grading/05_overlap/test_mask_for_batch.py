import torch

from stridewise.checks import (
    DTYPES,
    SLACK,
    assert_alias,
    assert_allocates_at_most,
    assert_values,
    every_large_layout,
    for_each,
    generator,
    nothing_else_changes,
    tensors,
)

HINTS = [
    "Every sample must use the same cells. So what stride must the new first dimension have?",
    'Read the section "How `expand` works". expand can add a dimension at the front. Its '
    "arguments are the sizes of the whole new shape.",
    "Call mask.expand with n, followed by the sizes of mask. In Python, `*mask.shape` passes "
    "those sizes as separate arguments.",
]


def masks():
    for n in (2, 1, 5):
        for description, mask in tensors():
            described = description.replace("an input", "a mask").replace("input", "mask")
            yield f"{described} and n = {n}", {"mask": mask, "n": n}


@for_each(masks)
def test_every_sample_has_the_values_of_the_mask(mask_for_batch, mask, n):
    """The result does not hold the values of the mask for each of the n samples.

    If it raises: The mask may have any number of dimensions. Build the new shape from n and
    mask.shape.
    """
    expected = torch.stack([mask] * n)
    assert_values(mask_for_batch(mask, n), expected)


test_the_mask_is_left_alone = nothing_else_changes(
    masks,
    "A method whose name ends in an underscore, such as unsqueeze_, changes the tensor itself. "
    "Use the method without the underscore.",
)


@for_each(masks)
def test_every_sample_is_a_view_of_the_mask(mask_for_batch, mask, n):
    """The values are right, but at least one sample is not a view of the mask.

    repeat(), stack() and clone() always copy. contiguous() and reshape() copy for some inputs. You
    can add a dimension with stride 0 to any tensor, without a copy.
    """
    assert_alias(mask_for_batch(mask, n), mask.expand(n, *mask.shape), mask=mask)


@every_large_layout
def test_nothing_is_copied(mask_for_batch, x):
    """The result is a view, but your code also allocated memory.

    To make a view, you need only a shape, strides and an offset. You do not need to read or copy
    any elements.
    """
    with assert_allocates_at_most(SLACK):
        mask_for_batch(x, 2)


@generator(sharing=True)
def inputs(draw):
    mask = draw.tensor(draw.shape(1, 5), DTYPES, infinite=True, expanded=True)
    return {"mask": mask, "n": draw.choice(1, 2, len(mask), 5)}
