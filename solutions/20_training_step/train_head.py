"""Train a small head on a large backbone, without the backbone's activations.

`backbone` is a pretrained model, and `head` is a layer that reads its output. Take one training
step for the head only. The loss is mse_loss(head(backbone(x)), y). The code below trains the head
correctly, but it needs too much memory. Fix it.

>>> backbone, head = torch.nn.Linear(4, 4).eval(), torch.nn.Linear(4, 1)
>>> optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
>>> _ = train_head(backbone, head, optimizer, torch.ones(8, 4), torch.ones(8, 1))
>>> backbone.weight.grad is None
True

Also checked:
- The peak may be at most the size of the arguments plus 6 times the size of x, even if the backbone
  has many layers.
- The head may have gradients from an earlier step. They must not affect this step.
- Some parameters of the backbone may require grad, and others may not. They may also have
  gradients from earlier training.

You can assume: the backbone is in eval mode, and no output of a layer is larger than x. The head is
small, and the optimizer has only the parameters of the head. x and y do not require grad. You may
keep or clear the head's gradients. What you return is ignored.
"""

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import mse_loss
from torch.optim import Optimizer

from stridewise.course import also_right, mistake


def train_head(backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor) -> None:
    """Under no_grad, autograd saves nothing. So the output of each layer is freed as soon as the
    next layer has finished. The head runs outside no_grad, because the head needs gradients.
    """
    optimizer.zero_grad()
    with torch.no_grad():
        features = backbone(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@also_right
def freeze_for_a_moment(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """If neither the input nor the parameters require grad, autograd saves nothing. Afterwards, we
    unfreeze only the parameters that we froze, even if the backbone runs out of memory.
    """
    optimizer.zero_grad()
    unfrozen = [p for p in backbone.parameters() if p.requires_grad]
    backbone.requires_grad_(False)
    try:
        features = backbone(x)
    finally:
        for p in unfrozen:
            p.requires_grad_(True)
    mse_loss(head(features), y).backward()
    optimizer.step()


@also_right
def with_inference_mode(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """inference_mode saves nothing either. But autograd cannot save a tensor that was made in that
    mode, so the head gets a clone.
    """
    optimizer.zero_grad()
    with torch.inference_mode():
        features = backbone(x)
    mse_loss(head(features.clone()), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_step_fits_in_the_budget", starter=True)
def only_eval(backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor) -> None:
    """Eval mode does not stop autograd, and autograd does not know which parameters the optimizer
    has. So every layer of the backbone saves its activations.
    """
    optimizer.zero_grad()
    features = backbone(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_step_fits_in_the_budget")
def detaches_afterwards(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """detach() lets PyTorch free the activations, but only after the backbone has finished. At that
    moment, all the activations were alive.
    """
    optimizer.zero_grad()
    features = backbone(x).detach()
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_step_fits_in_the_budget")
def limits_backward(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """Backward now stops at the head. But forward could not know that, so it saved everything."""
    optimizer.zero_grad()
    mse_loss(head(backbone(x)), y).backward(inputs=list(head.parameters()))
    optimizer.step()


@mistake(caught_by="test_the_head_takes_one_step")
def no_grad_for_the_head_too(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """The head also ran under no_grad, so the loss has no graph, and backward raises an error."""
    optimizer.zero_grad()
    with torch.no_grad():
        loss = mse_loss(head(backbone(x)), y)
    loss.backward()
    optimizer.step()


@mistake(caught_by="test_old_gradients_do_not_count")
def never_clears(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """backward adds to the old gradients, so this is right for the first step only."""
    with torch.no_grad():
        features = backbone(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_backbone_is_left_alone")
def stays_frozen(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """This saves the memory. But the backbone stays frozen, so the caller cannot train it later."""
    optimizer.zero_grad()
    features = backbone.requires_grad_(False)(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_backbone_is_left_alone")
def unfreezes_everything(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """This also unfreezes the parameters that the caller had frozen."""
    optimizer.zero_grad()
    features = backbone.requires_grad_(False)(x)
    backbone.requires_grad_(True)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_backbone_is_left_alone")
def clears_the_backbone_too(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """The backbone's old gradients do not affect this step, and the caller may still need them."""
    backbone.zero_grad()
    head.zero_grad()
    with torch.no_grad():
        features = backbone(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_step_fits_in_the_budget")
def freezes_a_copy(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """A frozen copy saves no activations, but it doubles the memory for the backbone's weights."""
    from copy import deepcopy

    optimizer.zero_grad()
    features = deepcopy(backbone).requires_grad_(False)(x)
    mse_loss(head(features), y).backward()
    optimizer.step()


@mistake(caught_by="test_the_head_stays_in_its_mode")
def eval_for_the_head_too(
    backbone: Module, head: Module, optimizer: Optimizer, x: Tensor, y: Tensor
) -> None:
    """Eval mode saves no memory, and it turns off the head's dropout."""
    optimizer.zero_grad()
    with torch.no_grad():
        features = backbone(x)
    was_training = head.training
    mse_loss(head.eval()(features), y).backward()
    head.train(was_training)
    optimizer.step()
