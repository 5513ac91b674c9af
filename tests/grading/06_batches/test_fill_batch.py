from contextlib import suppress
from itertools import chain

import torch

from stridewise.checks import (
    DTYPES,
    SLACK,
    Rule,
    assert_holds_at_most,
    assert_in_place,
    assert_raises,
    assert_unchanged,
    assert_values,
    call_for_its_effect,
    fail,
    for_each,
    generator,
    layouts,
    nothing_else_changes,
    numbered,
    rests_on,
    tensors,
)

HINTS = [
    'Read the section "Assigning an image of another shape or dtype". Does PyTorch raise an '
    "error for every image that does not match its slot?",
    "You cannot undo a write. So loop over the images twice: first to check all of them, and then "
    "to copy them.",
    "Compare len(images) with len(batch). Compare the shape of every image with batch.shape[1:], "
    "and its dtype with batch.dtype. Only after that, assign each image to batch[i].",
]


def images_for(batch):
    images = numbered(*batch.shape, dtype=batch.dtype, start=51)
    return [image.clone() for image in images]


def fitting():
    for description, batch in tensors(writable=True):
        described = description.replace("an input", "a batch").replace("input", "batch")
        yield described, {"batch": batch, "images": images_for(batch)}
    images = [torch.arange(2) + 2**60]
    arguments = {"batch": numbered(1, 2, dtype=torch.int64), "images": images}
    yield "int64 values that a float cannot hold", arguments
    arguments = {"batch": torch.full((2, 3), torch.nan), "images": [numbered(3)] * 2}
    yield "a batch that holds NaN, and the same image twice", arguments
    odd_images = [*layouts(2, 3, start=51), ("broadcast", numbered(3, start=51).expand(2, 3))]
    for layout, image in odd_images:
        images = [image, numbered(2, 3, start=71)]
        yield f"a {layout} image", {"batch": numbered(2, 2, 3), "images": images}


def wrong_counts():
    for count, slots in [(2, 3), (4, 3), (1, 3), (0, 3)]:
        arguments = {"batch": numbered(slots, 2), "images": images_for(numbered(count, 2))}
        yield f"a list of length {count} and a batch of {slots} slots", arguments


def with_one_bad(batch, bad, description):
    """Three cases: the last image is bad, the first image is bad, and both images are bad."""
    for where, places in [("images[1]", [1]), ("images[0]", [0]), ("both images", [0, 1])]:
        images = [bad if i in places else image for i, image in enumerate(images_for(batch))]
        yield f"{where} of {description}", {"batch": batch.clone(), "images": images}


def wrong_shapes():
    for shape in [(1, 2), (2,), (1, 3, 2), (2, 3), (3, 4)]:
        bad = numbered(*shape, start=71)
        yield from with_one_bad(numbered(2, 3, 2), bad, f"shape {shape} and slots of shape (3, 2)")
    yield from with_one_bad(numbered(2, 3), numbered(3, 1), "shape (3, 1) and slots of shape (3,)")
    yield from with_one_bad(numbered(2), numbered(1), "shape (1,) and a 1-D batch")
    images = [numbered(2), numbered(1), numbered(2)]
    yield "images of shapes (2,), (1,) and (2,)", {"batch": torch.zeros(3, 2), "images": images}


def wrong_dtypes():
    for given, wanted in [
        (torch.float32, torch.uint8),
        (torch.uint8, torch.float32),
        (torch.float64, torch.float32),
        (torch.int32, torch.float32),
        (torch.bfloat16, torch.float16),
        (torch.int32, torch.int64),
    ]:
        batch, bad = numbered(2, 3, dtype=wanted), numbered(3, dtype=given, start=71)
        yield from with_one_bad(batch, bad, f"dtype {given} and a batch of {wanted}")
    images = [numbered(2), numbered(2).double(), numbered(2)]
    yield (
        "a float64 image between two float32 images",
        {"batch": torch.zeros(3, 2), "images": images},
    )


def misfits():
    return chain(wrong_counts(), wrong_shapes(), wrong_dtypes())


def large():
    for layout, batch in layouts(8, 128, 64):
        yield f"a {layout} batch of 256 KiB", {"batch": batch, "images": images_for(batch)}
    for layout, image in layouts(256, 256):
        arguments = {"batch": torch.zeros(1, 256, 256), "images": [image]}
        yield f"a batch of one {layout} image of 256 KiB", arguments


@for_each(fitting)
def test_every_slot_is_filled(fill_batch, batch, images):
    """The images did not arrive in their slots.

    `slot = image` and `batch = ...` only make a local name refer to another tensor. reshape() and
    contiguous() may return a copy, and a write to that copy is lost. Assign to an index of batch
    itself. The result must not depend on the values that batch held before.

    If it raises: These images match the slots, so your code must not raise an error. The images and
    batch may have any strides. A slot has shape batch.shape[1:].
    """
    expected = torch.stack(images)
    fill_batch(batch, images)
    assert_values(batch, expected, "batch", batch=batch)


@for_each(fitting)
def test_the_batch_stays_in_its_own_memory(fill_batch, batch, images):
    """The values are right, but they are not in the memory that batch had.

    `batch.data = ...` and set_() make batch use other memory. They do not write to the old memory,
    so earlier views of batch still show the old images.
    """
    with assert_in_place(batch=batch):
        fill_batch(batch, images)


test_the_images_are_left_alone = nothing_else_changes(
    fitting,
    "The caller still uses the images and the list. Write only to batch.",
    except_for=["batch"],
)


@rests_on(Rule.NOTHING_ELSE_CHANGES)
def test_nothing_else_is_written(fill_batch):
    """The batch is filled, but your code also wrote to cells outside batch.

    batch may be a slice of a larger buffer. Write to batch itself, not to its whole storage.
    """
    buffer = numbered(2, 4)
    batch, neighbour = buffer[:, ::2], buffer[:, 1::2]
    before = neighbour.clone()
    fill_batch(batch, images_for(batch))
    if not torch.equal(neighbour, before):
        fail("Filling batch changed its neighbour", batch=batch, neighbour=neighbour)


@for_each(wrong_counts)
def test_a_wrong_count_is_refused(fill_batch, batch, images):
    """The number of images is wrong, but your code did not raise ValueError.

    A loop over a short list ends early, with no error. zip() also stops at the end of its shorter
    input. The last slots then keep the images of the previous batch. Compare the two lengths first.

    If it raises: The caller catches only ValueError. Compare the two lengths first, and raise
    ValueError yourself.
    """
    with assert_raises(ValueError, "Your code raised no error"):
        fill_batch(batch, images)


@for_each(wrong_shapes)
def test_a_wrong_shape_is_refused(fill_batch, batch, images):
    """An image has the wrong shape, but your code did not raise ValueError.

    Assignment and copy_ broadcast the image. For example, they repeat one channel to fill three
    channels. They raise an error only when they cannot broadcast. So compare the whole shape of
    every image with the shape of a slot.

    If it raises: The caller catches only ValueError. Before you write, compare the shape of every
    image with the shape of a slot, and raise ValueError yourself.
    """
    with assert_raises(ValueError, "Your code raised no error"):
        fill_batch(batch, images)


@for_each(wrong_dtypes)
def test_a_wrong_dtype_is_refused(fill_batch, batch, images):
    """An image has the wrong dtype, but your code did not raise ValueError.

    Assignment and copy_ convert an image to the dtype of the batch, with no warning. For example,
    0.9 becomes 0 in a uint8 batch. So compare the dtype of every image with batch.dtype.
    """
    with assert_raises(ValueError, "Your code raised no error"):
        fill_batch(batch, images)


@for_each(misfits)
def test_a_refusal_writes_nothing(fill_batch, batch, images):
    """Your code raises ValueError, but it has already written to batch.

    If the caller catches the error, the batch holds a mix of old and new images. Check the whole
    list before the first write.
    """
    with assert_unchanged(batch=batch), suppress(ValueError):
        fill_batch(batch, images)


@for_each(large)
def test_there_is_no_second_batch(fill_batch, batch, images):
    """The batch is filled, but your code made a temporary copy as large as the batch.

    stack() and cat() build a second batch, and a list of clones takes the same amount of memory. If
    the batch has one slot, a single clone is as large as the batch. The slots already exist, and
    you can copy an image with any strides directly into its slot.
    """
    with assert_holds_at_most(batch.nbytes - SLACK):
        fill_batch(batch, images)


def drawn_images(draw, batch, count):
    images = []
    for _ in range(count):
        if images and draw.integer(0, 3) == 3:
            images.append(draw.choice(*images))
        else:
            images.append(draw.tensor(batch.shape[1:], batch.dtype, infinite=True, expanded=True))
    return images


@generator(use=call_for_its_effect, changes=["batch"], runs=12)
def inputs(draw):
    batch = draw.tensor(draw.shape(1, 4), DTYPES, nan=True)
    return {"batch": batch, "images": drawn_images(draw, batch, len(batch))}


@generator(use=call_for_its_effect, raises=ValueError, runs=12)
def images_that_do_not_match(draw):
    batch = draw.tensor(draw.shape(1, 4), DTYPES)
    slot, fault = batch.shape[1:], draw.choice("shape", "dtype", "count")
    draw.note(f"the images have a wrong {fault}, so you must raise ValueError and write nothing")
    if fault == "count":
        count = draw.choice(0, len(batch) - 1, len(batch) + 1)
        return {"batch": batch, "images": drawn_images(draw, batch, count)}
    if fault == "shape":
        shapes = [(1, *slot), (*slot, 1), slot[1:], slot[:-1], slot[::-1], (1,) * len(slot)]
        bad = draw.tensor(draw.choice(*(it for it in shapes if it != slot)), batch.dtype)
    else:
        bad = draw.tensor(slot, [dtype for dtype in DTYPES if dtype != batch.dtype])
    images = drawn_images(draw, batch, len(batch) - 1)
    images.insert(draw.integer(0, len(images)), bad)
    return {"batch": batch, "images": images}
