"""Run backward and count the correct predictions, without keeping the logits.

model(tokens) returns logits of shape (B, T, V), and targets has shape (B, T). Run backward on the
mean cross-entropy loss. Return, as an int, the number of positions where the largest logit is at
the target's index. The code below is correct, but its peak is too high. Fix it.

>>> model = torch.nn.Embedding.from_pretrained(torch.eye(3), freeze=False)
>>> backward_and_count(model, torch.tensor([[0, 1, 2]]), torch.tensor([[0, 1, 1]]))
2
>>> model.weight.grad is not None
True

Also checked:
- The budget: at the peak, new tensors take at most 3.5 times the size of the logits.
- You call the model once. The gradients are added to each parameter's .grad, as backward does.

You can assume: the logits are new and contiguous, and much larger than the model. Every target is
between 0 and V - 1.
"""

import torch
import torch.nn.functional as F

from stridewise.course import also_right, mistake


def backward_and_count(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """The count is taken first, while the logits are needed anyway. `logits` and `flat` use the
    same storage, so both names must go before backward.
    """
    logits = model(tokens)
    flat = logits.flatten(0, 1)
    loss = F.cross_entropy(flat, targets.flatten())
    correct = (logits.argmax(dim=-1) == targets).sum()
    del logits, flat
    loss.backward()
    return int(correct)


@also_right
def in_an_inner_function(
    model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor
) -> int:
    """The names of the inner function are gone when that function returns."""

    def forward() -> tuple[torch.Tensor, int]:
        logits = model(tokens).flatten(0, 1)
        correct = int((logits.argmax(dim=1) == targets.flatten()).sum())
        return F.cross_entropy(logits, targets.flatten()), correct

    loss, correct = forward()
    loss.backward()
    return correct


@also_right
def from_the_log_probabilities(
    model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor
) -> int:
    """The name `scores` moves from the logits to the log-probabilities. Those cost nothing at the
    peak, because autograd still needs them then. The count comes from the logits: in bfloat16, two
    different logits often give the same log-probability.
    """
    scores = model(tokens)
    correct = (scores.argmax(dim=-1) == targets).sum()
    scores = scores.log_softmax(dim=-1)
    F.nll_loss(scores.flatten(0, 1), targets.flatten()).backward()
    return int(correct)


@mistake(caught_by="test_the_logits_are_freed", starter=True)
def count_afterwards(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """The count needs the logits after backward, so the logits are alive at the peak."""
    logits = model(tokens)
    flat = logits.flatten(0, 1)
    loss = F.cross_entropy(flat, targets.flatten())
    loss.backward()
    correct = (logits.argmax(dim=-1) == targets).sum()
    return int(correct)


@mistake(caught_by="test_the_logits_are_freed")
def delete_one_name(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """`flat` is a view of the logits, and keeps their storage alive."""
    logits = model(tokens)
    flat = logits.flatten(0, 1)
    loss = F.cross_entropy(flat, targets.flatten())
    correct = (logits.argmax(dim=-1) == targets).sum()
    del logits
    loss.backward()
    return int(correct)


@mistake(caught_by="test_the_logits_are_freed")
def detach_the_logits(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """detach() returns a view, which keeps the storage alive."""
    logits = model(tokens)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    logits = logits.detach()
    loss.backward()
    return int((logits.argmax(dim=-1) == targets).sum())


@mistake(caught_by="test_the_model_runs_once")
def run_the_model_again(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """This fits, but the second forward pass takes time, and dropout would change its logits."""
    F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
    with torch.no_grad():
        return int((model(tokens).argmax(dim=-1) == targets).sum())


@mistake(caught_by="test_the_gradients_are_right")
def clear_the_gradients(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """The caller may be accumulating gradients, and zero_grad() removes the earlier ones."""
    model.zero_grad()
    logits = model(tokens)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    correct = (logits.argmax(dim=-1) == targets).sum()
    del logits
    loss.backward()
    return int(correct)


@mistake(caught_by="test_the_logits_are_not_overwritten")
def reuse_the_logits(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """The gradient of the logits is written over the logits, which saves memory. But a last layer
    such as Tanh has saved the logits for backward, and `.data` hides the write from autograd.
    """
    logits = model(tokens)
    correct = (logits.argmax(dim=-1) == targets).sum()
    gradient = logits.data.copy_(logits.data.softmax(dim=-1))
    gradient.scatter_add_(-1, targets[..., None], -torch.ones_like(gradient[..., :1]))
    logits.backward(gradient.div_(targets.numel()))
    return int(correct)


@mistake(caught_by="test_the_logits_are_not_overwritten")
def shift_in_place(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """Subtracting the largest logit does not change the loss. But the last layer may have saved
    the logits, and then backward raises an error.
    """
    logits = model(tokens)
    correct = (logits.argmax(dim=-1) == targets).sum()
    logits -= logits.detach().amax(dim=-1, keepdim=True)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    del logits
    loss.backward()
    return int(correct)


@mistake(caught_by="test_the_model_stays_in_its_mode")
def count_in_eval_mode(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """The same forward pass gives the loss, so eval mode also turns off dropout for training."""
    was_training = model.training
    logits = model.eval()(tokens)
    model.train(was_training)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    correct = (logits.argmax(dim=-1) == targets).sum()
    del logits
    loss.backward()
    return int(correct)


@mistake(caught_by="test_close_logits_are_counted")
def count_the_log_probabilities(
    model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor
) -> int:
    """In bfloat16, two different logits often give the same log-probability."""
    log_probs = model(tokens).log_softmax(dim=-1)
    F.nll_loss(log_probs.flatten(0, 1), targets.flatten()).backward()
    return int((log_probs.argmax(dim=-1) == targets).sum())


@mistake(caught_by="test_the_logits_are_not_overwritten")
def empty_the_storage(model: torch.nn.Module, tokens: torch.Tensor, targets: torch.Tensor) -> int:
    """This frees the logits under every name, even if the last layer saved them for backward."""
    logits = model(tokens)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    correct = (logits.argmax(dim=-1) == targets).sum()
    logits.untyped_storage().resize_(0)
    loss.backward()
    return int(correct)
