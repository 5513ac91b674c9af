"""Add a chunk of a prompt to the KV cache, and compute its attention.

The buffers `keys` and `values` have shape (batch, KV heads, capacity, head size), and hold `start`
tokens. Write the chunk's k and v after those tokens. Return the attention of the chunk's queries q,
as `scaled_dot_product_attention` computes it. Each query sees its own token and all earlier tokens.

>>> keys, values = torch.zeros(1, 1, 4, 1), torch.zeros(1, 1, 4, 1)
>>> q = k = torch.zeros(1, 1, 2, 1)  # equal keys, so attention takes a mean
>>> first, second = torch.tensor([2.0, 4.0, 6.0, 8.0]).view(2, 1, 1, 2, 1)
>>> attend_chunk(q, k, first, keys, values, 0).round().flatten()
tensor([2., 3.])
>>> attend_chunk(q, k, second, keys, values, 2).round().flatten()
tensor([4., 5.])
>>> values.flatten()
tensor([2., 4., 6., 8.])

Also checked:
- k and v have shape (batch, KV heads, chunk, head size). q and the result have shape (batch, heads,
  chunk, head size). Query head h uses KV head h // (heads // KV heads).
- The unused part of a buffer may hold anything, even NaN. Leave the part after the chunk unchanged.
- Do not copy the cache. For 2 new tokens after thousands of old tokens, with a head size of 128,
  new tensors take at most half the size of the old keys at the peak.

You can assume: the chunk has at least one token, and fits in the buffers. The buffers are
contiguous. The last dimension of q, k and v has stride 1. All tensors are on the CPU, have the same
dtype (float32 or float64), and do not require grad.
"""

import torch


def attend_chunk(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    raise NotImplementedError
