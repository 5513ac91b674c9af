import gc
import warnings
import weakref

import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    assert_allocates_at_most,
    assert_freed,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    "The backward hook does not get retain_graph as an argument. Which method of the class has "
    "retain_graph as an argument?",
    "Free the input in the backward method, not in the hook. Remember that retain_graph=None "
    "means the value of create_graph. The forward hook needs the same check as in "
    "remember_input.",
    "If retain_graph is None, set it to create_graph. After loss.backward, set self.input to "
    "None unless retain_graph is true. In the forward hook, store the input only if "
    "torch.is_grad_enabled().",
]


def activation(*shape, start=10):
    """The result is not a leaf, because a graph holds its leaves even after backward."""
    return numbered(*shape, start=start).requires_grad_().clone()


class Step:
    """A forward pass, from which several losses can be made."""

    def __init__(self, layer, start=10):
        self.input = activation(2, 3, start=start)
        self.values = self.input.detach().clone()
        self.output = layer(self.input)

    def backward(self, tracker, start=1, **flags):
        factors = numbered(2, 2, start=start)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using backward")  # warns of a cycle through .grad
            result = tracker.backward((self.output * factors).sum(), **flags)
        assert_values(result, factors[:, :, None] * self.values[:, None, :])


def tracked(sample_gradients):
    layer = nn.Linear(3, 2)
    return layer, sample_gradients(layer)


def test_each_step_gives_its_shares(sample_gradients):
    """An ordinary training step does not give the right gradients.

    Your backward method must run loss.backward. It must then return shares(grad_output,
    layer_input), where grad_output is the gradient of the layer's output.
    """
    layer, tracker = tracked(sample_gradients)
    for start in (10, 20):
        layer.zero_grad()
        step = Step(layer, start)
        step.backward(tracker)
        assert_values(layer.weight.grad, numbered(2, 2, start=1).T @ step.values, "weight.grad")


def retained():
    yield "retain_graph=True", {"flags": {"retain_graph": True}}
    yield (
        "retain_graph=True and create_graph=True",
        {"flags": {"retain_graph": True, "create_graph": True}},
    )


@for_each(retained)
def test_a_kept_graph_can_be_used_again(sample_gradients, flags):
    """When the caller keeps the graph, the first or the second backward gives the wrong result.

    Each backward has its own gradient of the output, but both need the same input.

    If it raises: The caller kept the graph, so the second backward needs the input again. The hook
    does not get retain_graph, and grad mode does not tell you that flag. Your backward method gets
    the flag, so free the input there.
    """
    layer, tracker = tracked(sample_gradients)
    step = Step(layer)
    step.backward(tracker, **flags)
    step.backward(tracker, start=5)


def test_create_graph_keeps_the_graph_by_default(sample_gradients):
    """With create_graph=True alone, the gradient or the second backward is wrong.

    Pass both flags to loss.backward.

    If it raises: The first call had create_graph=True and retain_graph=None. For PyTorch, None
    means the value of create_graph. So PyTorch kept the graph, and the second backward needs the
    input again.
    """
    layer, tracker = tracked(sample_gradients)
    step = Step(layer)
    step.backward(tracker, create_graph=True)
    if not layer.weight.grad.requires_grad:
        fail("weight.grad has no graph")
    step.backward(tracker, start=5)


def histories():
    yield "one backward with no flags", {"retaining": 0, "flags": {}}
    yield "retain_graph=False", {"retaining": 0, "flags": {"retain_graph": False}}
    yield "retain_graph=True, and then a backward with no flags", {"retaining": 1, "flags": {}}


@for_each(histories)
def test_the_last_backward_frees_the_input(sample_gradients, retaining, flags):
    """The gradients are right, but the input is still in memory after the last backward.

    PyTorch frees the tensors that the graph saved, but it does not clear your attribute. A detached
    tensor keeps the same storage alive, so detach() does not help. Set your attribute to None after
    a backward that does not keep the graph.
    """
    layer, tracker = tracked(sample_gradients)
    step = Step(layer)
    for _ in range(retaining):
        step.backward(tracker, retain_graph=True)
    with assert_freed(input=step.input):
        step.backward(tracker, **flags)
        del step.input


def test_an_evaluation_disturbs_nothing(sample_gradients):
    """Your hook does not ignore a forward pass under no_grad.

    The forward hook also runs under no_grad, but no backward will follow that pass. The hook must
    not keep the new input. It must also not lose the earlier input, which backward still needs.
    Check grad mode in the hook.

    If it raises: A forward pass under no_grad ran between a training forward pass and its backward.
    That backward still needs the input of the training pass.
    """
    layer, tracker = tracked(sample_gradients)
    step, batch = Step(layer), numbered(2, 3, start=50)
    with assert_freed(batch=batch), torch.no_grad():
        layer(batch)
        del batch
    step.backward(tracker)


def large_inputs():
    yield "a contiguous input of 256 KiB", {"x": activation(256, 256)}
    yield "a transposed input of 256 KiB", {"x": activation(256, 256).T}


@for_each(large_inputs)
def test_the_input_is_not_copied(sample_gradients, x):
    """The gradients are right, but the forward pass copies the input.

    You do not need a copy, because nothing overwrites the input. The graph already keeps the input,
    so storing the same tensor takes no extra memory.
    """
    layer = nn.Linear(256, 1)
    _tracker = sample_gradients(layer)
    with assert_allocates_at_most(SLACK):
        _output = layer(x)


def test_a_dropped_layer_is_freed(sample_gradients):
    """After a forward pass with no backward, the layer can never be freed.

    The input holds its graph. For a full backward hook, that graph holds the layer. The layer's
    hooks hold your object, and your object holds the input. The garbage collector cannot see this
    reference cycle, because a part of it is in C++ code. Keep args[0].detach().
    """
    layer, tracker = tracked(sample_gradients)
    layer(activation(2, 3))
    weight = weakref.ref(layer.weight.untyped_storage())
    del layer, tracker
    if weight() is not None:
        gc.collect()  # an ordinary cycle, such as self.layer, is allowed
    if weight() is not None:
        fail("The layer's weight is still in memory after `del layer, tracker` and gc.collect()")


def flags_of_this_backward():
    return torch._C._autograd._get_current_graph_task_keep_graph(), torch.is_grad_enabled()


def one_backward(tracker, layer, output, flags, number):
    seen = []
    loss = (output * numbered(*output.shape, start=number)).sum()
    loss.register_hook(lambda _: seen.append(flags_of_this_backward()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using backward")  # warns of a cycle through .grad
        result = tracker.backward(loss, **flags)
    assert_type(result, torch.Tensor)
    for parameter in layer.parameters():
        if parameter.grad is not None:  # or the graph of a .grad would keep the input alive
            parameter.grad = parameter.grad.detach()
    return {
        f"in call {number}, result": result,
        # An answer may also run torch.autograd.grad, so there may be more than one backward.
        f"in call {number}, backward's retain_graph": all(retain for retain, _ in seen),
        f"in call {number}, backward's create_graph": any(create for _, create in seen),
    }


def make_the_calls(sample_gradients, calls, x, layer):
    tracker, other = sample_gradients(layer), nn.Linear(1, 1)
    _other_tracker, found = sample_gradients(other), {}
    for number, call in enumerate(calls, 1):
        if call == "forward":
            hidden = x.detach().requires_grad_() * number
            storage, output = weakref.ref(hidden.untyped_storage()), layer(hidden)
            found[f"in call {number}, output"] = output.detach().clone()
            del hidden
        elif call == "forward under no_grad":
            with torch.no_grad():
                layer(x[:1] - 1)
        elif call == "forward of another tracked layer":
            other(activation(1, 1))
        else:
            found |= one_backward(tracker, layer, output, call, number)
            if not any(call.values()) and storage() is not None:
                fail(f"After call {number}, the layer's input is still in memory")
    return found


@generator(
    use=make_the_calls,
    close=True,
    changes=["layer.*.grad"],
    ignoring=["layer's hook count"],
    runs=12,
)
def inputs(draw):
    calls, has_graph = ["forward"], True
    for _ in range(draw.integer(1, 3)):
        if not has_graph:
            calls.append("forward")
        others = ("forward under no_grad", "forward", "forward of another tracked layer")
        if between := draw.choice(None, *others):
            calls.append(between)
        flags = draw.choice({}, {"retain_graph": True}, {"retain_graph": False})
        flags |= draw.choice({}, {"create_graph": True}, {"create_graph": False})
        has_graph = flags.get("retain_graph", flags.get("create_graph"))
        calls.append(flags)
    draw.note("The calls are numbered from 1. In call n, a forward pass is layer(x * n).")
    draw.note("A dict stands for tracker.backward(loss), with the flags in that dict.")
    draw.note("In call n, loss is the sum of the outputs, multiplied by n, n + 1 and so on.")
    x = draw.tensor(draw.shape(2, 2), (torch.float32, torch.float64))
    layer = nn.Linear(x.shape[1], draw.integer(1, 3), bias=draw.boolean(), dtype=x.dtype)
    layer.train(draw.choice(True, False)).requires_grad_(draw.choice(True, True, False))
    return {"calls": calls, "x": x, "layer": layer}
