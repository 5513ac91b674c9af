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
    numbered,
    rests_on,
)

HINTS = [
    'Read "Protecting the module buffers" in the lesson. How can a module use other tensors as '
    "its module buffers for one call?",
    "block.named_buffers() gives the name and the tensor of every module buffer. Each spare needs "
    "the same values as the real tensor, but its own memory.",
    "Make a dict that maps each name to buffer.clone(). Pass `block`, that dict and (x,) to "
    "torch.func.functional_call.",
]

# Only their values and their memory must stay, so an answer may write the old values back.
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


def batch():
    return numbered(4, 2).sin()


def make_block(training):
    """The block has seen one batch, so its buffers do not have their initial values."""
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    block(numbered(4, 2))
    return block.train(training)


def modes():
    yield "a block with BatchNorm in training mode", {"training": True}
    yield "a block with BatchNorm in eval mode", {"training": False}


@for_each(modes)
def test_the_values_are_right(spare_buffers, training):
    """The result is not the same as block(x).

    Run the block in the mode that it is in, because BatchNorm gives a different result in each
    mode. In eval mode, BatchNorm reads its buffers, so spare buffers need the real values.
    """
    expected = make_block(training)(batch())
    assert_values(spare_buffers(make_block(training), batch()), expected, close=True)


def test_dropout_drops_the_same_elements(spare_buffers):
    """With dropout and a transposed x, the result is not the same as block(x) with the same seed.

    Dropout gives its random numbers to the elements in the order of their memory, and contiguous()
    can change that order. Call the block once, and give it x as it is.
    """
    results = []
    for call in (spare_buffers, lambda block, x: block(x)):
        torch.manual_seed(0)
        results.append(call(nn.Sequential(nn.Dropout(), nn.BatchNorm1d(3)), numbered(3, 4).sin().T))
    assert_values(*results, close=True)


@for_each(modes)
def test_the_buffers_are_unchanged(spare_buffers, training):
    """The result is right, but a buffer of the block was changed.

    BatchNorm writes to its buffers in place, even under no_grad. detach() and state_dict() do not
    copy, so their results share memory with the real buffers. Use clone() to get separate memory.
    """
    block = make_block(training)
    spare_buffers(block, batch())
    for name, expected in make_block(training).named_buffers():
        assert_values(block.get_buffer(name), expected, f"block.{name}".replace(".1.", "[1]."))


def test_the_block_keeps_its_own_buffers(spare_buffers):
    """The block's buffers have the right values, but they are not the buffers that it had before.

    Other code may still use the old buffers, for example through an earlier state_dict(). If the
    call writes to the old buffers and you then put clones in their place, that code sees the
    changed values. Let the call write to the clones instead.
    """
    block = make_block(training=True)
    earlier = {name: (buffer, buffer.detach()) for name, buffer in block[1].named_buffers()}
    spare_buffers(block, batch())
    for name, (buffer, view) in earlier.items():
        if block[1].get_buffer(name) is not buffer:
            fail(f"block[1].{name} was replaced by another tensor")
        if not buffer.is_set_to(view):
            fail(f"block[1].{name} now uses other memory")


@for_each(modes)
def test_the_parameters_get_their_gradients(spare_buffers, training):
    """The buffers are unchanged, but the block's parameters do not get their usual gradients.

    The result must be computed from the block's own parameters, with grad mode on. Copy only the
    buffers. If you deepcopy a parameter, the copy gets the gradient.

    If it raises: BatchNorm saves its buffers for backward. If you write the old values back into
    those buffers, backward notices the write. Give the block spare buffers instead.
    """
    block, plain, factors = make_block(training), make_block(training), numbered(4, 3).cos()
    result = spare_buffers(block, batch())
    if not result.requires_grad:
        fail("The result has no graph")
    (result * factors).sum().backward()
    (plain(batch()) * factors).sum().backward()
    for k, layer in enumerate(block):
        name = f"block[{k}].weight.grad"
        if layer.weight.grad is None:
            fail(f"{name} is None after backward")
        assert_values(layer.weight.grad, plain[k].weight.grad, name, close=True)


@rests_on(Rule.NOTHING_ELSE_CHANGES)
@for_each(modes)
def test_nothing_else_changes(spare_buffers, training):
    """The result is right, but x or the block was changed.

    After your call, the block must work as before. Each layer must keep its mode and its settings.
    In training mode, an ordinary call of the block must still update the buffers.
    """
    block, plain, x = make_block(training), make_block(training), batch()
    with assert_unchanged(BUFFERS, block=block, x=x):
        spare_buffers(block, x)
    block(x)
    plain(x)
    if not torch.equal(block[1].running_mean, plain[1].running_mean):
        fail("A later, ordinary call of the block leaves the wrong running_mean")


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


def call_and_backward(spare_buffers, x, block):
    result = spare_buffers(block, x)
    assert_type(result, torch.Tensor)
    buffers = {name: buffer.clone() for name, buffer in block.named_buffers()}
    if not result.requires_grad:
        fail("The result has no graph")
    result.backward(numbered(*result.shape, dtype=result.dtype).cos())
    return {"result": result, "buffers": buffers}


@generator(
    use=call_and_backward,
    changes=["block*.grad", *BUFFERS],
    ignoring=["x.grad"],
    close=True,
    runs=12,
)
def inputs(draw):
    draw.note("The call is followed by a backward from the result.")
    block, x = drawn_block(draw), numbered(draw.integer(2, 4), 2, dtype=torch.float64).sin()
    return {"x": draw.layout(x).detach().requires_grad_(draw.boolean()), "block": block}
