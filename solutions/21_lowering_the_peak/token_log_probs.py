"""Compute the log-probability of each token, without keeping the logits.

The logits are `hidden @ weight.T`. For each token, return the element of `logits.log_softmax(-1)`
at the index of that token's target. The result has the shape of targets. The caller makes a loss
from the result, and calls backward.

>>> hidden = torch.ones(1, 3, 2)
>>> weight = torch.zeros(4, 2, requires_grad=True)
>>> result = token_log_probs(hidden, weight, torch.tensor([[0, 3, 3]]), 2)
>>> result.detach().exp()
tensor([[0.2500, 0.2500, 0.2500]])
>>> result.sum().backward()
>>> weight.grad[:, 0]
tensor([ 0.2500, -0.7500, -0.7500,  1.2500])

Also checked:
- The budget: during your call and the caller's backward, new tensors take at most 8 times the
  size of the logits of `size` tokens. In that check, hidden and weight are each smaller than
  those logits.
- hidden and weight get the right gradients. One of the two may not require grad. The budget is the
  same then.
- size counts tokens, not sequences. It may not divide B * T, and may be greater than B * T.

You can assume: hidden has shape (B, T, D), for B sequences of T tokens. weight has shape (V, D).
targets has shape (B, T), and its values are between 0 and V - 1. B, T and size are at least 1.
"""

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from stridewise.course import also_right, mistake


def token_log_probs(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """The logits are made inside the checkpoint, so the graph keeps only the small inputs. Backward
    makes the logits again, for one chunk at a time.
    """

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    parts = [checkpoint(of_chunk, *pair, use_reentrant=False) for pair in pairs]
    return torch.cat(parts).view(targets.shape)


@also_right
def with_logsumexp(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """A log-probability is a logit minus the logsumexp of its row. A target of -100 (padding) is no
    index, so it gets 0, as it does from cross_entropy.
    """

    def of_chunk(rows: torch.Tensor, weight: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        logits = F.linear(rows, weight)
        padding = wanted == -100
        picked = logits.gather(1, wanted.masked_fill(padding, 0)[:, None])[:, 0]
        return (picked - logits.logsumexp(dim=1)).masked_fill(padding, 0)

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    parts = [
        checkpoint(of_chunk, rows, weight, wanted, use_reentrant=False) for rows, wanted in pairs
    ]
    return torch.cat(parts).view(targets.shape)


@also_right
def one_sequence_at_a_time(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """No chunk crosses the end of a sequence, so hidden never has to be flattened. nll_loss gives
    0 for a target of -100 (padding). Indexing would take the 100th word from the end instead.
    """

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        logits = rows @ weight.T
        log_probs = logits.log_softmax(dim=1)
        return -F.nll_loss(log_probs, wanted, reduction="none")

    result = hidden.new_empty(targets.shape)
    for b in range(len(hidden)):
        for start in range(0, hidden.shape[1], size):
            where = (b, slice(start, start + size))
            result[where] = checkpoint(of_chunk, hidden[where], targets[where], use_reentrant=False)
    return result


@mistake(caught_by="test_forward_keeps_little")
def chunks_alone(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """Each chunk saves its log-probabilities. Together they are as large as all the logits."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    parts = [of_chunk(*pair) for pair in pairs]
    return torch.cat(parts).view(targets.shape)


@mistake(caught_by="test_forward_keeps_little")
def logits_outside_the_checkpoint(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """A checkpoint keeps its inputs, and here the logits are an input."""
    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    parts = [
        -checkpoint(F.cross_entropy, rows @ weight.T, wanted, reduction="none", use_reentrant=False)
        for rows, wanted in pairs
    ]
    return torch.cat(parts).view(targets.shape)


@mistake(caught_by="test_backward_fits_too")
def one_checkpoint_around_the_loop(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """The forward pass fits. But backward runs the whole loop again, and keeps every chunk."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    def of_all(hidden: torch.Tensor) -> torch.Tensor:
        pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
        return torch.cat([of_chunk(*pair) for pair in pairs]).view(targets.shape)

    return checkpoint(of_all, hidden, use_reentrant=False)


@mistake(caught_by="test_a_chunk_fits")
def split_the_sequences(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """This takes `size` sequences at a time, and not `size` tokens."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.split(size), targets.split(size), strict=True)
    parts = [
        checkpoint(of_chunk, rows.flatten(0, 1), wanted.flatten(), use_reentrant=False)
        for rows, wanted in pairs
    ]
    return torch.cat(parts).view(targets.shape)


@mistake(caught_by="test_the_gradients_are_right")
def no_graph(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """This fits, but the caller cannot train."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    with torch.no_grad():
        parts = [of_chunk(*pair) for pair in pairs]
    return torch.cat(parts).view(targets.shape)


@mistake(caught_by="test_the_gradients_are_right")
def a_loop_variable_in_the_checkpoint(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """Backward calls each lambda again after the loop has ended. So every chunk then gets the
    targets of the last chunk.
    """

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    parts = []
    for rows, wanted in pairs:
        parts.append(checkpoint(lambda rows: of_chunk(rows, wanted), rows, use_reentrant=False))  # noqa: B023
    return torch.cat(parts).view(targets.shape)


@mistake(caught_by="test_a_chunk_fits")
def split_only_the_positions(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """Each chunk has a token from every sequence. If B is greater than size, that is too many."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return (rows @ weight.T).log_softmax(-1).gather(-1, wanted[..., None])[..., 0]

    positions = max(1, size // len(hidden))
    pairs = zip(hidden.split(positions, dim=1), targets.split(positions, dim=1), strict=True)
    return torch.cat([checkpoint(of_chunk, *pair, use_reentrant=False) for pair in pairs], dim=1)


@mistake(caught_by="test_forward_keeps_little")
def checkpoint_only_for_hidden(
    hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    """Autograd also saves the log-probabilities when only weight requires grad."""

    def of_chunk(rows: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return -F.cross_entropy(rows @ weight.T, wanted, reduction="none")

    pairs = zip(hidden.flatten(0, 1).split(size), targets.flatten().split(size), strict=True)
    if hidden.requires_grad:
        parts = [checkpoint(of_chunk, *pair, use_reentrant=False) for pair in pairs]
    else:
        parts = [of_chunk(*pair) for pair in pairs]
    return torch.cat(parts).view(targets.shape)
