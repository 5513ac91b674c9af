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
import torch.nn.functional as F

from stridewise.course import also_right, mistake


def attend_chunk(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """The slices are views of the filled part. Query i belongs to token start + i, so it sees the
    keys up to that position.
    """
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    sees = torch.arange(end) <= torch.arange(start, end)[:, None]
    k, v = keys[:, :, :end], values[:, :, :end]
    return F.scaled_dot_product_attention(q, k, v, attn_mask=sees, enable_gqa=True)


@also_right
def one_query_at_a_time(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """A single query needs no mask, if the slice ends at its own token."""
    result = torch.empty_like(q)
    for i in range(q.shape[2]):
        end = start + i + 1
        keys[:, :, end - 1], values[:, :, end - 1] = k[:, :, i], v[:, :, i]
        result[:, :, i : i + 1] = F.scaled_dot_product_attention(
            q[:, :, i : i + 1], keys[:, :, :end], values[:, :, :end], enable_gqa=True
        )
    return result


@also_right
def by_hand(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """The query heads that share a KV head become extra rows of one matrix. That may copy the small
    queries, but it never repeats the keys.
    """
    batch, kv_heads, chunk, size = k.shape
    end = start + chunk
    keys.narrow(2, start, chunk).copy_(k)
    values.narrow(2, start, chunk).copy_(v)
    scores = q.reshape(batch, kv_heads, -1, size) @ keys[:, :, :end].mT / size**0.5
    later = torch.ones(chunk, end, dtype=torch.bool).triu(start + 1)
    scores = scores.masked_fill(later.repeat(q.shape[1] // kv_heads, 1), -torch.inf)
    return (scores.softmax(-1) @ values[:, :, :end]).reshape(q.shape)


@mistake(caught_by="test_each_query_sees_the_right_tokens")
def uses_is_causal(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """is_causal assumes that the first query belongs to token 0. That holds only for the first
    chunk.
    """
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    k, v = keys[:, :, :end], values[:, :, :end]
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@mistake(caught_by="test_each_query_sees_the_right_tokens")
def has_no_mask(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """With no mask, a query also sees the later tokens of its own chunk."""
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    k, v = keys[:, :, :end], values[:, :, :end]
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


@mistake(caught_by="test_the_chunk_is_written_to_the_buffers")
def grows_with_cat(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """cat makes new tensors. The caller's buffers never get the chunk."""
    end = start + q.shape[2]
    sees = torch.arange(end) <= torch.arange(start, end)[:, None]
    k = torch.cat([keys[:, :, :start], k], dim=2)
    v = torch.cat([values[:, :, :start], v], dim=2)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=sees, enable_gqa=True)


@mistake(caught_by="test_the_unused_part_is_not_read")
def masks_the_whole_buffer(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """The mask gives the unused values a weight of 0, but 0 times NaN is NaN."""
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    sees = torch.arange(keys.shape[2]) <= torch.arange(start, end)[:, None]
    return F.scaled_dot_product_attention(q, keys, values, attn_mask=sees, enable_gqa=True)


@mistake(caught_by="test_neighbouring_heads_share_a_kv_head")
def tiles_the_heads(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """repeat gives the order 0, 1, 0, 1, and the query heads need the order 0, 0, 1, 1."""
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    sees = torch.arange(end) <= torch.arange(start, end)[:, None]
    k, v = (x[:, :, :end].repeat(1, q.shape[1] // x.shape[1], 1, 1) for x in (keys, values))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=sees)


@mistake(caught_by="test_the_cache_is_not_copied")
def repeats_the_heads(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """The values are right, but each call copies the cache once for each query head in a group."""
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    sees = torch.arange(end) <= torch.arange(start, end)[:, None]
    group = q.shape[1] // k.shape[1]
    k, v = (x[:, :, :end].repeat_interleave(group, dim=1) for x in (keys, values))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=sees)


@mistake(caught_by="test_the_cache_is_not_copied")
def makes_the_slices_contiguous(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """The filled part of a buffer is not contiguous, so contiguous() copies it."""
    end = start + q.shape[2]
    keys[:, :, start:end] = k
    values[:, :, start:end] = v
    sees = torch.arange(end) <= torch.arange(start, end)[:, None]
    k, v = keys[:, :, :end].contiguous(), values[:, :, :end].contiguous()
    return F.scaled_dot_product_attention(q, k, v, attn_mask=sees, enable_gqa=True)


@also_right
def with_a_float_mask(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    start: int,
) -> torch.Tensor:
    """A float mask is added to the scores. Each query head reads a view of its own KV head."""
    end, group = start + q.shape[2], q.shape[1] // k.shape[1]
    keys[:, :, start:end], values[:, :, start:end] = k, v
    mask = q.new_full((q.shape[2], end), -torch.inf).triu(start + 1)
    heads = [
        F.scaled_dot_product_attention(
            q[:, h, None], keys[:, h // group, None, :end], values[:, h // group, None, :end], mask
        )
        for h in range(q.shape[1])
    ]
    return torch.cat(heads, dim=1)
