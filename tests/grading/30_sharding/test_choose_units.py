import torch
from torch import nn

from stridewise.checks import assert_type, fail, for_each, generator, nothing_else_changes

HINTS = [
    "Start at the model, and go down through children(). At which modules can you stop? See the "
    "rules under 'Fixing the first example' in the lesson.",
    "Write a function that says whether one module can be a unit and fits. If the module does, "
    "choose it. If it does not, ask the same about each of its children. Add the model last.",
    "To find a tie that leaves a module, compare set(module.parameters()) with "
    "other.parameters(recurse=False), for each other module that is not in module.modules().",
]

CONTAINERS = (nn.ModuleList, nn.ModuleDict)


def linear(dtype=torch.float32):
    """A weight of 16 elements."""
    return nn.Linear(4, 4, bias=False, dtype=dtype)


def pair():
    return nn.Sequential(linear(), nn.ReLU(), linear())


def holding(**children):
    model = nn.Module()
    for name, child in children.items():
        model.add_module(name, child)
    return model


def language_model(*, is_tied=False):
    layers = nn.ModuleList(pair() for _ in range(3))
    model = holding(body=holding(embed=nn.Embedding(4, 4), layers=layers), head=linear())
    if is_tied:
        model.head.weight = model.body.embed.weight
    return model


def models():
    for limit in (128, 64, 384, 512):
        name = f"an embedding, a ModuleList of three layers and a head, and limit={limit}"
        yield name, {"model": language_model(), "limit": limit}
    for limit in (128, 448):
        name = f"a head that is tied to the embedding, and limit={limit}"
        yield name, {"model": language_model(is_tied=True), "limit": limit}
    model = holding(experts=nn.ModuleDict({"a": pair(), "b": pair()}), head=pair())
    yield "a ModuleDict of two layers, and limit=256", {"model": model, "limit": 256}
    model = nn.Sequential(pair(), pair(), pair())
    for layer in model:
        layer[2].weight = layer[0].weight
        layer.register_buffer("table", torch.zeros(64))
    yield "a tie and a module buffer inside each layer, and limit=64", {"model": model, "limit": 64}
    model = nn.Sequential(pair(), pair(), pair())
    model[1][0].weight = model[0][0].weight
    yield "a tie between two layers, and limit=128", {"model": model, "limit": 128}
    model = nn.Sequential(pair().double().requires_grad_(False), pair().half(), pair()).to("meta")
    yield "three dtypes and a frozen layer, on meta, and limit=128", {"model": model, "limit": 128}


def names_in(model):
    return {module: f"model.{name}".rstrip(".") for name, module in model.named_modules()}


def nbytes(weights):
    return sum(weight.nbytes for weight in weights)


def tied_outside(module, model):
    """The modules outside `module` that hold one of its parameters."""
    inside, weights = set(module.modules()), set(module.parameters())
    outside = [other for other in model.modules() if other not in inside]
    return [other for other in outside if weights & set(other.parameters(recurse=False))]


@for_each(models)
def test_inner_modules_come_first(choose_units, model, limit):
    """The result is not a list of the model's modules, from the inside to the outside.

    A call of fully_shard takes every parameter that is still free. So an outer module that came
    first would leave nothing for the modules inside it.
    """
    units, names = choose_units(model, limit), names_in(model)
    assert_type(units, list, tuple)
    for place, unit in enumerate(units):
        assert_type(unit, nn.Module, name=f"item {place}")
        if unit not in names:
            fail(f"Item {place} is not a module of the model")
        for earlier in units[:place]:
            if earlier is unit:
                fail(f"The list has {names[unit]} twice")
            if unit in earlier.modules():
                fail(f"The list has {names[earlier]} before {names[unit]}, which is inside it")
    if not units or units[-1] is not model:
        fail("The list does not end with the model")


@for_each(models)
def test_a_container_is_not_a_unit(choose_units, model, limit):
    """The list has a ModuleList or a ModuleDict.

    FSDP gathers a unit when its module is called, and these two are never called. Look at their
    children instead.
    """
    for unit in choose_units(model, limit):
        if isinstance(unit, CONTAINERS):
            fail(f"The unit {names_in(model)[unit]} is a {type(unit).__name__}")


@for_each(models)
def test_a_tied_weight_is_in_one_unit(choose_units, model, limit):
    """A unit shares a Parameter with a module outside that unit.

    The other module would run while the weight is not gathered. Leave a tied weight to a unit that
    has both modules inside it, such as the model.
    """
    names = names_in(model)
    for unit in choose_units(model, limit):
        if others := tied_outside(unit, model):
            fail(f"The unit {names[unit]} shares a weight with {names[others[0]]}")


@for_each(models)
def test_every_unit_fits(choose_units, model, limit):
    """A unit takes more than `limit` bytes.

    If a module is too large or cannot be a unit, look for units inside it, at any depth. The model
    takes every parameter that is left. Frozen parameters are gathered too.
    """
    taken = set()
    for unit in choose_units(model, limit):
        own = set(unit.parameters()) - taken
        if nbytes(own) > limit:
            fail(f"The unit {names_in(model)[unit]} takes {nbytes(own)} bytes")
        taken |= own


@for_each(models)
def test_a_module_that_fits_is_not_divided(choose_units, model, limit):
    """Every unit fits, but a unit is smaller than it needs to be.

    Each unit costs its own collectives. Stop at a module that can be a unit and fits, even if it
    has exactly `limit` bytes. Count a tied Parameter once, and do not count module buffers.
    """
    units, names = choose_units(model, limit), names_in(model)
    for module, name in names.items():
        size = nbytes(module.parameters())
        if size > limit or isinstance(module, CONTAINERS) or tied_outside(module, model):
            continue
        for inner in list(module.modules())[1:]:
            if inner in units:
                fail(f"The list has {names[inner]}, but all of {name} has only {size} bytes")


test_the_model_is_left_alone = nothing_else_changes(models, "Only choose the modules.")


def judge(choose_units, model, limit):
    """Many lists are right, so the list is checked and is not compared with the reference's."""
    units = choose_units(model, limit)
    for check in (
        test_inner_modules_come_first,
        test_a_container_is_not_a_unit,
        test_a_tied_weight_is_in_one_unit,
        test_every_unit_fits,
        test_a_module_that_fits_is_not_divided,
    ):
        check(lambda *_: units, model, limit)
    return {}


@generator(use=judge, runs=15)
def inputs(draw):
    def tree(depth):
        if depth == 0 or draw.choice("branch", "branch", "leaf") == "leaf":
            return linear(draw.choice(torch.float32, torch.bfloat16))
        children = [tree(depth - 1) for _ in range(2)]
        return nn.ModuleList(children) if draw.boolean() else nn.Sequential(*children)

    model = holding(embed=linear(), body=tree(3), head=linear())
    if draw.boolean():
        model.head.weight = model.embed.weight
    if draw.boolean():
        model.scale = nn.Parameter(torch.ones(2))
    return {"model": model, "limit": draw.choice(128, 72, 200, 256)}
