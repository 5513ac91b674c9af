"""Count the requests whose KV cache fits in `room` bytes.

keys[i] holds layer i's keys from a trial run, with shape (batch, KV heads, tokens, head size). Its
values have the same shape and dtype. `prompts` lists the lengths of the waiting prompts. Return the
largest n for which the cache of the first n requests fits.

>>> keys = [torch.zeros(1, 2, 5, 4)]  # one layer: the key and value of a token take 64 bytes
>>> requests_that_fit(keys, prompts=[3, 8, 2], new_tokens=2, room=1280)  # 2 * (8 + 2) * 64
2
>>> requests_that_fit(keys, prompts=[3, 8, 2], new_tokens=2, room=1279)
1

Also checked:
- The cache is made of buffers. Each of the n requests gets room for the longest of those n prompts,
  and for `new_tokens` more tokens.
- The layers may differ in KV heads, head size and dtype.
- The keys may be views of a larger tensor. The cache holds only their own elements.
- Return an int. It is 0 if `prompts` is empty, or if the first request does not fit.

You can assume: there is at least one layer. Every length is at least 1. `new_tokens` and `room` are
at least 0.
"""

import torch


def requests_that_fit(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    raise NotImplementedError
