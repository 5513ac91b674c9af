"""Run a list of blocks, with one checkpoint for each block.

Pass x through the blocks in order, and return the last result. To save memory, do not keep the
activations inside a block. Backward must compute them again, one block at a time.

>>> import weakref
>>> block, inner = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2)), []
>>> def watch(layer, args, out):
...     inner.append(weakref.ref(out.untyped_storage()))
>>> handle = block[1].register_forward_hook(watch)
>>> result = checkpoint_each([block, nn.Linear(2, 2)], torch.ones(8, 2))
>>> inner[0]() is None  # the output of Tanh has been freed
True
>>> result.sum().backward()
>>> block[0].weight.grad is None
False

Also checked:
- The gradients are the same as without checkpointing, even if x needs no gradient.
- A block may use dropout. With the same seed, it drops the same elements as in an ordinary call.
- A block may be frozen, or in eval mode. The same block may be in the list more than once.
- If the caller overwrites x before backward, backward raises an error or uses the old values.

You can assume: there is at least one block, and the blocks have no buffers. x is a float tensor.
"""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from stridewise.course import also_right, mistake


def checkpoint_each(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """Each checkpoint keeps only the input of its block.

    With use_reentrant=False, the weights get their gradients even if x needs no gradient.
    """
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=False)
    return x


@also_right
def one_function_for_all(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """checkpoint stores its arguments now, so the second run gets the same block and input."""

    def run(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return block(x)

    for block in blocks:
        x = checkpoint(run, block, x, use_reentrant=False)
    return x


@mistake(caught_by="test_every_weight_gets_a_gradient")
def reentrant(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """In the reentrant mode, the weights get no gradient if x needs no gradient."""
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=True)
    return x


@mistake(caught_by="test_the_gradients_are_right")
def lambda_in_a_loop(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """The lambda reads the variable `block` again in each second run. The loop has ended by then,
    so `block` is always the last block."""
    for block in blocks:
        x = checkpoint(lambda x: block(x), x, use_reentrant=False)  # noqa: B023
    return x


@mistake(caught_by="test_the_activations_are_freed")
def no_checkpoint(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """The gradients are right, but the graph keeps every activation until backward."""
    return nn.Sequential(*blocks)(x)


@mistake(caught_by="test_backward_holds_one_block_at_a_time")
def one_checkpoint_for_all(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """The forward pass keeps little. But backward computes the activations of all the blocks again,
    so they are all in memory at the same time."""
    return checkpoint(nn.Sequential(*blocks), x, use_reentrant=False)


@mistake(caught_by="test_dropout_drops_the_same_elements")
def new_random_numbers(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """With preserve_rng_state=False, the second run gets new random numbers. Dropout then drops
    other elements than in the first run, so the gradients are wrong.
    """
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)
    return x


@mistake(caught_by="test_the_input_is_an_argument_of_checkpoint")
def bind_the_input(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """partial hides x from checkpoint. So checkpoint does not notice a later write to x, and it
    does not know that it must repeat the random numbers of the GPU that x is on.
    """
    for block in blocks:
        x = checkpoint(partial(block, x), use_reentrant=False)
    return x


@mistake(caught_by="test_each_call_keeps_its_own_blocks")
def remembers_the_latest_list(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """All calls share one global variable. In backward, every second run uses the latest list."""
    global latest
    latest = blocks
    for k in range(len(blocks)):
        x = checkpoint(lambda k, x: latest[k](x), k, x, use_reentrant=False)
    return x


@mistake(caught_by="generated_inputs")
def only_in_training_mode(blocks: list[nn.Module], x: torch.Tensor) -> torch.Tensor:
    """Eval mode does not turn autograd off. So a block in eval mode also saves its activations."""
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=False) if block.training else block(x)
    return x
