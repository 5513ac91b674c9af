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

from stridewise.course import also_right, mistake


def requests_that_fit(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """One long prompt makes the buffer longer for every request in the batch."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@also_right
def count_the_batches(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """The cache grows with n. So the number of batch sizes that fit is also the largest one."""
    per_token = sum(2 * k[0, :, 0].nbytes for k in keys)
    sizes = [n * (max(prompts[:n]) + new_tokens) for n in range(1, len(prompts) + 1)]
    return sum(size * per_token <= room for size in sizes)


@also_right
def build_it_on_meta(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """A meta tensor has a size and no memory, so we can try each cache at no cost."""
    for n in range(len(prompts), 0, -1):
        tokens = max(prompts[:n]) + new_tokens
        cache = [k.new_empty(2, n, k.shape[1], tokens, k.shape[3], device="meta") for k in keys]
        if sum(buffer.nbytes for buffer in cache) <= room:
            return n
    return 0


@mistake(caught_by="test_one_request")
def forgets_the_values(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """The cache holds a value for each key, so it is twice as large."""
    per_token = sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_one_request")
def forgets_the_new_tokens(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """The prompts fit, but the job runs out of memory while it generates."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * longest * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_each_layer_has_its_own_size")
def assumes_two_bytes(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """Not every cache has a 16-bit dtype."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * 2 for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_each_layer_has_its_own_size")
def looks_at_one_layer(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """The other layers may have other sizes."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys[:1] * len(keys))
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_only_one_token_of_the_trial_counts")
def measures_the_storage(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """Keys are often a view of one tensor that also holds the queries and the values."""
    per_token = 2 * sum(k.untyped_storage().nbytes() // (len(k) * k.shape[2]) for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_only_one_token_of_the_trial_counts")
def forgets_the_batch(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """The trial run may have had several requests."""
    per_token = 2 * sum(k.nbytes // k.shape[2] for k in keys)
    longest = 0
    for admitted, length in enumerate(prompts):
        longest = max(longest, length)
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_the_longest_admitted_prompt_sets_the_length")
def pads_to_the_newest(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """An earlier prompt may be longer than the newest prompt."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys)
    for admitted, length in enumerate(prompts):
        if (admitted + 1) * (length + new_tokens) * per_token > room:
            return admitted
    return len(prompts)


@mistake(caught_by="test_the_longest_admitted_prompt_sets_the_length")
def pads_to_every_prompt(
    keys: list[torch.Tensor], prompts: list[int], new_tokens: int, room: int
) -> int:
    """A prompt that is still waiting needs no room."""
    per_token = 2 * sum(k.shape[1] * k.shape[3] * k.element_size() for k in keys)
    longest = max(prompts, default=0)
    for admitted in range(len(prompts)):
        if (admitted + 1) * (longest + new_tokens) * per_token > room:
            return admitted
    return len(prompts)
