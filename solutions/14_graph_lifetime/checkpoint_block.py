"""Checkpoint a block, without changing its gradients or its buffers.

Return block(x), but do not keep the activations inside the block until backward. The gradients and
the block's buffers must be the same as without checkpointing. The code below saves the memory, but
it has two bugs. Fix both.

>>> norm = nn.BatchNorm1d(2)
>>> x = torch.tensor([[1.0, 2.0], [3.0, 5.0]])  # needs no gradient
>>> checkpoint_block(norm, x).sum().backward()
>>> norm.bias.grad
tensor([2., 2.])
>>> norm.num_batches_tracked  # the batch was counted only once
tensor(1)

Also checked:
- An activation inside the block is already freed when you return.
- If x needs a gradient, x gets the right gradient too.
- The buffers have the right values when you return, and also after backward. Layers other than
  BatchNorm may have buffers too, and state_dict() may leave some buffers out.
- The block may use dropout. With the same seed, it drops the same elements as in block(x).
- Each layer may be in training mode or in eval mode, and some parameters may be frozen.
- checkpoint_block may be called again with the same block, before or after backward.

You can assume: x is a float tensor. The caller uses backward(), not torch.autograd.grad, and does
not pass retain_graph=True. A layer updates its buffers only in training mode, and only in place. In
training mode, the layer's result does not depend on the buffers that it updates. BatchNorm works in
this way. No layer or buffer appears twice in the block.
"""

import torch
from torch import nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from stridewise.course import also_right, mistake


def checkpoint_block(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Only the first run uses the real buffers. In a later run, functional_call replaces the
    buffers with clones, so the real buffers are updated only once.

    The clones have the values from before the first run, because a layer such as spectral
    normalization computes its result from them. The cost is one copy of the buffers until backward.
    named_modules() and tie_weights=False make this safe for a block that has the same layer twice.
    """
    has_run = False
    before = {
        name: buffer.clone()
        for prefix, layer in block.named_modules()
        for name, buffer in layer.named_buffers(prefix, recurse=False)
    }

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        spares = {name: values.clone() for name, values in before.items() if has_run}
        has_run = True
        return functional_call(block, spares, (x,), tie_weights=False)

    return checkpoint(run, x, use_reentrant=False)


@also_right
def swap_the_buffers(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """This does the work of functional_call by hand. For a later run, it gives each layer clones of
    the earlier values. The `finally` clause puts the real buffers back, even if PyTorch stops that
    run early.
    """
    has_run = False
    buffers = [
        (layer, name, buffer, buffer.clone())
        for layer in block.modules()
        for name, buffer in layer.named_buffers(recurse=False)
    ]

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        if not has_run:
            has_run = True
            return block(x)
        try:
            for layer, name, _, before in buffers:
                setattr(layer, name, before.clone())
            return block(x)
        finally:
            for layer, name, buffer, _ in buffers:
                setattr(layer, name, buffer)

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="test_the_gradients_are_right", starter=True)
def reentrant(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """In the reentrant mode, autograd sees only x. If x needs no gradient, the weights of the block
    get no gradient.
    """
    return checkpoint(block, x, use_reentrant=True)


@mistake(caught_by="test_the_inputs_are_left_alone")
def make_x_require_grad(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The weights now get their gradients, but requires_grad_() changes the caller's tensor."""
    return checkpoint(block, x.requires_grad_(), use_reentrant=True)


@mistake(caught_by="test_the_activations_are_dropped")
def no_checkpoint(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The gradients and the buffers are right, but this saves no memory."""
    return block(x)


@mistake(caught_by="test_backward_leaves_the_buffers_alone")
def plain_checkpoint(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The gradients are right. But the second run updates the buffers again, so BatchNorm counts
    every batch twice.
    """
    return checkpoint(block, x, use_reentrant=False)


@mistake(caught_by="test_backward_leaves_the_buffers_alone")
def undo_without_finally(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """PyTorch stops the second run as soon as it has the last saved tensor. So the lines that write
    the old values back never run.
    """
    has_run = False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        before = [buffer.clone() for buffer in block.buffers()]
        result = block(x)
        if has_run:
            for buffer, values in zip(block.buffers(), before, strict=True):
                buffer.copy_(values)
        has_run = True
        return result

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="test_the_gradients_are_right")
def blank_spares(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """In training mode, the values of the spare buffers do not matter. But in eval mode, the second
    run reads those values, and the gradients are wrong.
    """
    has_run = False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        spares = {name: torch.ones_like(old) for name, old in block.named_buffers() if has_run}
        has_run = True
        return functional_call(block, spares, (x,))

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="test_dropout_drops_the_same_elements")
def contiguous_in_the_second_run(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """contiguous() keeps the values of x, but it changes their order in memory. For a transposed x,
    dropout then drops other elements in the second run, and the gradients are wrong.
    """
    has_run = False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        if not has_run:
            has_run = True
            return block(x)
        spares = {name: buffer.clone() for name, buffer in block.named_buffers()}
        return functional_call(block, spares, (x.contiguous(),))

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="test_dropout_drops_the_same_elements")
def contiguous_in_both_runs(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The two runs agree with each other. But for a transposed x, dropout drops other elements than
    in block(x), so the result and the gradients are not the same as without checkpointing.
    """
    has_run = False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        spares = {name: buffer.clone() for name, buffer in block.named_buffers() if has_run}
        has_run = True
        return functional_call(block, spares, (x,))

    return checkpoint(run, x.contiguous(), use_reentrant=False)


@mistake(caught_by="test_each_call_keeps_its_own_block")
def remembers_the_latest_block(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """All calls share one global variable. In backward, every second run uses the latest block."""
    global latest
    latest, has_run = block, False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        spares = {name: buffer.clone() for name, buffer in latest.named_buffers() if has_run}
        has_run = True
        return functional_call(latest, spares, (x,))

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="inputs")
def no_spares_in_eval_mode(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Each layer has its own mode. A block in eval mode may contain a layer in training mode, and
    that layer then updates its buffers twice.
    """
    has_run = False

    def run(x: torch.Tensor) -> torch.Tensor:
        nonlocal has_run
        needs_spares, has_run = has_run and block.training, True
        spares = {name: buffer.clone() for name, buffer in block.named_buffers() if needs_spares}
        return functional_call(block, spares, (x,))

    return checkpoint(run, x, use_reentrant=False)
