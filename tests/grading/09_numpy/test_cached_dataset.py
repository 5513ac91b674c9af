import numpy as np
import torch

from stridewise.checks import (
    SLACK,
    assert_allocates_at_most,
    assert_independent,
    assert_items,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
)

HINTS = [
    "When the transform writes to its arguments, which memory does it change?",
    "Use this order: index the cache, copy the sample, and then call the transform. You must "
    "copy both the image and the boxes.",
    "torch.tensor(array[i]) always copies. If the transform gets copies, you do not need to "
    "clone its result.",
]


def in_place(image, boxes):
    return image.div_(2), boxes.add_(100)


def crop(image, boxes):
    return image[1:], boxes[:1]


def out_of_place(image, boxes):
    return image / 2, boxes + 100


def cache(start, *shape):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def datasets():
    for description, transform in (
        ("a transform that works in place", in_place),
        ("a transform that returns views", crop),
        ("a transform that makes new tensors", out_of_place),
    ):
        arrays = {"images": cache(10, 3, 2, 2), "boxes": cache(50, 3, 2, 4)}
        yield description, {**arrays, "transform": transform}
    arrays = {"images": cache(10, 2, 2, 3).T, "boxes": cache(50, 3, 2, 8)[..., ::2]}
    yield "arrays that are not contiguous", {**arrays, "transform": in_place}


def expected_samples(images, boxes, transform):
    return [transform(*map(torch.tensor, sample)) for sample in zip(images, boxes, strict=True)]


def assert_epoch(dataset, expected):
    for i, pair in enumerate(expected):
        sample = dataset[i]
        assert_items(sample, 2, f"dataset[{i}]")
        for got, wanted, name in zip(sample, pair, ("image", "boxes"), strict=True):
            assert_values(got, wanted, f"{name}_{i}")


@for_each(datasets)
def test_each_read_transforms_its_sample(cached_dataset, images, boxes, transform):
    """The dataset does not return N transformed samples, with one call of the transform for each
    read.
    """
    expected, calls = expected_samples(images, boxes, transform), []

    def counted(image, boxes):
        for argument in (image, boxes):
            assert_type(argument, torch.Tensor, name="an argument of the transform")
        calls.append(None)
        return transform(image, boxes)

    dataset = cached_dataset(images, boxes, counted)
    if len(dataset) != 3:
        fail(f"len(dataset) is {len(dataset)}, and should be 3")
    assert_epoch(dataset, expected)
    dataset[0]
    if len(calls) != 4:
        fail(f"After 4 reads, the number of calls of the transform is {len(calls)}, not 4")


@for_each(datasets)
def test_the_images_are_left_alone(cached_dataset, images, boxes, transform):
    """The first epoch is right, but reading a sample changed the cached images.

    images[i] is a view of the cache, and from_numpy and as_tensor do not copy that view. Make the
    copy before you call the transform. After the transform, the cache has already changed.
    """
    with assert_unchanged(images=images):
        cached_dataset(images, boxes, transform)[1]


@for_each(datasets)
def test_the_boxes_are_left_alone(cached_dataset, images, boxes, transform):
    """The cached images did not change, but reading a sample changed the cached boxes.

    A transform that moves an image also moves its boxes. So the transform may write to both of its
    arguments, and both must be copies.
    """
    with assert_unchanged(boxes=boxes):
        cached_dataset(images, boxes, transform)[1]


@for_each(datasets)
def test_every_epoch_is_the_same(cached_dataset, images, boxes, transform):
    """The caller's arrays did not change, but the second epoch differs from the first epoch.

    The transform writes to memory that the dataset keeps and reads again. If you copy only once, in
    the constructor, the transform changes that copy in every epoch. Each read needs a new copy.
    """
    expected = expected_samples(images, boxes, transform)
    dataset = cached_dataset(images, boxes, transform)
    for _ in range(2):
        assert_epoch(dataset, expected)


@for_each(datasets)
def test_each_read_has_its_own_memory(cached_dataset, images, boxes, transform):
    """A result shares memory with the cache, or with the result of another read.

    A data loader keeps all the samples of a batch until it stacks them, and the caller may write to
    the samples. So each read needs new memory, even if the transform does not write.
    """
    dataset = cached_dataset(images, boxes, transform)
    results = {}
    for read, i in (("0", 0), ("1", 1), ("0_again", 0)):
        results[f"image_{read}"], results[f"boxes_{read}"] = dataset[i]
    for kind, name, array in (("image", "images", images), ("boxes", "boxes", boxes)):
        reads = {read: result for read, result in results.items() if read.startswith(kind)}
        assert_independent(**reads, **{name: array})


def large():
    for kind, order in (("images", "C"), ("transposed images", "F")):
        images = np.ones((8, 128, 256), np.float32, order)
        boxes = np.ones((8, 4096, 4), np.float32, order)
        yield f"8 {kind} of 128 KiB, each with 64 KiB of boxes", {"images": images, "boxes": boxes}


@for_each(large)
def test_the_constructor_copies_nothing(cached_dataset, images, boxes):
    """The samples are right, but the constructor allocates too much memory.

    There is no memory for a second cache. Keep the arrays themselves, or tensors that share memory
    with the arrays. This works for any positive strides.
    """
    with assert_allocates_at_most(SLACK):
        cached_dataset(images, boxes, crop)


@for_each(large)
def test_a_read_copies_one_sample(cached_dataset, images, boxes):
    """The samples are right, but one read allocates more than the size of one sample.

    Index first, so that you copy only one sample. Copy that sample only once: if the transform gets
    a copy, you do not need to clone its result. Index with [i], not with take(). If an array is not
    contiguous, take() may first copy the whole array.
    """
    dataset = cached_dataset(images, boxes, crop)
    with assert_allocates_at_most(images[0].nbytes + boxes[0].nbytes + SLACK):
        dataset[1]


def test_a_negative_index_counts_from_the_end(cached_dataset):
    """dataset[-1] is not the last sample.

    Index each array with i itself. The slice i : i + 1 is empty if i is -1.

    If it raises: dataset[-1] must work too. Index each array with i itself, because the slice
    i : i + 1 is empty if i is -1.
    """
    images, boxes = cache(0, 3, 2, 2), cache(50, 3, 1, 4)
    pair = cached_dataset(images, boxes, lambda *sample: sample)[-1]
    if any(part.numel() == 0 for part in pair):
        fail("dataset[-1] returns an empty tensor")
    assert_values(pair[0], torch.tensor(images[-1]), "image")
    assert_values(pair[1], torch.tensor(boxes[-1]), "boxes")


TRANSFORMS = {
    "image, boxes": lambda image, boxes: (image, boxes),
    "image.div_(2), boxes.add_(100)": in_place,
    "image[:, -1:], boxes[0]": lambda image, boxes: (image[:, -1:], boxes[0]),
    "image.t_(), boxes.zero_()": lambda image, boxes: (image.t_(), boxes.zero_()),
    "image.double()[None], boxes > 0": lambda image, boxes: (image.double()[None], boxes > 0),
}


def read_in_order(cached_dataset, images, boxes, transform, indices, caller_writes):
    received, facts = [], {}

    def recorded(image, boxes):
        for argument in (image, boxes):
            assert_type(argument, torch.Tensor, name="an argument of the transform")
        received.append(f"{image.dtype} and {boxes.dtype}")
        return transform(image, boxes)

    dataset = cached_dataset(images, boxes, recorded)
    cached_dataset(cache(0, 5, 1, 1), cache(0, 5, 1, 4), out_of_place)
    for read, i in enumerate(indices):
        pair = dataset[i]
        assert_items(pair, 2, f"dataset[{i}]")
        for name, result in zip(("image", "boxes"), pair, strict=True):
            assert_type(result, torch.Tensor, name=f"an item of dataset[{i}]")
            facts[f"{name}_of_read_{read}"] = result.clone() if caller_writes else result
            if caller_writes:
                result.zero_()
    return {
        **facts,
        "len(dataset)": len(dataset),
        "the number of calls of the transform": len(received),
        "what the transform received": ", ".join(sorted(set(received))),
    }


@generator(use=read_in_order, sharing=True, runs=15)
def inputs(draw):
    count, height, width = draw.shape(3, 3)
    returned = draw.choice(*TRANSFORMS)
    draw.note(f"transform(image, boxes) returns {returned}.")
    draw.note("A second dataset is made from other arrays. Then the first dataset is read at each")
    draw.note("of the indices. If caller_writes is True, the caller fills each result with zeros.")
    return {
        "images": draw.array((count, height, width), infinite=True, nan=True),
        "boxes": draw.array((count, draw.integer(1, 4), 4)),
        "transform": TRANSFORMS[returned],
        "indices": [draw.integer(0, count - 1) for _ in range(draw.integer(1, 4))],
        "caller_writes": draw.boolean(),
    }
