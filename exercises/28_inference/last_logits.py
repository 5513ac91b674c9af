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


def last_logits(head: torch.nn.Module, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    raise NotImplementedError
