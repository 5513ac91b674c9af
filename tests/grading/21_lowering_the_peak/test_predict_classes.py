import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    Rule,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    rests_on,
)
from stridewise.checks.peaks import assert_fits_in, peak_of

HINTS = [
    "This function never calls backward. What does each forward pass save anyway? And how much of "
    "each micro-batch's logits do you need at the end?",
    "Two changes are needed. Tell autograd to record nothing. Then make each micro-batch's result "
    "small before you keep it.",
    "Run the loop under torch.no_grad(). Call argmax(dim=1) on the logits of each micro-batch, and "
    "join only those indices with torch.cat.",
]


def classifier(features, dtype=torch.float32):
    """Its logits are the samples' own features, so no rounding can change the best class."""
    model = nn.Linear(features, features, bias=False, dtype=dtype)
    nn.init.eye_(model.weight)
    return model.eval()


def batches():
    for samples, size in ((6, 2), (7, 3), (2, 5), (3, 1)):
        x = (torch.arange(samples * 4.0) * 7 % 11).view(samples, 4)
        yield f"{samples} samples and size={size}", {"model": classifier(4), "x": x, "size": size}


@rests_on(Rule.NOTHING_ELSE_CHANGES)
@for_each(
    lambda: [
        (f"autograd {'on' if on else 'off'} before the call", {"on": on}) for on in (True, False)
    ]
)
def test_autograd_is_left_alone(predict_classes, on):
    """Your function turns autograd on or off for its caller.

    `with torch.no_grad():` restores the caller's setting at the end of the block.
    """
    with torch.set_grad_enabled(on):
        predict_classes(classifier(2), torch.eye(2), 2)
        if torch.is_grad_enabled() != on:
            fail(f"torch.is_grad_enabled() is {not on} after the call")


@for_each(batches)
def test_the_classes_are_right(predict_classes, model, x, size):
    """The result is not the index of the largest logit of each sample.

    Take argmax over the classes, which are dimension 1. Keep the samples in order, and include the
    last micro-batch even if it is shorter than the others.
    """
    assert_values(predict_classes(model, x, size), model(x).argmax(dim=1))


@for_each(batches)
def test_the_model_gets_few_samples(predict_classes, model, x, size):
    """The result is right, but the model got too many samples in one call.

    x.split(size) makes parts of `size` samples. x.chunk(size) is different: its argument is the
    number of parts.
    """
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    predict_classes(model, x, size)
    if max(seen, default=0) > size:
        fail(f"One call of the model got {max(seen)} samples")


def models():
    yield from batches()
    model = nn.Sequential(classifier(2).requires_grad_(False), classifier(2)).eval()
    model[1].weight.grad = torch.ones(2, 2)
    description = "a frozen layer, and a layer that has a gradient"
    yield description, {"model": model, "x": torch.eye(2).requires_grad_(), "size": 1}


test_the_model_is_left_alone = nothing_else_changes(
    models, "torch.no_grad() stops autograd from recording, and changes nothing in the model."
)


def assert_within_budget(predict_classes, layers, x, size=256, width=64):
    model = nn.Sequential(nn.Linear(x.shape[1], width), *(nn.Tanh() for _ in range(layers))).eval()
    with peak_of() as one, torch.no_grad():
        model(x[:size])
    with assert_fits_in(3 * one.peak_bytes + SLACK):
        predict_classes(model, x, size)


def one_micro_batch():
    yield "a model of 16 layers, and one micro-batch", {"x": torch.ones(256, 4)}
    x = torch.ones(256, 4, requires_grad=True)
    yield "a model of 16 layers, and an x that requires grad", {"x": x}


@for_each(one_micro_batch)
def test_one_micro_batch_fits(predict_classes, x):
    """The result is right, but even one micro-batch needs too much memory.

    If autograd is recording, the forward pass saves tensors from every layer for backward.
    model.eval() does not stop that, and detach() on the logits comes too late. Call the model under
    torch.no_grad().
    """
    assert_within_budget(predict_classes, layers=15, x=x)


@for_each(lambda: [("16 micro-batches", {})])
def test_many_micro_batches_fit(predict_classes):
    """One micro-batch fits in the budget, but many micro-batches do not.

    Something large is kept from each micro-batch. The logits have C numbers for each sample, and
    the result needs only one number. Take argmax inside the loop, and keep only the indices.
    """
    assert_within_budget(predict_classes, layers=1, x=torch.ones(16 * 256, 4))


def large_arguments():
    yield "an x of 1 MiB", {"x": torch.ones(4096, 64), "size": 256, "width": 64}
    yield "a transposed x of 1 MiB", {"x": torch.ones(64, 4096).T, "size": 256, "width": 64}
    yield "a model of 1 MiB", {"x": torch.ones(64, 256), "size": 16, "width": 1024}


@for_each(large_arguments)
def test_the_arguments_are_not_copied(predict_classes, x, size, width):
    """The peak is too high when x or the model is large.

    The budget has no room for a copy of all of x, or for a copy of the model. x.split(size) returns
    views, which need no memory, with any strides.
    """
    assert_within_budget(predict_classes, layers=1, x=x, size=size, width=width)


@generator(runs=16)
def inputs(draw):
    x = draw.tensor([draw.integer(1, 7), draw.integer(1, 4)], (torch.float32, torch.float64))
    return {"model": classifier(x.shape[1], x.dtype), "x": x, "size": draw.integer(1, 8)}
