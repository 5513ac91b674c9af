import warnings
import weakref

import torch
from torch import nn

from stridewise.checks import (
    assert_type,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    'Read "Activation checkpointing" in the lesson. Which mode of `checkpoint` still works when '
    "x needs no gradient?",
    "Import checkpoint from torch.utils.checkpoint. Call it once for each layer, and use the "
    "result of each call as the input of the next call.",
    "In a loop over `blocks`, replace x with checkpoint(block, x, use_reentrant=False).",
]


def make_blocks():
    torch.manual_seed(0)
    return [nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2)) for _ in range(3)]


def inputs():
    yield "3 blocks and an x that needs a gradient", {"x": numbered(4, 2).sin().requires_grad_()}
    yield "3 blocks and an x that needs no gradient", {"x": numbered(4, 2).sin()}


def quietly(checkpoint_each, blocks, x):
    """PyTorch's warning about the reentrant mode would distract from the diagnosis."""
    with warnings.catch_warnings(action="ignore"):
        return checkpoint_each(blocks, x)


class Activations:
    """Watches the output of each block's Tanh, in the first run and in the second."""

    def __init__(self, blocks):
        self.storages, self.most_alive = [], 0
        self.handles = [block[1].register_forward_hook(self.watch) for block in set(blocks)]

    def watch(self, layer, args, output):
        self.storages.append(weakref.ref(output.untyped_storage()))
        self.most_alive = max(self.most_alive, self.alive())

    def alive(self):
        return sum(storage() is not None for storage in self.storages)


@for_each(inputs)
def test_the_values_are_right(checkpoint_each, x):
    """The result is not the output of the last block.

    The first block gets x. Each later block gets the result of the block before it.
    """
    expected = nn.Sequential(*make_blocks())(x)
    assert_values(quietly(checkpoint_each, make_blocks(), x), expected, close=True)


@for_each(inputs)
def test_x_is_left_alone(checkpoint_each, x):
    """The result is right, but x, a block or the list of blocks was changed.

    x.requires_grad_() changes the caller's tensor. With use_reentrant=False, you do not need it.
    """
    blocks = make_blocks()
    with assert_unchanged(blocks=blocks, x=x):
        quietly(checkpoint_each, blocks, x)


@for_each(inputs)
def test_every_weight_gets_a_gradient(checkpoint_each, x):
    """The result is right, but some weights get no gradient.

    With use_reentrant=True, autograd sees the input of a block, but not its weights. If the input
    needs no gradient, autograd records nothing. detach() and no_grad also stop the gradients.
    """
    blocks = make_blocks()
    result = quietly(checkpoint_each, blocks, x)
    if not result.requires_grad:
        fail("The result has no graph")
    result.sum().backward()
    for k, block in enumerate(blocks):
        if any(weight.grad is None for weight in block.parameters()):
            fail(f"A weight of blocks[{k}] has no .grad after backward")


@for_each(inputs)
def test_the_gradients_are_right(checkpoint_each, x):
    """The result is right, but the gradients are not the same as without checkpointing.

    The second run happens in backward, after your loop has ended. A lambda that uses the loop's
    variable then finds the last block in that variable. Pass the block itself to checkpoint.
    """
    blocks, plain = make_blocks(), make_blocks()
    plain_x = x.detach().requires_grad_()
    quietly(checkpoint_each, blocks, x).sum().backward()
    nn.Sequential(*plain)(plain_x).sum().backward()
    for k, block in enumerate(blocks):
        name = f"blocks[{k}][0].weight.grad"
        assert_values(block[0].weight.grad, plain[k][0].weight.grad, name, close=True)
    if x.requires_grad:
        if x.grad is None:
            fail("x.grad is None after backward")
        assert_values(x.grad, plain_x.grad, "x.grad", close=True)


def test_dropout_drops_the_same_elements(checkpoint_each):
    """With dropout and a transposed x, the result or a gradient is not the same as without
    checkpointing.

    The second run needs the same random numbers as the first run, and checkpoint takes care of that
    by default. Dropout gives those numbers to the elements in the order of their memory, and
    contiguous() can change that order. Give each block its input as it is.
    """
    outcomes = []
    for call in (checkpoint_each, lambda blocks, x: blocks[0](x)):
        torch.manual_seed(0)
        block = nn.Sequential(nn.Dropout(), nn.Linear(3, 2))
        result = quietly(call, [block], numbered(3, 4).sin().T)
        result.sum().backward()
        outcomes.append({"result": result, "blocks[0][1].weight.grad": block[1].weight.grad})
    for name, expected in outcomes[1].items():
        assert_values(outcomes[0][name], expected, name, close=True)


@for_each(inputs)
def test_the_activations_are_freed(checkpoint_each, x):
    """The gradients are right, but the graph keeps activations from inside the blocks.

    An ordinary call of a block saves its activations until backward. Call every block through
    checkpoint, including the last block.
    """
    blocks = make_blocks()
    activations = Activations(blocks)
    _held = quietly(checkpoint_each, blocks, x)
    if alive := activations.alive():
        fail(f"The output of Tanh is still in memory after the call, in {alive} of the blocks")


@for_each(inputs)
def test_backward_holds_one_block_at_a_time(checkpoint_each, x):
    """The forward pass frees the activations, but backward needs too much memory.

    A checkpoint computes all of its activations again in one run. If one checkpoint covers several
    blocks, their activations are in memory together. Give each block its own checkpoint.
    """
    blocks = make_blocks()
    activations = Activations(blocks)
    result = quietly(checkpoint_each, blocks, x)
    activations.most_alive = 0
    result.sum().backward()
    if activations.most_alive > 1:
        fail(f"The activations of {activations.most_alive} blocks were in memory at the same time")


def test_the_input_is_an_argument_of_checkpoint(checkpoint_each):
    """If the caller overwrites x before backward, a gradient is wrong, and there is no error.

    checkpoint watches only the tensors that you pass as its arguments. It cannot see a tensor that
    is inside a lambda or a partial. It also uses its arguments to find the GPU whose random numbers
    it must repeat. So pass x as an argument: checkpoint(block, x, use_reentrant=False).
    """
    layer, x = nn.Linear(2, 1), numbered(1, 2)
    result = quietly(checkpoint_each, [layer], x)
    x.zero_()
    try:
        result.sum().backward()
    except RuntimeError:
        return
    assert_values(layer.weight.grad, numbered(1, 2), "blocks[0].weight.grad", close=True)


def test_each_call_keeps_its_own_blocks(checkpoint_each):
    """One call works, but the gradients are wrong after two calls, as for an encoder and a decoder.

    The second run happens in backward, after both calls. A global variable then holds the blocks of
    the latest call. Pass each block to checkpoint.
    """
    gradients = []
    for call in (checkpoint_each, lambda blocks, x: blocks[0](x)):
        encoder, decoder, _ = make_blocks()
        quietly(call, [decoder], quietly(call, [encoder], numbered(4, 2).sin())).sum().backward()
        gradients.append(encoder[0].weight.grad)
    if gradients[0] is None or not torch.allclose(*gradients, atol=1e-6):
        fail("The gradient of the first weight is not the same as without checkpointing")


def train(checkpoint_each, x, blocks):
    activations = Activations(blocks)
    result = quietly(checkpoint_each, blocks, x)
    assert_type(result, torch.Tensor)
    if activations.alive():
        fail("The output of a Tanh is still in memory after the call")
    activations.most_alive = 0
    result.backward(numbered(*result.shape).cos())
    if activations.most_alive > 1:
        fail(f"backward had the activations of {activations.most_alive} blocks in memory at once")
    for handle in activations.handles:
        handle.remove()
    return {"result": result}


@generator(use=train, changes=["*.grad"], close=True, runs=12)
def generated_inputs(draw):
    draw.note("The call is followed by a backward from the result.")
    blocks = []
    for _ in range(draw.integer(1, 4)):
        kind = draw.choice("plain", "dropout", "frozen", "eval", "repeated")
        if kind == "repeated" and blocks:
            blocks.append(blocks[0])
            continue
        first = nn.Dropout() if kind in ("dropout", "eval") else nn.Identity()
        block = nn.Sequential(first, nn.Tanh(), nn.Linear(2, 2, bias=False))
        blocks.append(block.train(kind != "eval").requires_grad_(kind != "frozen"))
    is_any_trained = any(block[2].weight.requires_grad for block in blocks)
    x = draw.layout(numbered(draw.integer(2, 4), 2).sin()).detach()
    return {"x": x.requires_grad_(draw.boolean() or not is_any_trained), "blocks": blocks}
