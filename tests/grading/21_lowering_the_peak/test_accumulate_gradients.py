import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

from stridewise.checks import SLACK, assert_type, assert_values, fail, for_each, generator
from stridewise.checks.peaks import assert_fits_in, peak_of

HINTS = [
    "The loss of the whole batch is a sum divided by a count. What is that count, and can you know "
    "it before the loop starts?",
    "Give each micro-batch its own backward, inside the loop. Its loss is the sum of its samples' "
    "losses, divided by the count of the whole batch.",
    'Compute count = (targets != -100).sum() first. In the loop, use reduction="sum", divide by '
    "count, call backward, and add loss.item() to your total.",
]


def classifier(dtype=torch.float32):
    model = nn.Linear(2, 3, dtype=dtype)
    model.weight = nn.Parameter(torch.tensor([[0.5, 0], [0, 0.25], [-0.5, 0.5]], dtype=dtype))
    nn.init.zeros_(model.bias)
    return model


def batches(*described):
    def cases():
        for targets, size in described:
            x = (torch.arange(2.0 * len(targets)) % 5).view(-1, 2)
            arguments = {"x": x, "targets": torch.tensor(targets), "size": size}
            yield f"targets={targets} and size={size}", arguments

    return for_each(cases)


def assert_like_one_batch(accumulate_gradients, x, targets, size, earlier=None, last=None):
    model = classifier()
    twin = copy.deepcopy(model)
    whole, whole_twin = (nn.Sequential(first, last) if last else first for first in (model, twin))
    if earlier is not None:
        model.weight.grad, twin.weight.grad = earlier.clone(), earlier.clone()
    loss = F.cross_entropy(whole_twin(x), targets)
    loss.backward()
    result = accumulate_gradients(whole, x, targets, size)
    assert_type(result, float)
    if not math.isclose(result, loss.item(), rel_tol=1e-4):
        fail(f"The result is {result:.4f}, and the loss of the whole batch is {loss.item():.4f}")
    assert_values(model.weight.grad, twin.weight.grad, "model.weight.grad", close=True)
    assert_values(model.bias.grad, twin.bias.grad, "model.bias.grad", close=True)


@batches(([0, 1, 2, 0], 4), ([0, 1, 2, 0], 2))
def test_equal_micro_batches(accumulate_gradients, x, targets, size):
    """The loss or the gradients are not those of the whole batch.

    Each backward adds to .grad. So the losses of the micro-batches must add up to the mean loss of
    the whole batch. Scale each loss before its backward, and do not clear .grad in the loop.
    """
    assert_like_one_batch(accumulate_gradients, x, targets, size)


@batches(([0, 1, 2, 0, 1], 4), ([0, 1, 2], 5))
def test_every_sample_has_the_same_weight(accumulate_gradients, x, targets, size):
    """The results are wrong when a micro-batch has fewer than `size` samples.

    If you give every micro-batch the same weight, the samples of a short micro-batch count too
    much. Add up the losses of the samples, and divide by one count for the whole batch.
    """
    assert_like_one_batch(accumulate_gradients, x, targets, size)


@batches(([0, -100, 2, 1], 2))
def test_padding_is_not_counted(accumulate_gradients, x, targets, size):
    """The results are wrong when some targets are -100.

    cross_entropy divides by the number of targets that are not -100. Divide by that number too,
    counted over the whole batch.
    """
    assert_like_one_batch(accumulate_gradients, x, targets, size)


@batches(([0, 1, -100, -100, 2], 2))
def test_a_micro_batch_of_padding(accumulate_gradients, x, targets, size):
    """The results are wrong when a micro-batch contains only padding.

    The mean of no losses is 0 / 0, which is nan. Multiplying nan by 0 still gives nan. The sum of
    no losses is 0, so reduction="sum" does not have this problem.
    """
    assert_like_one_batch(accumulate_gradients, x, targets, size)


@batches(([0, 1, 2, 0], 2))
def test_earlier_gradients_are_kept(accumulate_gradients, x, targets, size):
    """The results are wrong when the parameters already have gradients.

    Here, model.weight.grad was full of ones before the call. Only add to .grad. Do not clear it,
    and do not divide it at the end: divide each loss before its backward instead.
    """
    assert_like_one_batch(accumulate_gradients, x, targets, size, earlier=torch.ones(3, 2))


def last_layers():
    yield "a model that ends in Tanh", {"last": nn.Tanh()}
    yield "a model that ends in Dropout(1.0)", {"last": nn.Dropout(1.0)}


@for_each(last_layers)
def test_other_last_layers(accumulate_gradients, last):
    """The results are right for one linear layer, but wrong for this model.

    Call the model in the mode that it has, so that dropout stays on. Do not write to the logits,
    because a last layer such as Tanh has saved them for backward.

    If it raises: The last layer may have saved the logits for backward. Do not change the logits in
    place.
    """
    x, targets = (torch.arange(10.0) % 3).view(5, 2), torch.tensor([0, 1, -100, 2, 1])
    assert_like_one_batch(accumulate_gradients, x, targets, 2, last=last)


def assert_within_budget(accumulate_gradients, model, x, targets, size):
    with peak_of() as one:
        F.cross_entropy(model(x[:size]), targets[:size]).backward()
    model.zero_grad()
    with assert_fits_in(2 * one.peak_bytes + SLACK):
        accumulate_gradients(model, x, targets, size)


@for_each(lambda: [("8 micro-batches", {})])
def test_it_fits(accumulate_gradients):
    """The results are right, but the peak is too high.

    A loss keeps the activations of its micro-batch until backward frees them. If you add up the
    losses and call backward once, all the activations are alive together. Call backward inside the
    loop, without retain_graph=True.
    """
    model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Tanh(), nn.Tanh(), nn.Linear(64, 3))
    x, targets = torch.ones(2048, 2), torch.arange(2048) % 3
    assert_within_budget(accumulate_gradients, model, x, targets, size=256)


@for_each(lambda: [("1,024 samples, 1,024 classes and size=16", {})])
def test_many_small_micro_batches_fit(accumulate_gradients):
    """A few micro-batches fit in the budget, but many small micro-batches do not.

    Keep only a number from each micro-batch, and not its logits. Also check the size of your
    micro-batches: the argument of x.chunk is the number of parts, and not the size of a part.
    """
    x, targets = torch.ones(1024, 2), torch.arange(1024)
    assert_within_budget(accumulate_gradients, nn.Linear(2, 1024), x, targets, size=16)


def large_batches():
    yield "an x of 1 MiB, with some padding", {"x": torch.ones(4096, 64)}
    yield "a transposed x of 1 MiB, with some padding", {"x": torch.ones(64, 4096).T}


@for_each(large_batches)
def test_the_batch_is_not_copied(accumulate_gradients, x):
    """The peak is too high when x is large.

    x[mask] copies every sample that it selects, and x.contiguous() may copy all of x. Split x
    first. x.split(size) returns views, and a copy of one micro-batch fits in the budget.
    """
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))
    targets = torch.arange(len(x)) % 3
    targets[::50] = -100
    assert_within_budget(accumulate_gradients, model, x, targets, size=256)


@generator(changes=["model.*.grad"], close=True, runs=16)
def inputs(draw):
    samples, model = draw.integer(1, 6), classifier()
    model.train(draw.boolean())
    model.bias.requires_grad_(not draw.boolean())
    if draw.boolean():
        model.weight.grad = torch.ones_like(model.weight)
    targets = [draw.choice(0, 1, 2, -100, -100) for _ in range(samples)]
    targets[draw.integer(0, samples - 1)] = 1
    return {
        "model": model,
        "x": draw.tensor([samples, 2]),
        "targets": draw.layout(torch.tensor(targets)),
        "size": draw.integer(1, 7),
    }
