import torch
from torch import nn

from stridewise.checks import (
    Rule,
    assert_alias,
    assert_freed,
    assert_values,
    fail,
    for_each,
    generator,
    layouts,
    numbered,
    rests_on,
)

HINTS = [
    "Which argument of a forward hook holds the layer's input? Which function tells you whether "
    "grad mode is on?",
    "Define a function hook(module, args, output) inside remember_input, and pass it to "
    "layer.register_forward_hook. Check grad mode inside that function.",
    'In the hook, set kept["input"] = args[0].detach(), but only if torch.is_grad_enabled().',
]


def hooked(remember_input, training=True):
    layer, kept = nn.Linear(3, 2).train(training), {}
    remember_input(layer, kept)
    return layer, kept


def passes():
    for layout, x in layouts(2, 3):
        yield f"a {layout} input", {"x": x.requires_grad_(), "training": True}
    yield "an input that needs no gradient", {"x": numbered(2, 3), "training": True}
    yield "a layer in eval mode", {"x": numbered(2, 3).requires_grad_(), "training": False}


def stored(kept):
    if kept.get("input") is None:
        fail('there is no tensor in kept["input"]')
    return kept["input"]


@for_each(passes)
def test_the_input_is_stored(remember_input, x, training):
    """After a forward pass with grad mode on, kept["input"] is not the input of that pass.

    A forward hook gets the layer's arguments as a tuple, and the input is the first item. Decide
    with torch.is_grad_enabled(). layer.training and x.requires_grad do not tell you grad mode.
    """
    layer, kept = hooked(remember_input, training)
    layer(numbered(2, 3, start=50))
    layer(x)
    assert_values(stored(kept), x, 'kept["input"]')


@for_each(passes)
def test_the_input_is_not_copied(remember_input, x, training):
    """The values are right, but the hook stored a copy of the input.

    The graph of a Linear layer already keeps the input. Storing the same tensor takes no extra
    memory, but a copy doubles the memory.
    """
    layer, kept = hooked(remember_input, training)
    layer(x)
    assert_alias(stored(kept), x, 'kept["input"]', x=x)


@for_each(passes)
def test_no_grad_is_ignored(remember_input, x, training):
    """A forward pass under no_grad changed kept["input"].

    A forward hook also runs under no_grad. The earlier input may still be needed for its backward,
    so do not replace it or remove it. Check grad mode inside the hook, each time that it runs.
    """
    layer, kept = hooked(remember_input, training)
    layer(x)
    with torch.no_grad():
        layer(numbered(2, 3, start=50).requires_grad_())
    assert_values(stored(kept), x, 'kept["input"]')


def test_no_other_input_is_kept(remember_input):
    """kept["input"] is right, but the hook also keeps an input alive in another place.

    Store the input only in kept["input"]. Then each new input replaces the old input, and the old
    input can be freed. The last input can be freed when the caller empties `kept`.
    """
    layer, kept = hooked(remember_input)
    old_input, last_input, no_grad_input = (numbered(2, 3) for _ in range(3))
    with assert_freed(old_input=old_input):
        layer(old_input)
        layer(last_input)
        del old_input
    with assert_freed(no_grad_input=no_grad_input), torch.no_grad():
        layer(no_grad_input)
        del no_grad_input
    with assert_freed(last_input=last_input):
        kept.clear()
        del last_input


@rests_on(Rule.NOTHING_ELSE_CHANGES)
def test_the_output_is_unchanged(remember_input):
    """kept["input"] is right, but the hook changes the output of the layer.

    If a forward hook returns a tensor, that tensor replaces the layer's output. Return nothing.
    """
    layer, x = nn.Linear(3, 3), numbered(2, 3)
    expected = layer(x)
    remember_input(layer, {})
    assert_values(layer(x), expected, "layer(x)")


def run_the_passes(remember_input, registered_under_no_grad, grad_modes, xs, kept_before, layer):
    found, calls, kept = {}, [], dict(kept_before)
    layer.register_forward_hook(lambda *_: calls.append(None))
    layer.register_forward_pre_hook(lambda *_: calls.append(None))
    with torch.set_grad_enabled(not registered_under_no_grad):
        remember_input(layer, kept)
    remember_input(nn.Linear(1, 1), {})  # another layer, which must not affect this layer
    for i, (x, grad_mode) in enumerate(zip(xs, grad_modes, strict=True)):
        with torch.set_grad_enabled(grad_mode):
            found[f"layer(xs[{i}])"] = layer(x)
        found[f"after layer(xs[{i}]), kept"] = {
            key: it.detach() if isinstance(it, torch.Tensor) else it for key, it in kept.items()
        }
    if len(calls) != 2 * len(xs):
        fail("A hook that the layer already had did not run once in each forward pass")
    return found


@generator(
    use=run_the_passes,
    sharing=True,
    gradients=True,
    ignoring=["layer's hook count"],
    runs=14,
)
def inputs(draw):
    width, dtype = draw.integer(1, 3), draw.choice(torch.float32, torch.float64)
    layer = nn.Linear(width, draw.integer(1, 3), bias=draw.boolean(), dtype=dtype)
    layer.train(draw.choice(True, False)).requires_grad_(draw.choice(True, False))
    xs, grad_modes = [], []
    for _ in range(draw.integer(1, 3)):
        shape = (*draw.shape(0, 2), width)
        xs.append(draw.tensor(shape, dtype, expanded=True, requires_grad=draw.boolean()))
        grad_modes.append(draw.choice(True, False, True))
    draw.note("The layer is called once for each tensor in xs, in the grad mode given for it.")
    return {
        "registered_under_no_grad": draw.boolean(),
        "grad_modes": grad_modes,
        "xs": xs,
        "kept_before": draw.choice({}, {"step": 7}),
        "layer": layer,
    }
