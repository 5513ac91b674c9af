import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_in_place,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    'Read the end of the lesson\'s section "LoRA". How can you find out whether a different module '
    "has the same Parameter object?",
    "model.modules() lists each module once. module.parameters(recurse=False) lists only that "
    "module's own parameters. Compare them with layer.weight by using `is`.",
    "If another module has the weight, give the layer an nn.Parameter of a clone, with the same "
    "requires_grad. Then, under no_grad, call addmm_ on layer.weight, with b and a in its dtype.",
]

NOT_TIED = (
    "a weight that is not tied",
    "a layer that is listed twice",
    "an equal, separate weight",
)
TIED = ("a weight tied to an embedding", "a tie under another name", "a tie in the model itself")


def arguments(kind, dtype=torch.float32, trainable=False, shape=(3, 2), rank=2, layout=torch.clone):
    outputs, inputs = shape
    layer = nn.Linear(1, outputs, dtype=dtype)
    layer.in_features = inputs
    nn.init.ones_(layer.bias)
    layer.weight = nn.Parameter(layout((numbered(*shape) % 7).to(dtype)), trainable)
    model = nn.Sequential(nn.Embedding.from_pretrained(torch.ones(1, 1)), nn.Sequential(layer))
    if kind == "a layer that is listed twice":
        model.append(layer)
    elif kind == "an equal, separate weight":
        model[0].weight = nn.Parameter(layer.weight.detach().clone())
    elif kind == "a weight tied to an embedding":
        model[0].weight = layer.weight
    elif kind == "a tie under another name":
        model.append(nn.Sequential(nn.ParameterDict({"table": layer.weight})))
    elif kind == "a tie in the model itself":
        model.table = layer.weight
    # These numbers are exact in bfloat16, so the order of the rounding does not matter.
    a, b = (numbered(rank, inputs) % 5 - 2) / 2, numbered(outputs, rank) % 3 + 1
    a, b = layout(a).requires_grad_(), layout(b).requires_grad_()
    return {"model": model, "layer": layer, "a": a, "b": b}


def cases_of(kinds):
    for kind in kinds:
        yield f"{kind}, frozen and in float32", arguments(kind)
        yield f"{kind}, trainable and in bfloat16", arguments(kind, torch.bfloat16, True, (70, 3))


def cases():
    yield from cases_of(NOT_TIED + TIED)
    precise = arguments(NOT_TIED[0])
    yield "an adapter that needs float32", {**precise, "a": precise["a"].detach() / 3}


def tied_cases():
    yield from cases_of(TIED)


def separate_cases():
    yield from cases_of(NOT_TIED)


def large_cases():
    for kind in (NOT_TIED[0], TIED[0]):
        for name in ("float32", "bfloat16"):
            large = arguments(kind, getattr(torch, name), shape=(1024, 1024), rank=4)
            yield f"{kind}, in {name}", {**large, "tied": kind in TIED}


@for_each(cases)
def test_the_adapter_is_merged(merge_adapter, model, layer, a, b):
    """After the call, layer.weight is not the old weight plus b @ a, in the old dtype.

    Add the product exactly once, even if the model lists the layer twice.

    If it raises: Write to a parameter only under torch.no_grad(). addmm_ needs three tensors of one
    dtype. Only an nn.Parameter can be assigned to layer.weight.
    """
    expected = (layer.weight + b @ a).detach().to(layer.weight.dtype)
    merge_adapter(model, layer, a, b)
    assert_type(layer.weight, nn.Parameter, name="layer.weight")
    assert_values(layer.weight.detach(), expected, "layer.weight", close=True)


@for_each(tied_cases)
def test_other_modules_keep_the_old_weight(merge_adapter, model, layer, a, b):
    """The layer is right, but the Parameter that another module uses has changed.

    model.parameters() lists a tied weight only once, so look at the parameters of each module.
    nn.Parameter(tensor) does not copy, so the new Parameter needs a tensor with its own storage.
    """
    with assert_unchanged(tied_weight=layer.weight):
        merge_adapter(model, layer, a, b)


@for_each(separate_cases)
def test_a_weight_that_is_not_tied_stays_in_place(merge_adapter, model, layer, a, b):
    """No other module has this weight, but the weight was replaced or moved.

    A copy is needed only if a different module has the same Parameter object. Two names for one
    module are not a tie, and equal values are not a tie.
    """
    weight = layer.weight
    with assert_in_place(weight=weight):
        merge_adapter(model, layer, a, b)
    if layer.weight is not weight:
        fail("layer.weight is not the object that it was before the call")


@for_each(cases)
def test_the_weight_is_still_frozen_or_trainable(merge_adapter, model, layer, a, b):
    """The values are right, but the merge changed how autograd treats the weight.

    nn.Parameter has requires_grad=True by default, so pass the old setting. Merge under no_grad,
    because a and b require grad.
    """
    before = layer.weight.requires_grad
    merge_adapter(model, layer, a, b)
    if layer.weight.requires_grad != before:
        fail(f"layer.weight.requires_grad changed from {before} to {not before}")
    if layer.weight.grad_fn is not None:
        fail("layer.weight has a grad_fn, so autograd recorded the merge")


def other_parameters(model, layer):
    return {
        f"{prefix}.{name}".lstrip("."): parameter
        for prefix, module in model.named_modules()
        for name, parameter in module.named_parameters(recurse=False)
        if module is not layer or name != "weight"
    }


def merge(merge_adapter, model, layer, a, b):
    before, modes = other_parameters(model, layer), [m.training for m in model.modules()]
    with assert_unchanged(parameters=before, a=a, b=b):
        merge_adapter(model, layer, a, b)
    after = other_parameters(model, layer)
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) is not after.get(name):
            fail(f"model.{name} is not the object that it was before the call")
    if modes != [module.training for module in model.modules()]:
        fail("The model's modules, or their training modes, have changed")
    return {"layer.weight after the call": layer.weight.detach()}


@for_each(cases)
def test_nothing_else_changes(merge_adapter, model, layer, a, b):
    """The layer is right, but something else in the model or in the adapter has changed.

    If the weight is tied, only `layer` gets a new Parameter. The other modules keep the old object.
    """
    merge(merge_adapter, model, layer, a, b)


@for_each(large_cases)
def test_the_peak_is_within_the_budget(merge_adapter, model, layer, a, b, tied):
    """The result is right, but a temporary tensor is too large.

    b @ a has the shape of the weight, and so has weight.float(). Use addmm_, or merge a few rows at
    a time. (For a tied weight, the limit shown here includes the new Parameter.)
    """
    size = layer.weight.nbytes
    with assert_holds_at_most(size // 4 + (size if tied else 0) + SLACK):
        merge_adapter(model, layer, a, b)


@generator(use=merge, ignoring=["model", "layer"], runs=15)
def inputs(draw):
    kind, dtype = draw.choice(*NOT_TIED, *TIED), draw.choice(torch.float32, torch.bfloat16)
    draw.note(f"The model has {kind}.")
    return arguments(kind, dtype, draw.boolean(), draw.shape(2, 2), draw.integer(1, 3), draw.layout)
