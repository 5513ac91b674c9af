from itertools import combinations, product

import torch
from torch.nn import Parameter

from stridewise import shares_memory
from stridewise.checks import (
    REALS,
    assert_independent,
    assert_shares,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    numbered,
)

HINTS = [
    "The lesson shows two ways to copy a state dict. Which way keeps two entries in one storage?",
    "If you copy the tensors one by one, each copy gets a separate storage. You need to copy each "
    "storage once, and keep the shape, strides and offset of each entry.",
    "copy.deepcopy does this for all the tensors that it finds in one call. Give it the whole "
    "state dict, not the model.",
]


def case(description, **entries):
    """Parameters become parameters, and other tensors become buffers."""
    model = torch.nn.Module()
    for name, x in entries.items():
        (model.register_parameter if isinstance(x, Parameter) else model.register_buffer)(name, x)
    return description, {"model": model}


def plain():
    yield case("a weight and a bias", weight=Parameter(numbered(2, 2)), bias=Parameter(numbered(2)))
    norm = torch.nn.BatchNorm1d(2)
    norm.register_buffer("cache", numbered(2), persistent=False)
    yield "a batch norm layer", {"model": torch.nn.Sequential(norm)}
    flat = numbered(6)
    yield case("separate slices of one storage", a=Parameter(flat[:3]), b=Parameter(flat[3:]))
    flat = numbered(6)
    yield case("the even and the odd cells of one storage", a=Parameter(flat[::2]), b=flat[1::2])
    yield case(
        "entries of several dtypes and layouts",
        weight=Parameter(numbered(2, 3, dtype=torch.bfloat16).T),
        mask=numbered(3, dtype=torch.bool).expand(2, 3),
    )


def tied():
    weight = Parameter(numbered(2, 2))
    yield case("one Parameter under two names", embed=weight, head=weight)
    table = numbered(3)
    yield case("one buffer under two names", first=table, second=table)


def overlapping():
    x = numbered(2, 3)
    yield case("two Parameters that use the same cells", embed=Parameter(x), head=Parameter(x))
    x = numbered(2, 3)
    yield case("a weight and its transpose", encode=Parameter(x), decode=Parameter(x.T))
    flat = numbered(8)
    a, b, c = (Parameter(flat[start : start + 3]) for start in (1, 3, 5))
    yield case("partly overlapping slices of one storage", a=a, b=b, c=c)
    x = numbered(2, 3)
    yield case("a buffer that is one row of a weight", weight=Parameter(x), row=x[1])


def models():
    yield from plain()
    yield from tied()
    yield from overlapping()


def one_of_each():
    return [next(cases()) for cases in (plain, tied, overlapping)]


def named(result, *keys):
    return {f"result[{key!r}]": result[key] for key in keys}


def pairs(model, *, sharing):
    state = model.state_dict()
    return [
        (a, b) for a, b in combinations(state, 2) if shares_memory(state[a], state[b]) == sharing
    ]


@for_each(models)
def test_it_has_the_keys_and_values_of_the_state_dict(snapshot, model):
    """The result does not have the keys and values of model.state_dict().

    A state dict includes the buffers, and every name of a tied weight. named_parameters() leaves
    both out. Also, two entries that use one storage may use different cells, and have different
    values.
    """
    expected = {key: x.clone() for key, x in model.state_dict().items()}
    result = snapshot(model)
    assert_type(result, dict)
    if missing := [key for key in expected if key not in result]:
        fail(f"The result does not have the keys {missing}")
    if extra := [key for key in result if key not in expected]:
        fail(f"The result has the keys {extra}, which are not in the state dict")
    for key, x in expected.items():
        assert_values(result[key], x, f"result[{key!r}]")


test_the_model_is_left_alone = nothing_else_changes(
    one_of_each,
    "Training continues after the snapshot, and the optimizer still uses the tensors of the model. "
    "Only read those tensors.",
)


@for_each(one_of_each)
def test_no_entry_requires_grad(snapshot, model):
    """The values are right, but an entry requires grad.

    The clone of a Parameter requires grad, and so does the deep copy of a Parameter. Start from
    model.state_dict(), where every entry is already detached.
    """
    for key, x in snapshot(model).items():
        if x.requires_grad:
            fail(f"result[{key!r}].requires_grad is True")


@for_each(models)
def test_it_shares_nothing_with_the_model(snapshot, model):
    """The values are right, but more training would change them.

    state_dict() holds views of the weights. Copying the dict does not copy its tensors. detach()
    makes another view, and cpu() returns the same object if the tensor is already on the CPU.
    """
    result = snapshot(model)
    for key, (name, x) in product(result, model.state_dict().items()):
        assert_independent(**named(result, key), **{f"model.{name}": x})


@for_each(tied)
def test_tied_entries_share_memory(snapshot, model):
    """The result is a copy, but the two names of a tied tensor no longer share memory.

    Each call of clone() or deepcopy makes a separate storage. state_dict() makes a new tensor
    object for each key, so `is` and id() cannot find the tie there. But the tied entries have the
    same storage. Copy that storage only once.
    """
    result = snapshot(model)
    for pair in pairs(model, sharing=True):
        assert_shares(**named(result, *pair))


@for_each(overlapping)
def test_entries_that_overlap_in_the_model_overlap(snapshot, model):
    """Two entries share memory in the model, but not in the result.

    Different tensor objects can use one storage, with different shapes, strides and offsets. If you
    copy the objects one by one, you separate them. A deepcopy of the model can do this too, because
    it clones each Parameter. Copy each storage once, and let all of its entries use that copy.
    """
    result = snapshot(model)
    for pair in pairs(model, sharing=True):
        assert_shares(**named(result, *pair))


@for_each(models)
def test_separate_entries_stay_separate(snapshot, model):
    """Two entries share memory in the result, but not in the model.

    Two entries share memory only if they use some of the same cells. Equal values are not enough,
    and using the same storage is not enough.
    """
    result = snapshot(model)
    for pair in pairs(model, sharing=False):
        if shares_memory(*(result[key] for key in pair)):
            assert_independent(**named(result, *pair))


def test_a_later_snapshot_leaves_an_earlier_one_alone(snapshot):
    """One snapshot is right, but a second call overwrites the first snapshot.

    The caller may keep several snapshots, such as the best three. Give each snapshot new memory.
    """
    model = torch.nn.Module()
    model.weight = Parameter(numbered(2))
    first = snapshot(model)
    model.weight.detach().add_(1)
    snapshot(model)
    assert_values(first["weight"], numbered(2), "first['weight']")


def values_and_sharing(snapshot, model):
    """The statement says which entries share memory, but not which cells they use."""
    result = snapshot(model)
    assert_type(result, dict)
    facts, owned = {"result": dict(result)}, [*model.named_parameters(), *model.named_buffers()]
    for key, x in result.items():
        assert_type(x, torch.Tensor, name=f"result[{key!r}]")
        facts[f"result[{key!r}].requires_grad"] = x.requires_grad
        for name, original in owned:
            if shares_memory(x, original):
                assert_independent(**named(result, key), **{f"model.{name}": original})
    state = model.state_dict()
    for a, b in combinations([key for key in state if key in result], 2):
        if (wanted := shares_memory(state[a], state[b])) != shares_memory(result[a], result[b]):
            (assert_shares if wanted else assert_independent)(**named(result, a, b))
    return facts


def some_part(draw, x):
    if x.dim() == 0:
        return x.detach()
    x = x.detach().transpose(0, draw.choice(0, -1))
    return draw.choice(x, x[-1], x[:1], x[len(x) // 2 :], x[::2], x[-1].expand(x.shape))


@generator(use=values_and_sharing, runs=16)
def inputs(draw):
    model, made = torch.nn.Module(), []
    model.layer = torch.nn.Module()
    # No entry needs to cover this tensor, so a later entry may start before an earlier entry.
    whole = draw.tensor(draw.shape(1, 2), REALS, infinite=True)
    for name in "abcd"[: draw.integer(1, 4)]:
        kind = draw.choice("part", "new", "part", "tied")
        if kind == "tied" and made:
            x = draw.choice(*made)
        else:
            x = draw.tensor(draw.shape(0, 2), REALS) if kind == "new" else some_part(draw, whole)
            if x.is_floating_point() and draw.boolean():
                x = Parameter(x, requires_grad=not draw.boolean())
                x.grad = draw.choice(None, torch.ones_like(x))
        made.append(x)
        owner = draw.choice(model, model.layer)
        (owner.register_parameter if isinstance(x, Parameter) else owner.register_buffer)(name, x)
    if draw.boolean():
        model.same_layer = model.layer
    if draw.boolean():
        draw.note("model.cache is a buffer with persistent=False.")
        model.register_buffer("cache", whole, persistent=False)
    return {"model": model.train(not draw.boolean())}
