import torch
from torch import nn

from stridewise.checks import (
    FLOATS,
    assert_freed,
    assert_raises,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    layouts,
    numbered,
)

HINTS = [
    'Read "Removing a hook" in the lesson. What happens to your hook if the model raises an error?',
    "Use a forward hook. The tensor that you keep needs its own memory and no graph, and you "
    "must make that tensor inside the hook.",
    "In the hook, keep output.detach().clone(). register_forward_hook returns a handle. Use the "
    "handle in a `with` statement around model(x), or call handle.remove() in a `finally` "
    "clause.",
]


def linear(dtype=torch.float32):
    layer = nn.Linear(2, 2, bias=False, dtype=dtype)
    layer.weight = nn.Parameter(torch.tensor([[1, -2], [1, 1]], dtype=dtype))
    return layer


def followed_by(description, after):
    for dtype in (torch.float32, torch.float64):
        for _, x in layouts(2, 2, dtype=dtype):
            layer = linear(dtype)
            model = nn.Sequential(linear(dtype), nn.Sequential(layer, after))
            yield description, {"model": model, "layer": layer, "x": x}


def ordinary():
    yield from followed_by("a layer followed by ReLU()", nn.ReLU())
    layer = linear()
    model = nn.Sequential(linear(), layer)
    yield "a batch of one row", {"model": model, "layer": layer, "x": numbered(1, 2)}


def in_place():
    return followed_by("a layer followed by ReLU(inplace=True)", nn.ReLU(inplace=True))


@for_each(ordinary)
def test_the_result_is_the_layers_output(capture_output, model, layer, x):
    """The result is not the output of the layer.

    PyTorch calls a forward hook as hook(layer, args, output), right after the layer has run.
    """
    expected = layer(model[0](x))
    assert_values(capture_output(model, layer, x), expected)


@for_each(in_place)
def test_later_layers_do_not_change_the_result(capture_output, model, layer, x):
    """The result is wrong when a later layer works in place.

    The hook gets the same tensor that the next layer overwrites. detach() does not copy that
    tensor, and cpu() does not copy it if it is already on the CPU. A copy that you make after the
    model returns is too late. Make the copy inside the hook.
    """
    expected = layer(model[0](x))
    assert_values(capture_output(model, layer, x), expected)


class AddsToTheBase(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.flatten = linear(), nn.Flatten(0)

    def forward(self, x):
        hidden = self.first(x)
        flat = self.flatten(hidden)
        hidden += 1
        return flat


def test_the_output_may_be_a_view(capture_output):
    """The result is wrong when the layer returns a view, and the model then writes to the base of
    that view.

    The base is the tensor that the view was made from. It is not enough to give the later layers a
    copy, because the model can still write to the base. Keep the copy yourself.

    If it raises: The layer returned a view, and detach_() does not work on a view. The model also
    still needs that tensor. Use detach(), which returns a new tensor object and does not change its
    input.
    """
    model, x = AddsToTheBase(), numbered(2, 2)
    assert_values(capture_output(model, model.flatten, x), model.first(x).flatten())


@for_each(ordinary)
def test_the_result_has_no_graph(capture_output, model, layer, x):
    """The values are right, but the result has a graph.

    Autograd records clone() like any other operation. So the clone holds the graph, and the graph
    holds every tensor that the earlier layers saved. Use detach() too.
    """
    if capture_output(model, layer, x).requires_grad:
        fail("result.requires_grad is True")


@for_each(in_place)
def test_the_model_is_run_once_as_it_is(capture_output, model, layer, x):
    """The result is right, but the model lost a hook, or it was not called exactly once.

    Call model(x) once, and let it finish. Do not remove the hooks that it already has.
    """
    calls = []
    model.register_forward_hook(lambda *_: calls.append(None))
    own = layer.register_forward_hook(lambda *_: None)
    capture_output(model, layer, x)
    if len(calls) != 1:
        fail(f"model(x) finished {len(calls)} times")
    if own.id not in layer._forward_hooks:
        fail("A hook that the layer already had was removed")


@for_each(in_place)
def test_the_layers_are_not_changed(capture_output, model, layer, x):
    """The result is right, but your code changed the model or x.

    The caller may still be training the model. Do not call eval(), and do not turn off `inplace` or
    requires_grad. Only copy the output inside your hook.
    """
    with assert_unchanged(["*'s hook count"], model=model, x=x):  # the next check is about hooks
        capture_output(model, layer, x)


def assert_no_hooks(model):
    if any(module._forward_hooks or module._forward_pre_hooks for module in model.modules()):
        fail("A hook is still registered after the call")


@for_each(ordinary)
def test_the_hook_is_removed(capture_output, model, layer, x):
    """The result is right, but your hook is still on the model.

    The hook will run in every later forward pass, and each tensor that it records stays in memory.
    register_forward_hook returns a handle. Use that handle to remove the hook.
    """
    capture_output(model, layer, x)
    assert_no_hooks(model)


class BadBatch(nn.Module):
    def forward(self, x):
        raise ValueError("a bad batch")


@for_each(lambda: followed_by("a model that raises an error", BadBatch()))
def test_the_hook_is_removed_after_an_error(capture_output, model, layer, x):
    """When the model raises an error, your code hides the error or does not remove its hook.

    The error must reach the caller, and the hook must be removed. If you use the handle in a `with`
    statement, you get both.
    """
    with assert_raises(ValueError, "The error did not reach the caller"):
        capture_output(model, layer, x)
    assert_no_hooks(model)


def test_only_the_caller_keeps_the_result(capture_output):
    """The result is right, but it stays in memory after the caller drops it.

    A global list, or a list that is a default argument, keeps what every call has recorded. Make
    the list inside your function.
    """
    layer = linear()
    result = capture_output(nn.Sequential(layer), layer, numbered(2, 2))
    with assert_freed(result=result):
        del result


class BadBatchError(RuntimeError):
    pass


def raise_an_error(x):
    raise BadBatchError("a bad batch")


# What a layer computes. `weight` is the layer's own parameter.
FORMULAS = {
    "x * weight": lambda it, x: x * it.weight,
    "x * weight if training else -x": lambda it, x: x * it.weight if it.training else -x,
    "x": lambda it, x: x,
    "x.transpose(0, -1)": lambda it, x: x.transpose(0, -1),
    "x[..., ::2]": lambda it, x: x[..., ::2],
    "x.sum()": lambda it, x: x.sum(),
    "x.argmax(-1)": lambda it, x: x.argmax(-1),
    "x > 1": lambda it, x: x > 1,
    "x.double() / 3": lambda it, x: x.double() / 3,
    "x.relu_()": lambda it, x: x.relu_(),
    "x.zero_()": lambda it, x: x.zero_(),
    "(x, None)": lambda it, x: (x, None),
    "raise BadBatchError": lambda it, x: raise_an_error(x),
}


class Layer(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        if "weight" in formula:
            self.weight = nn.Parameter(torch.tensor(-1.5))

    def extra_repr(self):
        return self.formula

    def forward(self, x):
        return FORMULAS[self.formula](self, x)


def call_in_a_grad_mode(capture_output, grad_mode, x, model, layer):
    calls = []
    with (
        torch.set_grad_enabled(grad_mode),
        model.register_forward_pre_hook(lambda *_: calls.append(None)),
    ):
        try:
            result = capture_output(model, layer, x)
        finally:
            if torch.is_grad_enabled() != grad_mode:
                fail("Your code changed grad mode, and did not change it back")
    assert_type(result, torch.Tensor)
    return {
        "result": result,
        "result.requires_grad": result.requires_grad,
        "the number of calls of model(x)": len(calls),
    }


@generator(use=call_in_a_grad_mode, raises=BadBatchError, runs=18)
def inputs(draw):
    layer = Layer(draw.choice(*list(FORMULAS)[:10]))
    before = draw.choice("x * weight", "x * weight if training else -x")
    after = draw.choice("x", "x.zero_()", "(x, None)", "x.zero_()", "raise BadBatchError")
    model = nn.Sequential(Layer(before), layer, Layer(after))
    if draw.integer(0, 8) == 8:
        model[0] = Layer("raise BadBatchError")
    model.train(draw.choice(True, False))
    if draw.boolean():
        model[0].train(not model.training)
    for weight in model.parameters():
        weight.grad = draw.choice(None, torch.tensor(5.0))
        weight.requires_grad_(draw.choice(True, False))
    if draw.boolean():
        for module in (model, layer):
            module.register_forward_hook(lambda *_: None)
            module.register_forward_pre_hook(lambda *_: None)
    draw.note("layer is model[1]. Each Layer(...) below shows what that layer computes.")
    x = draw.tensor(dtype=FLOATS, infinite=True, expanded=True, requires_grad=draw.boolean())
    return {"grad_mode": draw.choice(True, False), "x": x, "model": model, "layer": layer}
