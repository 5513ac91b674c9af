from math import isclose

import torch

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_tensor,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    'Read the section "Results that grow with the dataset". What is the least that you must '
    "remember about the earlier batches, to compute a mean at the end?",
    "Keep one tensor of sums, with shape (classes, D), and one tensor of counts, with shape "
    "(classes,). Add each batch to both tensors, and divide once, after the loop.",
    "sums.index_add_(0, labels, features.detach().double()) adds each row to the row of its class. "
    "torch.bincount(labels, minlength=classes) counts the labels. Before you divide, use "
    "clamp(min=1) on the counts, because a class may have no samples. Keep the sums in float64.",
]


def batch(values, labels):
    return torch.tensor(values).unsqueeze(1), torch.tensor(labels)


def test_no_batch_is_lost(class_means):
    """Your code does not use every batch.

    A generator gives each batch only once. If you call next() to find D, or loop to count the
    labels, a later loop does not get those batches again. Use one loop. Make the tensor of sums
    only once, when the first batch arrives, and add every batch to that tensor.

    If it raises: batches may be a generator. Then it has no len(), you cannot index it, and a
    second loop gets no batch. Also, each batch here has only one of the 3 classes, so
    torch.bincount needs minlength=classes.
    """
    # No label repeats, so the arithmetic is simple, and each row of the result shows one batch.
    batches = [batch([4.0], [0]), batch([6.0], [1]), batch([9.0], [2])]
    wanted = torch.tensor([[4.0], [6.0], [9.0]])
    result = class_means(iter(batches), 3)
    assert_tensor(result, wanted)
    is_right = result.isclose(wanted).flatten()
    is_missing = (result.nan_to_num(posinf=0) == 0).flatten()
    if is_missing.any() and is_right.any() and (is_missing | is_right).all():
        which = ("first", "second", "third")[is_missing.tolist().index(True)]
        fail(f"A generator gave 3 batches, and the {which} batch is missing from the result")
    if not is_right.all() and class_means(batches, 3).allclose(wanted):
        fail("The result is right for a list of 3 batches, but wrong for a generator of them")


def test_one_batch(class_means):
    """The means are wrong for one batch, with features [[4], [4], [9]] and labels [0, 0, 1].

    A label can occur several times in a batch, and each of its rows must be added. Note that
    `sums[labels] += features` adds only one row for each label. index_add_ adds all the rows.
    """
    result = class_means(iter([batch([4.0, 4.0, 9.0], [0, 0, 1])]), 2)
    assert_values(result, torch.tensor([[4.0], [9.0]]), close=True)


def uneven():
    batches = [batch([1.0, 2.0, 3.0], [0, 0, 0]), batch([10.0], [0])]
    yield "one class, and the batches [[1], [2], [3]] and [[10]]", {"batches": batches}


@for_each(uneven)
def test_every_sample_has_the_same_weight(class_means, batches):
    """The means are right for one batch, but wrong for two batches of different sizes.

    The mean of the means of the batches is not the mean of the samples. Add up the sums and the
    counts of all the batches, and divide only once.
    """
    assert_values(class_means(iter(batches), 1), torch.tensor([[4.0]]), close=True)


def test_a_list_gives_the_same_means(class_means):
    """The means are right for a generator, but wrong for a list of the same batches.

    Each loop over a list starts again at the first batch. So if you took the first batch before
    your loop, that batch now counts twice. Call iter(batches) once, and use only that iterator.

    If it raises: batches may be a list, and next() does not accept a list. Call iter(batches) once,
    and use only that iterator.
    """
    batches = [batch([1.0, 2.0, 3.0], [0, 0, 0]), batch([10.0], [0])]
    assert_values(class_means(batches, 1), torch.tensor([[4.0]]), close=True)


def test_a_class_with_no_samples(class_means):
    """The result is wrong when there are 3 classes, and only class 1 has a sample.

    The rows of the other classes must be zeros. Their counts are 0, and 0 / 0 is nan.

    If it raises: Some classes may be missing from a batch. torch.bincount needs minlength=classes
    to return a count for every class.
    """
    result = class_means(iter([batch([5.0], [1])]), 3)
    assert_values(result, torch.tensor([[0.0], [5.0], [0.0]]), close=True)


def test_a_class_with_many_samples(class_means):
    """The means are right for a few samples, but wrong for a class with 3,003 samples.

    Do not save memory with a small dtype. uint8 cannot count past 255, and float16 and bfloat16
    round a large sum.
    """
    batches = [
        (torch.full((1001, 1), value), torch.zeros(1001).long()) for value in (1.0, 2.0, 96.0)
    ]
    assert_values(class_means(iter(batches), 1), torch.tensor([[33.0]]), close=True)


def assert_streams(
    class_means, rows=32, width=512, classes=16, prepare=lambda features, i: features
):
    def batches():
        for i in range(48):
            yield prepare(torch.ones(rows, width), i), torch.arange(rows) % classes

    budget = 12 * rows * (width * 4 + 8) + SLACK
    with torch.enable_grad():
        with assert_fits_in(budget, device="cpu"):
            class_means(batches(), classes)
        with assert_holds_at_most(budget):  # This also counts lists and NumPy arrays.
            class_means(batches(), classes)


def shapes():
    yield "features of shape (32, 512)", {}
    yield "features of shape (4096, 2)", {"rows": 4096, "width": 2, "classes": 2}


@for_each(shapes)
def test_memory_does_not_grow(class_means, **shape):
    """The means are right, but your code needs too much memory for 48 batches of 64 KiB each.

    Do not keep something for each batch, even if that thing is smaller than the batch. That
    includes the labels. Add each batch to the same sums and counts. Then the batch can be freed.
    """
    assert_streams(class_means, **shape)


def graphs():
    yield "features that require grad", {"prepare": lambda x, i: x.requires_grad_()}
    yield (
        "features that have a graph, from the second batch on",
        {"prepare": lambda x, i: x.requires_grad_(i > 0).relu()},
    )


@for_each(graphs)
def test_no_graph_keeps_the_batches(class_means, prepare):
    """Your code needs too much memory when the features require grad.

    If you add such features to a sum, the sum gets an autograd graph. That graph grows with every
    batch, and keeps the batches alive. Detach the features inside the loop, or use torch.no_grad().

    If it raises: The features may be the output of a model. Then you cannot change their
    requires_grad. Use features.detach().
    """
    assert_streams(class_means, prepare=prepare)


def test_a_long_sum_stays_accurate(class_means):
    """The means are right for a few thousand samples, but not for a large dataset.

    float32 keeps about 7 digits. When a sum is large, each addition loses digits of the new sample,
    and these errors add up. Keep the sums in float64, and convert only the result to float32.
    """
    one_batch = torch.full((4096, 1), 0.1), torch.zeros(4096).long()
    mean = class_means(iter([one_batch] * 64), 1).item()
    if not isclose(mean, 0.1, rel_tol=1e-3):
        fail(f"The mean of 262,144 samples that are all 0.1 is {mean:.5f}")


def without_grad(class_means, batches, classes):
    result = class_means(batches, classes)
    assert_type(result, torch.Tensor)
    if result.requires_grad:
        fail("The result requires grad")
    return {"result": result}


@generator(use=without_grad, close=True, runs=20)
def inputs(draw):
    classes, width, requires_grad = draw.integer(1, 4), draw.integer(1, 3), draw.boolean()
    batches = []
    for _ in range(draw.integer(1, 3)):
        labels = torch.tensor([draw.integer(0, classes - 1) for _ in range(draw.integer(1, 4))])
        features = draw.tensor((len(labels), width), requires_grad=requires_grad)
        batches.append((features, draw.layout(labels)))
    return {"batches": batches, "classes": classes}
