import copy

import torch
import torch.nn.functional as F
from torch import nn

from stridewise.checks import SLACK, assert_type, assert_values, fail, for_each, generator
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "The peak comes during backward. Which names still use the storage of the logits then?",
    "Count the correct predictions before backward. After that, nothing needs the logits. Remember "
    "that flatten returned a view.",
    "Move the line that computes `correct` above loss.backward(). Between those two lines, write "
    "del logits, flat.",
]


def language_model(vocabulary):
    """It predicts that each token is followed by the same token."""
    return nn.Embedding.from_pretrained(torch.eye(vocabulary), freeze=False)


def batches():
    tokens, targets = torch.tensor([[0, 1, 2], [3, 3, 1]]), torch.tensor([[0, 2, 2], [3, 0, 1]])
    yield (
        "2 sequences of 3 tokens",
        {"model": language_model(4), "tokens": tokens, "targets": targets},
    )
    model = language_model(4)
    model.weight.detach().mul_(200)
    yield "logits of up to 200", {"model": model, "tokens": tokens, "targets": targets}
    scale = nn.Linear(4, 4)
    nn.init.eye_(scale.weight)
    nn.init.zeros_(scale.bias).requires_grad_(False)
    model = nn.Sequential(language_model(4), scale)
    scale.weight.grad = torch.ones(4, 4)
    description = "two layers, a frozen bias, and a weight that already has a gradient"
    yield description, {"model": model, "tokens": tokens, "targets": targets}
    model = nn.Sequential(language_model(4), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    yield "tied weights", {"model": model, "tokens": tokens, "targets": targets}


def ending_in(**layers):
    tokens, targets = torch.tensor([[0, 1, 2], [3, 3, 1]]), torch.tensor([[0, 2, 2], [3, 0, 1]])
    return for_each(
        lambda: [
            (
                f"a model that ends in {name}",
                {
                    "model": nn.Sequential(language_model(4), layer),
                    "tokens": tokens.clone(),
                    "targets": targets.clone(),
                },
            )
            for name, layer in layers.items()
        ]
    )


@for_each(batches)
def test_the_count_is_right(backward_and_count, model, tokens, targets):
    """The result is not the number of correct predictions.

    Compare logits.argmax(dim=-1) with targets, and return the number of matches as a Python int.

    If it raises: After `del logits`, you cannot use the name `logits`. Count before you delete.
    """
    result = backward_and_count(model, tokens, targets)
    assert_type(result, int)
    if result != 4:
        fail(f"The result is {result}, and should be 4")


def test_close_logits_are_counted(backward_and_count):
    """The count is wrong for a bfloat16 model whose largest logits are close together.

    Take argmax of the logits themselves. softmax and log_softmax round their results, so two
    different logits can get the same result. argmax then picks the first of the two.
    """
    logits = torch.zeros(1, 16, dtype=torch.bfloat16)
    logits[0, :2] = torch.tensor([0.125, 0.126])
    model = nn.Embedding.from_pretrained(logits, freeze=False)
    result = backward_and_count(model, torch.tensor([[0]]), torch.tensor([[1]]))
    if result != 1:
        fail(f"The largest logits are 0.125 and 0.126. The result is {result}, and should be 1")


@for_each(batches)
def test_the_gradients_are_right(backward_and_count, model, tokens, targets):
    """The count is right, but the gradients are not those of the mean loss.

    Compute the loss from logits that still have their graph, and call backward once. Do not clear
    the gradients that were there before. softmax().log() is not safe for large logits, but
    cross_entropy and log_softmax are.
    """
    assert_right_gradients(backward_and_count, model, tokens, targets)


def stop_before_reading_freed_logits(_model, _inputs, logits):
    """Backward could crash Python if it read a storage that was resized to nothing."""
    storage, nbytes = logits.untyped_storage(), logits.nbytes

    def check(_gradient):
        if storage.nbytes() < nbytes:
            fail("Your code resized the storage of the logits, which backward still needs")

    if logits.requires_grad:
        logits.register_hook(check)


@ending_in(Tanh=nn.Tanh(), Sigmoid=nn.Sigmoid(), LogSoftmax=nn.LogSoftmax(dim=-1))
def test_the_logits_are_not_overwritten(backward_and_count, model, tokens, targets):
    """The gradients are wrong when the last layer needs its own result in backward.

    A layer such as Tanh saves its result, and here that result is the logits. So do not write to
    the logits, even through .data, and do not resize their storage. Only delete your names.

    If it raises: The last layer of this model has saved the logits for backward. Do not change the
    logits in place. Only delete your names for them.
    """
    model.register_forward_hook(stop_before_reading_freed_logits)
    assert_right_gradients(backward_and_count, model, tokens, targets)


@ending_in(Dropout=nn.Dropout(1.0))
def test_the_model_stays_in_its_mode(backward_and_count, model, tokens, targets):
    """The gradients are wrong when the model has dropout.

    Call the model in the mode that it has. Here it is in training mode, and drops every element.
    """
    assert_right_gradients(backward_and_count, model, tokens, targets)


def assert_right_gradients(backward_and_count, model, tokens, targets):
    twin = copy.deepcopy(model)
    for parameter, copied in zip(model.parameters(), twin.parameters(), strict=True):
        copied.grad = copy.deepcopy(parameter.grad)
    F.cross_entropy(twin(tokens).flatten(0, 1), targets.flatten()).backward()
    backward_and_count(model, tokens, targets)
    for name, expected in twin.named_parameters():
        if expected.requires_grad:
            found = model.get_parameter(name).grad
            assert_values(found, expected.grad, f"model.{name}.grad", close=True)


@for_each(batches)
def test_the_model_runs_once(backward_and_count, model, tokens, targets):
    """The results are right, but you did not call the model exactly once.

    A second forward pass takes time. Take the count from the same logits as the loss.
    """
    calls = []
    model.register_forward_pre_hook(lambda *_: calls.append(None))
    backward_and_count(model, tokens, targets)
    if len(calls) != 1:
        fail(f"The model was called {len(calls)} times")


def large_batches():
    tokens = torch.arange(512) % 8
    yield "logits of 1 MiB", {"tokens": tokens.view(4, 128)}
    yield "logits of 1 MiB, for one sequence", {"tokens": tokens.view(1, 512)}
    yield "logits of 1 MiB, and transposed tokens", {"tokens": tokens.view(4, 128).T}


@for_each(large_batches)
def test_the_logits_are_freed(backward_and_count, tokens):
    """The results are right, but the peak is too high.

    The backward pass of cross_entropy needs three tensors of the size of the logits. The logits
    themselves are not one of those three. The logits are freed only when no name uses their
    storage, and the results of flatten() and detach() use that storage too. Count first, and then
    delete every such name before backward.
    """
    model = nn.Sequential(nn.Embedding(8, 2), nn.Linear(2, 512))
    with assert_fits_in(7 * 2**19 + SLACK):
        backward_and_count(model, tokens, tokens)


@generator(changes=["model.*.grad"], close=True, runs=16)
def inputs(draw):
    vocabulary, shape = draw.integer(2, 5), draw.shape(2, 2)
    model = language_model(vocabulary).train(draw.boolean())
    if draw.boolean():
        model.weight.grad = torch.ones_like(model.weight)
    tokens, targets = (
        draw.layout(draw.tensor(shape, torch.int64, contiguous=True) % vocabulary) for _ in range(2)
    )
    return {"model": model, "tokens": tokens, "targets": targets}
