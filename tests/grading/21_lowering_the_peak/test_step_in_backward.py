import copy
import gc
import weakref
from collections import OrderedDict
from functools import partial

import torch
from torch import nn

from stridewise.checks import SLACK, Rule, assert_values, fail, for_each, generator, rests_on
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    'Read the section "Update each parameter during backward". Which parameters need a hook? What '
    "does registering a hook return?",
    "Make the optimizers once, outside the hook, so that their state lasts. Skip the frozen "
    "parameters. Keep what each registration returns: that object has a method remove().",
    "For each parameter that requires grad, store make_optimizer([parameter]) in a dict, and call "
    "register_post_accumulate_grad_hook. The hook steps that parameter's optimizer, and sets "
    "parameter.grad = None. stop calls remove() for every hook.",
]

PLAIN = partial(torch.optim.SGD, lr=0.125)
MOMENTUM = partial(torch.optim.SGD, lr=0.125, momentum=0.5, weight_decay=0.25)
ADAM = partial(torch.optim.AdamW, lr=0.125)


def network(*, frozen=False, tied=False, unused=False):
    model = nn.Sequential(OrderedDict(first=nn.Linear(2, 2), tanh=nn.Tanh(), last=nn.Linear(2, 2)))
    for k, parameter in enumerate(model.parameters()):
        values = torch.arange(parameter.numel()).view_as(parameter) / 4 - k / 8
        parameter.detach().copy_(values)
    model.first.bias.requires_grad_(not frozen)
    if tied:
        model.last.weight = model.first.weight
    if unused:
        model.unused = nn.Parameter(torch.ones(2))
        model.first.unused = nn.Parameter(torch.ones(2))
    return model


def backward(model):
    model(torch.tensor([[1.0, -0.5], [0.25, 0.5]])).square().mean().backward()


def assert_trains_as_usual(step_in_backward, model, make_optimizer, steps):
    twin = copy.deepcopy(model)
    optimizer = make_optimizer(twin.parameters())
    stop = step_in_backward(model, make_optimizer)
    assert_same_training(model, twin, optimizer, steps)
    return stop


def assert_same_training(model, twin, optimizer, steps, called="model"):
    for _ in range(steps):
        backward(model)
        backward(twin)
        optimizer.step()
        optimizer.zero_grad()
    for name, expected in twin.named_parameters():
        found = model.get_parameter(name).detach()
        assert_values(found, expected.detach(), f"{called}.{name}", close=True)


def test_one_step(step_in_backward):
    """After one backward, the parameters are not those of an ordinary training step.

    Use register_post_accumulate_grad_hook, which runs after .grad is set. Each hook must step the
    optimizer of its own parameter. A function that you define in a loop sees the last value of the
    loop's variables, so find the optimizer through the hook's argument.
    """
    assert_trains_as_usual(step_in_backward, network(), PLAIN, steps=1)


@for_each(lambda: [("16 layers of 64 KiB each", {})])
def test_it_fits(step_in_backward):
    """The update is right, but the peak is too high.

    Each hook must free its gradient after the step, by setting .grad to None. Filling the gradient
    with zeros frees nothing. Do not keep a copy of a gradient or of a parameter.
    """
    model = nn.Sequential(*(nn.Linear(128, 128, bias=False) for _ in range(16)))
    x = torch.ones(1, 128)
    budget = 5 * sum(parameter.nbytes for parameter in model.parameters()) // 4
    with assert_fits_in(budget + SLACK, model):
        _stop = step_in_backward(model, PLAIN)
        for _ in range(2):
            model(x).sum().backward()


def optimizers():
    yield "3 steps of SGD with momentum", {"make_optimizer": MOMENTUM}
    yield "3 steps of AdamW", {"make_optimizer": ADAM}


@for_each(optimizers)
def test_several_steps(step_in_backward, make_optimizer):
    """One step of plain SGD is right, but several steps of another optimizer are wrong.

    An optimizer keeps state, such as momentum, from one step to the next. Make each optimizer only
    once, and leave the hooks in place until stop() is called.
    """
    assert_trains_as_usual(step_in_backward, network(), make_optimizer, steps=3)


def other_models():
    yield "a frozen parameter", {"model": network(frozen=True)}
    yield "two layers that use the same weight", {"model": network(tied=True)}
    yield "a parameter that the forward pass does not use", {"model": network(unused=True)}
    yield "a model that is a single layer", {"model": network().first}
    yield "layers inside other layers", {"model": nn.Sequential(network(), network())}
    yield "a model that runs the same layers twice", {"model": nn.Sequential(*[network()] * 2)}


@for_each(other_models)
def test_other_models(step_in_backward, model):
    """A simple model trains correctly, but this model does not.

    Update each parameter once for each backward, and only if it got a gradient.
    model.parameters() lists a shared parameter only once.

    If it raises: A frozen parameter never gets a gradient, and PyTorch raises an error if you give
    it a hook. Skip each parameter whose requires_grad is False.
    """
    assert_trains_as_usual(step_in_backward, model, MOMENTUM, steps=2)


def models_to_stop():
    yield "a model of two layers", {"model": network()}
    yield "two layers that use the same weight", {"model": network(tied=True)}


@for_each(models_to_stop)
def test_stop(step_in_backward, model):
    """The model trains correctly, but the function that you return does not stop the training.

    A hook stays on its parameter until you remove it. register_post_accumulate_grad_hook returns an
    object with a method remove(). Return a function that calls remove() for every hook.
    """
    stop = step_in_backward(model, PLAIN)
    if not callable(stop):
        fail(f"The result has the type {type(stop).__name__}, and should be a function")
    backward(model)
    stop()
    before = copy.deepcopy(model)
    backward(model)
    for name, parameter in model.named_parameters():
        if not torch.equal(parameter, before.get_parameter(name)):
            fail(f"After stop(), backward still changed model.{name}")
        if parameter.grad is None:
            fail(f"After stop() and a backward, model.{name} has no gradient")


@rests_on(Rule.NOTHING_ELSE_CHANGES)
def test_other_hooks_stay(step_in_backward):
    """stop() removes hooks that belong to other code.

    Keep a list of hooks for each call of step_in_backward, and remove only the hooks in that list.
    """
    model, other, calls = network(), network(), []
    model.last.weight.register_post_accumulate_grad_hook(lambda _: calls.append(None))
    stop = step_in_backward(model, PLAIN)
    _stop_other = step_in_backward(other, PLAIN)
    stop()
    backward(model)
    if not calls:
        fail("The caller had its own hook on model.last.weight. After stop(), it did not run")
    backward(other)
    if torch.equal(other.last.weight, network().last.weight):
        fail("After stop() for one model, backward no longer trained a second model")


def test_two_models(step_in_backward):
    """One model trains correctly, but two models at the same time do not.

    Each call of step_in_backward needs its own optimizers and its own hooks. Keep them in local
    variables. A second call replaces a global variable, while the first model still needs it.

    If it raises: This check calls step_in_backward for two models, and then trains both. If the
    optimizers are in a global variable, the second call replaces them. Use local variables.
    """
    runs, stops = {}, []
    for name, make_optimizer in (("first_model", MOMENTUM), ("second_model", ADAM)):
        model, twin = network(), network()
        stops.append(step_in_backward(model, make_optimizer))
        runs[name] = model, twin, make_optimizer(twin.parameters())
    for name in [*runs, *runs]:
        assert_same_training(*runs[name], steps=1, called=name)
    stops[1]()
    assert_same_training(*runs["first_model"], steps=1, called="first_model")
    stops[0]()


def test_starting_again(step_in_backward):
    """After stop(), a second call for the same model does not train it with the new optimizer.

    Each call must make new optimizers with its own make_optimizer. Store nothing on the model or on
    its parameters.
    """
    model = network()
    for make_optimizer in (MOMENTUM, ADAM):
        assert_trains_as_usual(step_in_backward, model, make_optimizer, steps=2)()


def test_the_model_is_freed(step_in_backward):
    """After stop(), your code still keeps the model or an optimizer alive.

    An optimizer refers to its parameters and to its state. So an optimizer in a global variable
    keeps all that memory alive. Keep the optimizers in a local variable, and remove every hook.
    """
    model = network()
    storages = {name: weakref.ref(p.untyped_storage()) for name, p in model.named_parameters()}
    stop = step_in_backward(model, MOMENTUM)
    backward(model)
    stop()
    del model, stop
    if any(storage() is not None for storage in storages.values()):
        gc.collect()  # a cycle that Python can free is allowed
    if alive := [f"model.{name}" for name, storage in storages.items() if storage() is not None]:
        fail(f"The caller dropped the model and stop, and these are alive: {', '.join(alive)}")


def train_and_stop(step_in_backward, model, make_optimizer, steps):
    stop = step_in_backward(model, make_optimizer)
    for _ in range(steps):
        backward(model)
    cleared = [parameter.grad is None for parameter in model.parameters()]
    stop()
    backward(model)
    return {"whether each .grad is None before stop()": cleared}


@generator(
    use=train_and_stop,
    changes=["model.*.weight", "model.*.bias"],
    close=True,
    runs=10,
)
def inputs(draw):
    momentum = draw.boolean()
    draw.note(f"The optimizer is SGD {'with momentum' if momentum else 'without momentum'}.")
    draw.note("The check runs `steps` backward passes, then stop(), and then one more backward.")
    return {
        "model": network(frozen=draw.boolean(), tied=draw.boolean(), unused=draw.boolean()),
        "make_optimizer": MOMENTUM if momentum else PLAIN,
        "steps": draw.integer(0, 3),
    }
