"""Compute the logits of each prompt's last real token, and no others.

`hidden` has shape (prompts, tokens, width). `mask` has shape (prompts, tokens), and is 1 at real
tokens and 0 at padding. Return what `head` gives for the last real token of each prompt, with shape
(prompts, vocabulary).

>>> hidden = torch.tensor([[[1.0], [2.0], [3.0]], [[4.0], [5.0], [6.0]]])
>>> mask = torch.tensor([[1, 1, 0], [0, 1, 1]])
>>> logits = last_logits(torch.nn.Identity(), hidden, mask)
>>> logits.tolist()
[[2.0], [6.0]]
>>> _ = hidden.zero_()
>>> logits.tolist()  # the result does not use the storage of hidden
[[2.0], [6.0]]

Also checked:
- Padding may be on the left, on the right, or between real tokens. Its rows may hold NaN.
- `mask` is int64 or bool.
- The result does not require grad, even if `hidden` or the weights of `head` do.
- The budget: at the peak, new tensors take at most 4 times the size of the result and the selected
  rows together, plus 64 bytes for each element of `mask`.

You can assume: each prompt has a real token. `head` is a module that treats each row separately,
and accepts any number of leading dimensions.
"""

import torch

from stridewise.course import also_right, mistake


def last_logits(head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mask turns the positions of the padding into 0, so the largest position is the last real
    token. Indexing copies only the selected rows.
    """
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    rows = torch.arange(len(hidden), device=hidden.device)
    with torch.no_grad():
        return head(hidden[rows, last])


@also_right
def one_prompt_at_a_time(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """Each row is a view. stack copies the small results into a new storage."""
    with torch.inference_mode():
        return torch.stack(
            [head(x[int(real.nonzero()[-1])]) for x, real in zip(hidden, mask, strict=True)]
        )


@also_right
def with_gather(head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The running count of real tokens first reaches its maximum at the last real token."""
    last = mask.cumsum(dim=1).argmax(dim=1)
    index = last[:, None, None].expand(-1, 1, hidden.shape[2])
    return head(hidden.detach().gather(1, index)).squeeze(1).detach()


@mistake(caught_by="test_the_last_real_token_is_chosen")
def takes_the_last_position(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """With padding on the right, the last position is not a real token."""
    with torch.no_grad():
        return head(hidden[:, -1].clone())


@mistake(caught_by="test_the_last_real_token_is_chosen")
def counts_the_tokens(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """The count gives the position only if all the padding is on the right."""
    last = mask.sum(dim=1) - 1
    rows = torch.arange(len(hidden), device=hidden.device)
    with torch.no_grad():
        return head(hidden[rows, last])


@mistake(caught_by="test_no_graph_is_kept")
def records_a_graph(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """The result keeps its graph alive, and so everything that the model saved."""
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    rows = torch.arange(len(hidden), device=hidden.device)
    return head(hidden[rows, last])


@mistake(caught_by="test_the_peak_fits")
def selects_after_the_head(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """The result is small, but the logits of all the tokens were alive at the peak."""
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    rows = torch.arange(len(hidden), device=hidden.device)
    with torch.no_grad():
        return head(hidden)[rows, last]


@mistake(caught_by="test_the_peak_fits")
def flattens_first(head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """flatten copies all of hidden if its strides do not allow a view."""
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    rows = torch.arange(len(hidden), device=hidden.device)
    with torch.no_grad():
        return head(hidden.flatten(0, 1)[rows * mask.shape[1] + last])


@mistake(caught_by="test_the_arguments_are_left_alone")
def freezes_the_head(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """There is no graph, but the caller's head no longer trains."""
    last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
    rows = torch.arange(len(hidden), device=hidden.device)
    return head.requires_grad_(False)(hidden.detach()[rows, last])


@mistake(caught_by="test_autograd_is_left_alone")
def autograd_stays_off(
    head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """Without `with`, autograd stays off after the call, and the next training step fails."""
    torch.set_grad_enabled(False)
    return head(hidden[torch.arange(len(hidden)), mask.cumsum(dim=1).argmax(dim=1)])
