import torch

from stridewise.checks import SLACK, assert_values, for_each, generator
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "Which token does the first query of the chunk belong to? See the sections 'The causal mask "
    "with a cache' and 'Grouped queries'.",
    "Assign k and v to a slice of the buffers. Then give attention a view of the filled part, and "
    "a bool mask of shape (chunk, start + chunk).",
    "Query i may see key j if j <= start + i. Pass that mask as attn_mask, with enable_gqa=True, "
    "and the buffers sliced with [:, :, : start + chunk].",
]


def arguments(start, chunk, *, batch=2, kv_heads=2, group=1, size=4, spare=2, unused=7.0):
    random = torch.Generator().manual_seed(0)

    def tokens(heads, count):
        return torch.randn(batch, count, heads, size, generator=random).transpose(1, 2)

    keys, values = (tokens(kv_heads, start + chunk + spare).contiguous() for _ in range(2))
    keys[:, :, start:] = values[:, :, start:] = unused
    q, k, v = (tokens(heads, chunk) for heads in (kv_heads * group, kv_heads, kv_heads))
    return {"q": q, "k": k, "v": v, "keys": keys, "values": values, "start": start}


def slow_attention(q, k, v, keys, values, start):
    group = q.shape[1] // k.shape[1]
    k = torch.cat([keys[:, :, :start], k], dim=2).repeat_interleave(group, dim=1)
    v = torch.cat([values[:, :, :start], v], dim=2).repeat_interleave(group, dim=1)
    scores = q @ k.mT / q.shape[3] ** 0.5
    later = torch.ones_like(scores, dtype=torch.bool).triu(start + 1)
    return scores.masked_fill(later, -torch.inf).softmax(-1) @ v


def assert_attends(attend_chunk, given):
    expected = slow_attention(**given)
    assert_values(attend_chunk(*given.values()), expected, close=True)


def chunks():
    for start, chunk in ((0, 3), (3, 1), (3, 2), (2, 4)):
        yield f"start={start} and a chunk of length {chunk}", {"start": start, "chunk": chunk}


@for_each(chunks)
def test_each_query_sees_the_right_tokens(attend_chunk, start, chunk):
    """The result is not causal attention over the old tokens and the chunk.

    Query i belongs to token start + i, and must see the keys from 0 to start + i. is_causal=True
    shows it only the keys from 0 to i. With no mask, it also sees later tokens.
    """
    assert_attends(attend_chunk, arguments(start, chunk))


@for_each(chunks)
def test_the_chunk_is_written_to_the_buffers(attend_chunk, start, chunk):
    """The result is right, but the buffers do not hold what they should.

    Assign k and v to their slices of the caller's buffers, and write nothing else. cat makes a new
    tensor, which the caller never sees.
    """
    given = arguments(start, chunk)
    keys, values = given["keys"].clone(), given["values"].clone()
    keys[:, :, start : start + chunk] = given["k"]
    values[:, :, start : start + chunk] = given["v"]
    attend_chunk(*given.values())
    assert_values(given["keys"], keys, "keys")
    assert_values(given["values"], values, "values")


@for_each(chunks)
def test_the_unused_part_is_not_read(attend_chunk, start, chunk):
    """The result is wrong when the unused part of the buffers holds NaN.

    A buffer from torch.empty can hold anything. A mask does not help, because 0 times NaN is NaN.
    Give attention a view of only the filled part.
    """
    assert_attends(attend_chunk, arguments(start, chunk, unused=torch.nan))


@for_each(lambda: [("6 query heads and 2 KV heads", {})])
def test_neighbouring_heads_share_a_kv_head(attend_chunk):
    """The result is wrong when there are fewer KV heads than query heads.

    Query heads 0, 1 and 2 use KV head 0. The other three use KV head 1.

    If it raises: With fewer KV heads than query heads, attention needs enable_gqa=True.
    """
    assert_attends(attend_chunk, arguments(3, 2, group=3))


@for_each(lambda: [(f"{2 * n} query heads and 2 KV heads", {"group": n}) for n in (1, 2)])
def test_the_cache_is_not_copied(attend_chunk, group):
    """The result is right, but the peak is too high.

    A slice of a buffer is a view. cat, contiguous() and repeat_interleave copy that slice, and so
    does a matmul that broadcasts it over a group of heads. enable_gqa=True needs no such copy.
    """
    given = arguments(2048, 2, batch=1, group=group, size=128)
    with assert_fits_in(given["keys"][:, :, :2048].nbytes // 2 + SLACK):
        attend_chunk(*given.values())


@generator(close=True, changes=["keys", "values"], runs=20)
def inputs(draw):
    given = arguments(
        draw.integer(0, 4),
        draw.integer(1, 4),
        batch=draw.integer(1, 2),
        kv_heads=draw.integer(1, 3),
        group=draw.integer(1, 3),
        size=draw.integer(1, 4),
        spare=draw.integer(0, 2),
        unused=draw.choice(0.0, torch.nan),
    )
    dtype = draw.choice(torch.float32, torch.float64)
    return {name: x if name == "start" else x.to(dtype) for name, x in given.items()}
