import warnings
import weakref
from collections import OrderedDict

import torch
from torch import nn

from stridewise.checks import (
    Rule,
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    layouts,
    numbered,
    rests_on,
)

HINTS = [
    'Read "Activation checkpointing" in the lesson. Which mode of `checkpoint` can lose '
    "gradients? What does the second run do to the module buffers?",
    "Pass use_reentrant=False. Give `checkpoint` your own inner function, which calls `block`. "
    "That function can use a nonlocal variable to remember whether it has run before.",
    "In the first run, call block(x). In a later run, do what you did in spare_buffers: make a "
    "dict of clones from block.named_buffers(), and call torch.func.functional_call(block, "
    "clones, (x,)).",
]

# The statement promises only their values, which the checks compare by themselves.
BUFFERS = ["block*.running_*", "block*.num_batches_tracked", "block*.rows_seen", "block*.scale"]


class CountRows(nn.Module):
    def __init__(self, persistent=True):
        super().__init__()
        self.persistent = persistent
        self.register_buffer("rows_seen", torch.tensor(0), persistent)

    def extra_repr(self):
        return f"persistent={self.persistent}"

    def forward(self, x):
        if self.training:
            self.rows_seen.add_(len(x))
        return x


def make_block(kind):
    torch.manual_seed(0)
    layers = OrderedDict(first=nn.Linear(2, 3))
    if kind == "counter":
        layers["counter"] = CountRows()
    if kind in ("norm", "eval"):
        layers["norm"] = nn.BatchNorm1d(3)
    layers["tanh"] = nn.Tanh()
    if kind in ("dropout", "eval"):
        layers["dropout"] = nn.Dropout()
    layers["last"] = nn.Linear(3, 2)
    return nn.Sequential(layers).double().train(kind != "eval")


def blocks():
    for description, kind, frozen, calls in (
        ("dropout and an x that needs a gradient", "dropout", False, 1),
        ("an x that needs no gradient", "plain", True, 1),
        ("4 rows and a block that counts the rows in a buffer", "counter", False, 1),
        ("a block with BatchNorm, called twice before backward", "norm", True, 2),
        ("a block in eval mode", "eval", False, 1),
    ):
        yield description, {"kind": kind, "frozen": frozen, "calls": calls}


def with_buffers():
    return (case for case in blocks() if case[1]["kind"] in ("counter", "norm"))


class Step:
    """The forward pass of a training step, on a new block, with the same random numbers."""

    def __init__(self, call, kind, frozen, calls):
        self.block = make_block(kind)
        self.x = batch(frozen)
        self.result = self.x
        for _ in range(calls):
            self.result = quietly(call, self.block, self.result)

    def backward(self):
        head = numbered(4, 2, dtype=torch.float64, start=1).requires_grad_()
        (self.result * head).sum().backward()


def batch(frozen):
    return numbered(4, 2, dtype=torch.float64).sin().requires_grad_(not frozen)


def quietly(call, block, x):
    """PyTorch's warning about the reentrant mode would distract from the diagnosis."""
    with warnings.catch_warnings(action="ignore"):
        return call(block, x)


def both(checkpoint_block, *case):
    return Step(checkpoint_block, *case), Step(lambda block, x: block(x), *case)


def assert_same_buffers(step, plain):
    for name, expected in plain.block.named_buffers():
        assert_values(step.block.get_buffer(name), expected, f"block.{name}", close=True)


@for_each(blocks)
def test_forward_is_that_of_the_block(checkpoint_block, kind, frozen, calls):
    """The result or a buffer is not the same as after an ordinary call of block(x).

    The first run must be an ordinary call. Run the block once, with its real buffers, and do not
    change its mode.
    """
    step, plain = both(checkpoint_block, kind, frozen, calls)
    assert_values(step.result, plain.result, close=True)
    assert_same_buffers(step, plain)


@rests_on(Rule.NOTHING_ELSE_CHANGES)
@for_each(blocks)
def test_the_inputs_are_left_alone(checkpoint_block, kind, frozen, calls):
    """The result is right, but x or the block was changed.

    requires_grad_() changes the caller's tensor, and eval() and train() change the caller's block.
    With use_reentrant=False, x does not have to require a gradient.
    """
    block, x = make_block(kind), batch(frozen)
    with assert_unchanged(["*.grad", *BUFFERS], block=block, x=x):
        result = quietly(checkpoint_block, block, x)
        if result.requires_grad:
            result.sum().backward()


@for_each(blocks)
def test_the_gradients_are_right(checkpoint_block, kind, frozen, calls):
    """The result is right, but the gradients are not the same as without checkpointing.

    With use_reentrant=True, autograd sees x but not the weights of the block. If x needs no
    gradient, the weights get no gradient.

    Also, the second run must compute the same values as the first run. So it needs the same
    training mode and the same random numbers. In eval mode, it also needs the same values in the
    buffers.
    """
    step, plain = both(checkpoint_block, kind, frozen, calls)
    step.backward()
    plain.backward()
    leaves = [{**dict(it.block.named_parameters("block")), "x": it.x} for it in (step, plain)]
    for name, leaf in leaves[0].items():
        if (expected := leaves[1][name].grad) is None:
            continue
        if leaf.grad is None:
            fail(f"{name}.grad is None after backward")
        assert_values(leaf.grad.float(), expected.float(), f"{name}.grad", close=True)


def other_layouts():
    for layout, x in layouts(4, 3, dtype=torch.float64):
        if layout in ("transposed", "stepped"):
            yield f"a {layout} x and a block that starts with dropout", {"x": x}


@for_each(other_layouts)
def test_dropout_drops_the_same_elements(checkpoint_block, x):
    """Dropout does not drop the same elements as in an ordinary call with the same seed.

    Dropout gives its random numbers to the elements in the order of their memory. contiguous()
    changes that order for a transposed x, so other elements are dropped. If that happens in only
    one of the two runs, the gradient does not even belong to the result. Give the block x as it is,
    in both runs.
    """
    outcomes = []
    for call in (checkpoint_block, lambda block, x: block(x)):
        torch.manual_seed(0)
        block = nn.Sequential(nn.Dropout(), nn.Linear(3, 2, dtype=torch.float64))
        result = quietly(call, block, x)
        result.sum().backward()
        outcomes.append({"result": result, "block[1].weight.grad": block[1].weight.grad})
    for name, expected in outcomes[1].items():
        assert_values(outcomes[0][name], expected, name, close=True)


@for_each(blocks)
def test_the_activations_are_dropped(checkpoint_block, kind, frozen, calls):
    """The gradients are right, but no memory is saved.

    An ordinary call keeps the activations of the block until backward. checkpoint keeps only x. Use
    checkpoint for every kind of block and every kind of input.
    """
    block, storages = make_block(kind), []
    block.tanh.register_forward_hook(
        lambda layer, inputs, output: storages.append(weakref.ref(output.untyped_storage()))
    )
    _held = quietly(checkpoint_block, block, batch(frozen))
    if any(storage() is not None for storage in storages):
        fail("The output of the block's Tanh is still alive after the call")


@for_each(with_buffers)
def test_backward_leaves_the_buffers_alone(checkpoint_block, kind, frozen, calls):
    """The gradients are right, but backward changes the buffers of the block.

    Backward runs the block again, up to the last tensor that the block saves. Every update of a
    buffer before that point happens a second time. Give the second run clones of the buffers.

    Or, write the old values back after the second run. That needs a `finally` clause, because
    PyTorch stops the second run with an exception, and then the lines after block(x) do not run.
    """
    step, plain = both(checkpoint_block, kind, frozen, calls)
    step.backward()
    assert_same_buffers(step, plain)


def test_each_call_keeps_its_own_block(checkpoint_block):
    """One block works, but the gradients are wrong for a model with two blocks.

    The second run happens in backward, after the calls for all the blocks. A global variable then
    holds the values of the latest call. Keep the block and its state in local variables.
    """
    gradients = []
    for call in (checkpoint_block, lambda block, x: block(x)):
        first, second = make_block("norm"), make_block("norm")
        nn.init.ones_(second.last.weight)
        quietly(call, second, quietly(call, first, batch(frozen=True))).square().sum().backward()
        gradients.append(first.first.weight.grad)
    if gradients[0] is None or not torch.allclose(*gradients, atol=1e-6):
        fail("The gradient of the first weight is not the same as without checkpointing")


class TimesBuffer(nn.Module):
    """A layer that reads a buffer, and never updates it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor([0.5, -2.0], dtype=torch.float64))

    def forward(self, x):
        return x * self.scale


def drawn_norm(draw):
    options = draw.choice({}, {}, {"momentum": None}, {"track_running_stats": False})
    norm = nn.BatchNorm1d(2, dtype=torch.float64, **options)
    if norm.track_running_stats:
        norm.running_mean += 0.5
        norm.num_batches_tracked += 3
    return norm


def drawn_block(draw):
    """Each kind of layer is in most blocks, so that a few runs meet most combinations."""
    norm = drawn_norm(draw)
    norm.bias.requires_grad_(draw.choice(True, False))
    if draw.boolean():
        norm.weight.grad = torch.ones_like(norm.weight)
    is_training, is_mixed = draw.choice((True, False), (False, True), (True, True), (False, False))
    if draw.integer(0, 3) == 0:
        return norm.train(is_training or is_mixed)
    inner = nn.Sequential(CountRows(persistent=draw.choice(False, True, False)), TimesBuffer())
    block = nn.Sequential(nn.Dropout(), norm, inner).train(is_training)
    if is_mixed:
        draw.choice(norm, inner).train(not is_training)
    return block


PLANS = {
    "one call": ["y = checkpoint_block(block, x)", "backward from y"],
    "two batches": [
        "y = checkpoint_block(block, x)",
        "z = checkpoint_block(block, x * 2)",
        "backward from y, and then backward from z",
    ],
    "two training steps": [
        "y = checkpoint_block(block, checkpoint_block(block, x))",
        "backward from y",
        "z = checkpoint_block(block, x)",
        "backward from z",
    ],
}


def train(checkpoint_block, plan, x, block):
    results, buffers = [], {}

    def call(x):
        results.append(quietly(checkpoint_block, block, x))
        assert_type(results[-1], torch.Tensor)
        record_buffers(f"after call {len(results)}")
        return results[-1]

    def backward(y):
        y.backward(numbered(*y.shape, dtype=y.dtype).cos())

    def record_buffers(moment):
        for name, buffer in block.named_buffers():
            buffers[f"{moment}, block.{name}"] = buffer.clone()

    y = call(x)
    if plan == "two batches":
        z = call(x * 2)
        backward(y)
        y = z
    elif plan == "two training steps":
        backward(call(y))
        y = call(x)
    backward(y)
    record_buffers("after the last backward")
    return {f"the result of call {k}": it for k, it in enumerate(results, 1)} | buffers


@generator(use=train, changes=["*.grad"], ignoring=BUFFERS, close=True, runs=12)
def inputs(draw):
    plan = draw.choice(*PLANS)
    for number, step in enumerate(PLANS[plan], 1):
        draw.note(f"Step {number}: {step}")
    block, x = drawn_block(draw), numbered(draw.integer(2, 4), 2, dtype=torch.float64).sin()
    x = draw.layout(x).detach().requires_grad_(draw.boolean())
    return {"plan": plan, "x": x, "block": block}
