import gc
import weakref
from contextlib import suppress

import torch
from torch import nn

from stridewise.checks import (
    FLOATS,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    'Read "Giving the later layers a copy" in the lesson. How can you stop the ReLU from '
    "overwriting the tensor whose gradient you want?",
    "If a forward hook returns a tensor, that tensor replaces the output of the layer. So you "
    "can keep one tensor, and give the later layers another tensor.",
    "In a forward hook, keep `output` and return output.clone(). Use the hook's handle in a "
    "`with` statement around model(x). Then call torch.autograd.grad, which does not change any "
    "parameter's .grad.",
]


class Scale(nn.Module):
    def __init__(self, view=False):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([-1.0, 2.0, -3.0, 4.0]))
        self.view = view

    def forward(self, x):
        product = x * self.weight
        return product.view(2, 2).T if self.view else product


class Score(nn.Module):
    def forward(self, x):
        return (x * numbered(*x.shape)).sum()


def case(description, *, inplace, view=False):
    layer = Scale(view)
    model = nn.Sequential(Scale(), layer, nn.ReLU(inplace), Score())
    yield description, {"model": model, "layer": layer, "x": torch.tensor([1.0, -2.0, -3.0, 4.0])}


def assert_no_hooks(model):
    for module in model.modules():
        if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
            fail("A hook is still registered after the call")


def assert_gradient(output_gradient, model, layer, x):
    output = layer(model[0](x))
    assert_values(output_gradient(model, layer, x), numbered(*output.shape) * (output > 0))


@for_each(lambda: case("a layer followed by ReLU()", inplace=False))
def test_the_gradient_is_right(output_gradient, model, layer, x):
    """The result is not the gradient of the score with respect to the output of the layer.

    That gradient has the shape of the output. Here a ReLU follows the layer, so the gradient is 0
    wherever the output is negative.

    If it raises: A tensor has a gradient only if the score was computed from that tensor. If you
    keep a clone or a detached tensor that the later layers do not use, it has no gradient.
    """
    assert_gradient(output_gradient, model, layer, x)


@for_each(lambda: case("a layer followed by ReLU(inplace=True)", inplace=True))
def test_a_later_layer_may_work_in_place(output_gradient, model, layer, x):
    """The gradient is wrong when the next layer works in place.

    After an in-place ReLU, the tensor that the layer returned has become the output of the ReLU.
    torch.autograd.grad and retain_grad then give the gradient of the ReLU's output. Give the ReLU a
    copy to overwrite.

    If it raises: A full backward hook replaces the output of the layer with a view that must not be
    changed in place. Use a forward hook instead. A forward hook can give the next layer a copy.
    """
    assert_gradient(output_gradient, model, layer, x)


@for_each(lambda: case("an output that is a view, and is overwritten", inplace=True, view=True))
def test_the_output_may_be_a_view(output_gradient, model, layer, x):
    """The gradient is missing or wrong when the output is a view, and a later layer overwrites that
    view.

    Autograd records a write to a view on the base of that view. Backward can then skip the old node
    of the view, and a tensor hook on that node is never called. Keep the view itself, and give the
    later layers a copy to overwrite.

    If it raises: After a view has been overwritten, a tensor hook on that view may never be called.
    Keep the view itself, and give the later layers a copy to overwrite. Do not keep
    output.contiguous(): this view is transposed, so that is a copy which the score does not use.
    """
    assert_gradient(output_gradient, model, layer, x)


@for_each(lambda: case("frozen weights and an x that requires grad", inplace=False))
def test_the_weights_may_be_frozen(output_gradient, model, layer, x):
    """The gradient is wrong when the weights are frozen, and only x requires grad.

    If it raises: Here the graph starts at x, and it contains no parameter. Pass x to the model
    without detaching it, and ask for the gradient of the layer's output.
    """
    assert_gradient(output_gradient, model.requires_grad_(False), layer, x.requires_grad_())


@for_each(lambda: case("a model in the middle of training", inplace=True))
def test_the_model_is_left_as_it_was(output_gradient, model, layer, x):
    """The gradient is right, but your code changed the model or x.

    backward() adds to the .grad of every parameter, and zero_grad() deletes the gradients that were
    there before. torch.autograd.grad does neither. Also remember to remove your hook, with its
    handle. Do not change a setting of the model, such as its training mode.
    """
    layer.weight.grad = numbered(4)
    with assert_unchanged(["*.grad"], model=model, x=x):  # a .grad may be saved and put back
        output_gradient(model, layer, x)
    if layer.weight.grad is None or not torch.equal(layer.weight.grad, numbered(4)):
        fail("The .grad of the layer's weight has changed")
    if model[0].weight.grad is not None:
        fail("An earlier layer's weight had no .grad, and now has one")


class BadBatch(nn.Module):
    def forward(self, x):
        raise ValueError("a bad batch")


@for_each(lambda: case("a model that raises an error", inplace=False))
def test_the_hook_is_removed_after_an_error(output_gradient, model, layer, x):
    """The gradient is right, but your hook stays on the model if the model raises an error.

    After an error, the lines that follow model(x) do not run. Use the handle in a `with` statement,
    which removes the hook even after an error.
    """
    with suppress(ValueError):
        output_gradient(model.append(BadBatch()), layer, x)
    assert_no_hooks(model)


def test_the_output_is_freed(output_gradient):
    """The gradient is right, but the output of the layer stays in memory after the call.

    A global list, or a list that is a default argument, keeps the output of every call, and the
    graph of that output. Make the list inside your function.
    """
    layer, storages = Scale(), []
    layer.register_forward_hook(
        lambda module, args, output: storages.append(weakref.ref(output.untyped_storage()))
    )
    output_gradient(nn.Sequential(layer, Score()), layer, numbered(4))
    if storages[-1]() is not None:
        gc.collect()  # the statement does not forbid an ordinary reference cycle
    if storages[-1]() is not None:
        fail("The output is still in memory after the caller has dropped the result")


class BadBatchError(RuntimeError):
    pass


def raise_an_error(x):
    raise BadBatchError("a bad batch")


# What a layer computes. `weight` is the layer's own parameter.
FORMULAS = {
    "x * weight": lambda it, x: x * it.weight,
    "x": lambda it, x: x,
    "x.transpose(0, -1)": lambda it, x: x.transpose(0, -1),
    "x[..., ::2]": lambda it, x: x[..., ::2],
    "x.relu_()": lambda it, x: x.relu_(),
    "x.double()": lambda it, x: x.double(),
    "x.sum()": lambda it, x: x.sum(),
    "x.expand(2, *x.shape)": lambda it, x: x.expand(2, *x.shape),
    "x.square().sum()": lambda it, x: x.square().sum(),
    "x.mul_(3).relu_().sum()": lambda it, x: x.mul_(3).relu_().sum(),
    "(x * weight + x.relu()).sum()": lambda it, x: (x * it.weight + x.relu()).sum(),
    "x.sum() * (2 if training else -1)": lambda it, x: x.sum() * (2 if it.training else -1),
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


def gradient_or_nothing(output_gradient, x, model, layer):
    if model[2].formula != "raise BadBatchError":
        return {"result": output_gradient(model, layer, x)}
    with suppress(Exception):  # the statement does not say what happens to the error
        output_gradient(model, layer, x)
    return {}


@generator(
    use=gradient_or_nothing, close=True, changes=["model.*.grad"], ignoring=["x.grad"], runs=16
)
def inputs(draw):
    layer = Layer(draw.choice(*list(FORMULAS)[:8]))
    after = draw.choice(*list(FORMULAS)[8:])
    if "expand" in layer.formula and "mul_" in after:  # an expanded tensor cannot be written to
        after = "x.sum()"
    model = nn.Sequential(Layer("x * weight"), layer, Layer(after)).train(draw.choice(True, False))
    if draw.boolean():
        model[2].train(not model.training)
    for weight in model.parameters():
        weight.grad = draw.choice(None, torch.tensor(5.0))
        weight.requires_grad_(draw.choice(True, False))
    if draw.boolean():
        for module in (model, layer):
            module.register_forward_hook(lambda *_: None)
    draw.note("layer is model[1]. Each Layer(...) below shows what that layer computes.")
    requires_grad = draw.boolean() or not model[0].weight.requires_grad
    x = draw.tensor(dtype=FLOATS, expanded=True, requires_grad=requires_grad)
    return {"x": x, "model": model, "layer": layer}
