"""Call a block without changing its buffers.

In training mode, a layer such as BatchNorm updates its buffers in place in every call. You want to
run an extra batch that must not count. Return the same result as block(x), but leave the values of
the block's buffers unchanged.

>>> norm = nn.BatchNorm1d(1)
>>> spare_buffers(norm, torch.tensor([[10.0], [30.0]])).round().tolist()
[[-1.0], [1.0]]
>>> norm.running_mean  # norm(x) would have changed this to 2
tensor([0.])

Also checked:
- The block may contain other modules. Each module may be in training mode or in eval mode.
- Layers other than BatchNorm may have buffers too, and state_dict() may leave some buffers out.
- The block may use dropout. With the same seed, it drops the same elements as in block(x).
- After the call, the block has the same buffer tensors as before, in the same memory.
- A backward from the result gives the block's parameters their usual gradients.

You can assume: a layer updates its buffers only in training mode, and only in place. In training
mode, the layer's result does not depend on the buffers that it updates. BatchNorm works in this
way. No layer or buffer appears twice in the block.
"""

import copy

import torch
from torch import nn
from torch.func import functional_call

from stridewise.course import also_right, mistake


def spare_buffers(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """For this one call, the block uses clones of its buffers. So it writes only to the clones.

    If a block has the same layer twice, functional_call would leave the clones in that layer.
    named_modules() and tie_weights=False prevent that: each layer's buffers are replaced once.
    """
    spares = {
        name: buffer.clone()
        for prefix, layer in block.named_modules()
        for name, buffer in layer.named_buffers(prefix, recurse=False)
    }
    return functional_call(block, spares, (x,), tie_weights=False)


@also_right
def copy_all_but_the_parameters(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The copy of the block has its own buffers, but it uses the original parameters.

    The second argument of deepcopy lists the objects that deepcopy should treat as already copied.
    """
    shared = {id(parameter): parameter for parameter in block.parameters()}
    return copy.deepcopy(block, shared)(x)


@mistake(caught_by="test_the_buffers_are_unchanged")
def detached_spares(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """detach() does not copy. The block writes to the spares, and so to the real buffers too."""
    spares = {name: buffer.detach() for name, buffer in block.named_buffers()}
    return functional_call(block, spares, (x,))


@mistake(caught_by="test_the_buffers_are_unchanged")
def restore_the_state_dict(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """state_dict() returns views of the buffers, so the call changes the saved values too."""
    before = block.state_dict()
    result = block(x)
    block.load_state_dict(before)
    return result


@mistake(caught_by="test_the_values_are_right")
def in_eval_mode(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """In eval mode, BatchNorm does not update its buffers. But it also gives a different result."""
    was_training = block.training
    result = block.eval()(x)
    block.train(was_training)
    return result


@mistake(caught_by="test_the_parameters_get_their_gradients")
def copy_the_whole_block(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """This copies the parameters too. The copies get the gradients, and the block gets none."""
    return copy.deepcopy(block)(x)


@mistake(caught_by="test_the_block_keeps_its_own_buffers")
def put_clones_in_their_place(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The call writes to the real buffers. The block then gets new memory with the old values, but
    earlier views of the buffers show the changed values.
    """
    before = [buffer.clone() for buffer in block.buffers()]
    result = block(x)
    for buffer, values in zip(block.buffers(), before, strict=True):
        buffer.data = values
    return result


@mistake(caught_by="inputs")
def only_what_is_in_the_state_dict(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """state_dict() leaves out a buffer that was registered with persistent=False. That buffer gets
    no spare, so the call changes it.
    """
    parameters = dict(block.named_parameters())
    spares = {
        name: old.clone() for name, old in block.state_dict().items() if name not in parameters
    }
    return functional_call(block, spares, (x,))
