import torch
from torch.nn import Parameter

from stridewise.checks import (
    FLOATS,
    assert_in_place,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    numbered,
)

HINTS = [
    "A tied weight has two keys. How many times does a loop over the keys write to the cells of "
    "that weight?",
    "There are two ways to fix this. Skip an entry if you have already updated its cells. Or "
    "compute all the new values before you write any of them. Look for ties in ema, not in the "
    "model.",
    "Tied entries start at the same address, and separate entries do not. Keep a set with the "
    "data_ptr() of each entry of ema that you have updated. Skip an entry whose data_ptr() is in "
    "the set.",
]


def case(description, ema, *, tied=False, decay=0.75):
    """Every value of the model is 16 above its average. Parameters have at least two dimensions."""
    model = torch.nn.Module()
    for key, average in ema.items():
        if tied and key == "head":
            x = model.embed
        else:
            x = Parameter(average + 16) if average.dim() > 1 else average + 16
        (model.register_parameter if isinstance(x, Parameter) else model.register_buffer)(key, x)
    return description, {"ema": ema, "model": model, "decay": decay}


def ordinary():
    yield case("one weight and a decay of 0.75", {"weight": numbered(2, 2)})
    yield case(
        "a running mean and a decay of 0.75", {"weight": numbered(2, 2), "mean": numbered(2)}
    )
    yield case("an integer count", {"weight": numbered(2, 2), "count": torch.tensor(3)})
    yield case("a transposed weight and a decay of 0.5", {"weight": numbered(2, 3).T}, decay=0.5)
    yield case("a float64 weight and a decay of 0", {"weight": numbered(2, 2).double()}, decay=0.0)
    yield case("a decay of 1", {"weight": numbered(2, 2), "count": torch.tensor(3)}, decay=1.0)
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        yield case(f"a weight of dtype {dtype}", {"weight": numbered(2, 2, dtype=dtype)})
    yield case("values that float32 cannot hold", {"weight": numbered(2, 2).double() / 7})


def tied():
    x = numbered(2, 2)
    yield case(
        "two tensor objects that use the same cells", {"embed": x, "head": x.detach()}, tied=True
    )
    x = numbered(2, 2)
    yield case("one object under two keys", {"embed": x, "head": x}, tied=True)
    x = numbered(2)
    yield case("a tied buffer", {"embed": x, "head": x.detach()}, tied=True)


def flat():
    x = numbered(4, 2)
    yield case("two halves of one tensor", {"query": x[:2], "key": x[2:]})
    x = numbered(2, 4)
    yield case(
        "the even and the odd columns of one tensor", {"query": x[:, ::2], "key": x[:, 1::2]}
    )


def tied_on_one_side():
    ema = {"embed": numbered(2, 2), "head": numbered(2, 2)}
    yield case("a weight that is tied only in the model", ema, tied=True)
    x = numbered(2, 2)
    yield case("a weight that is tied only in ema", {"embed": x, "head": x.detach()})


def everything():
    for cases in (ordinary, tied, flat, tied_on_one_side):
        yield from cases()


def assert_updated(update_ema, ema, model, decay, *, drawn=False):
    expected = {
        key: decay * ema[key] + (1 - decay) * new if new.is_floating_point() else new.clone()
        for key, new in model.state_dict().items()
    }
    update_ema(ema, model, decay)
    if set(ema) != set(expected):
        fail(f"ema has the keys {list(ema)}, and should have {list(expected)}")
    for key, value in expected.items():
        assert_values(ema[key], value, f"ema[{key!r}]", close=True, **(ema if drawn else {}))


@for_each(ordinary)
def test_each_entry_is_updated(update_ema, ema, model, decay):
    """An entry of ema does not have the right new value.

    decay is the fraction of the old average that you keep. Update the buffers too:
    named_parameters() leaves them out. If an entry is not floating-point, copy the model's value.
    is_floating_point() is True for every float dtype.
    """
    assert_updated(update_ema, ema, model, decay)


@for_each(ordinary)
def test_no_entry_requires_grad(update_ema, ema, model, decay):
    """The values are right, but the average now requires grad.

    Autograd recorded the update, so the graph would grow at every step. Read the weights from
    state_dict(), which detaches them, or work under torch.no_grad().
    """
    update_ema(ema, model, decay)
    for key, average in ema.items():
        if average.requires_grad:
            fail(f"ema[{key!r}].requires_grad is True")


@for_each(ordinary)
def test_the_entries_stay_in_their_own_memory(update_ema, ema, model, decay):
    """The values are right, but they are not in the tensors that ema had.

    `ema[key] = ...` puts another tensor in the dict. It does not write to the old tensor. If ema is
    the state dict of a second model, that model is never updated. Use an in-place operation.
    """
    before = dict(ema)
    with assert_in_place(**before):
        update_ema(ema, model, decay)
    for key, earlier in before.items():
        if ema[key] is not earlier:
            fail(f"ema[{key!r}] was replaced by another object", before=earlier, after=ema[key])


test_the_model_is_left_alone = nothing_else_changes(
    everything,
    "The entries of model.state_dict() are views of the weights. An in-place operation on such an "
    "entry writes to the model.",
    except_for=["ema"],
)


@for_each(tied)
def test_a_tied_entry_is_updated_once(update_ema, ema, model, decay):
    """Separate entries are updated correctly, but tied entries are not.

    The two keys use the same cells. If you update once for each key, you update those cells twice.
    A state dict has a separate tensor object for each key, so `is` and id() do not find the tie.
    Check which memory each entry of ema uses.
    """
    assert_updated(update_ema, ema, model, decay, drawn=True)


@for_each(flat)
def test_every_slice_of_one_storage_is_updated(update_ema, ema, model, decay):
    """Tied entries are updated correctly, but separate slices of one storage are not.

    These entries have the same storage, but they use different cells. So each entry needs its own
    update. Their offsets are different, and so their data_ptr() is different too.
    """
    assert_updated(update_ema, ema, model, decay, drawn=True)


@for_each(tied_on_one_side)
def test_it_follows_the_ties_of_ema(update_ema, ema, model, decay):
    """An average is wrong when ema and the model have different ties.

    If ema was cloned key by key, it has a separate copy for each name of a tied weight. Skip an
    entry only if you have already updated the cells of that entry of ema. The ties of the model do
    not matter.
    """
    assert_updated(update_ema, ema, model, decay, drawn=True)


@for_each(lambda: [case("a buffer that holds -inf", {"mask": torch.tensor([0.0, -torch.inf])})])
def test_a_mask_stays_a_mask(update_ema, ema, model, decay):
    """The weights are averaged correctly, but an attention mask is not.

    lerp subtracts the average from the model's value, and -inf minus -inf is NaN. The averaged
    model would then return NaN. Use average.mul_(decay).add_(value, alpha=1 - decay).
    """
    assert_updated(update_ema, ema, model, decay)


def update_repeatedly(update_ema, ema, model, decay, calls):
    for _ in range(calls):
        update_ema(ema, model, decay)
    return {}


def entry(draw, shape, dtype):
    x = draw.tensor(shape, dtype)
    # With 16 bits, two right formulas agree closely only for small values.
    return x.div_(16) if dtype.itemsize == 2 else x


@generator(use=update_repeatedly, changes=["ema[*]"], close=True, runs=20)
def inputs(draw):
    model, ema, made = torch.nn.Module(), {}, []
    model.layer = torch.nn.Module()
    for name in "abcd"[: draw.integer(1, 4)]:
        kind = draw.choice("same shape", "new", "tied", "slices") if made else "new"
        if kind == "new":
            shape, dtype = draw.shape(0, 2), draw.choice(*FLOATS, torch.int64, torch.bool)
            columns = None
        if kind == "tied":
            average, x = draw.choice(*made)
            average = draw.choice(average.detach(), average, average.clone())
            x = draw.choice(x, x.detach().clone())
        else:
            if kind == "slices" and columns:
                average = columns.pop()
            else:
                average, *columns = entry(draw, (*shape, 2), dtype).unbind(-1)
                average = draw.choice(average.clone(), average, average)
            x = entry(draw, shape, dtype)
            if x.is_floating_point() and draw.boolean():
                x = Parameter(x, requires_grad=not draw.boolean())
        made.append((average, x))
        owner, key = draw.choice((model, name), (model.layer, f"layer.{name}"))
        (owner.register_parameter if isinstance(x, Parameter) else owner.register_buffer)(name, x)
        ema[key] = average
    if draw.boolean():
        draw.note("model.cache is a buffer with persistent=False.")
        model.register_buffer("cache", torch.ones(1), persistent=False)
    return {
        "ema": dict(draw.order(ema.items())),
        "model": model.train(not draw.boolean()),
        "decay": draw.choice(0.75, 0.9, 0.0, 0.25, 1.0, 0.9999),
        "calls": draw.choice(1, 1, 2),
    }
