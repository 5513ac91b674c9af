import torch

from stridewise.checks import assert_type, fail, for_each, generator

HINTS = [
    "How many bytes does one token of one request need? See the formula in 'The KV cache'.",
    "For each layer, multiply 2, the KV heads, the head size and element_size(). Add up the "
    "layers. The batch and the tokens of the trial run do not matter.",
    "The first n requests need n * (max(prompts[:n]) + new_tokens) times the bytes of one token. "
    "Find the largest n for which that is at most `room`.",
]


def trial_keys(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def cache_bytes(keys, prompts, new_tokens):
    per_token = sum(2 * k[0, :, 0].nbytes for k in keys)
    return len(prompts) * (max(prompts, default=0) + new_tokens) * per_token


def assert_every_limit(answer, keys, prompts=(5, 5, 5), new_tokens=3):
    """Tries the room that each batch needs, and one byte less."""
    for n in range(1, len(prompts) + 1):
        needed = cache_bytes(keys, prompts[:n], new_tokens)
        for room, expected in ((needed, n), (needed - 1, n - 1)):
            got = answer(keys, list(prompts), new_tokens, room)
            assert_type(got, int)
            if got != expected:
                fail(
                    f"The result is {got} for prompts={list(prompts)}, new_tokens={new_tokens} and "
                    f"room={room}, and should be {expected}. The cache for the prompts "
                    f"{list(prompts[:n])} takes {needed} bytes"
                )


@for_each(lambda: [("one layer with bfloat16 keys of shape (1, 2, 7, 4)", {})])
def test_one_request(requests_that_fit):
    """The result is wrong for a single request.

    The cache holds a key and a value for each token of the prompt, and for each new token. A cache
    that takes exactly `room` bytes fits.
    """
    assert_every_limit(requests_that_fit, [trial_keys(1, 2, 7, 4)], prompts=[5])


def layers():
    first = trial_keys(1, 2, 7, 4)
    yield "two layers of 2 KV heads of size 4, in bfloat16", {"keys": [first, first.clone()]}
    yield "one layer of 2 KV heads of size 4, in float32", {"keys": [first.float()]}
    keys = [first, trial_keys(1, 3, 7, 8, dtype=torch.float32)]
    yield "layers of 2 KV heads of size 4 in bfloat16, and 3 of size 8 in float32", {"keys": keys}


@for_each(layers)
def test_each_layer_has_its_own_size(requests_that_fit, keys):
    """The result is wrong for several requests with prompts of equal length.

    Add up the layers. Take the KV heads, the head size and element_size() from each layer's keys.
    """
    assert_every_limit(requests_that_fit, keys)


def trials():
    yield "bfloat16 keys of shape (3, 2, 7, 4)", {"keys": [trial_keys(3, 2, 7, 4)]}
    keys = [trial_keys(3, 1, 2, 7, 4)[1]]
    yield "bfloat16 keys of shape (1, 2, 7, 4) that are a view of a larger tensor", {"keys": keys}


@for_each(trials)
def test_only_one_token_of_the_trial_counts(requests_that_fit, keys):
    """The result depends on how the trial run was made.

    The cache needs the size of one token of one request. The batch of the trial run does not
    matter. The storage does not matter either, because it may also hold queries and values.
    """
    assert_every_limit(requests_that_fit, keys)


@for_each(lambda: [("64 bytes for each token", {})])
def test_the_longest_admitted_prompt_sets_the_length(requests_that_fit):
    """The result is wrong when the prompts have different lengths.

    A buffer has one length for all its requests. That length comes from the longest of the first n
    prompts. Keep the prompts in their order.
    """
    for prompts in ([9, 2, 3], [2, 3, 20, 1]):
        assert_every_limit(requests_that_fit, [trial_keys(1, 2, 7, 8)], prompts)


@generator(runs=60)
def inputs(draw):
    batch, tokens = draw.integer(1, 3), draw.integer(1, 3)
    keys = [
        draw.tensor(
            [batch, draw.integer(1, 3), tokens, draw.integer(1, 3)],
            (torch.float32, torch.float16, torch.float64),
        )
        for _ in range(draw.integer(1, 3))
    ]
    prompts = [draw.integer(1, 9) for _ in range(draw.integer(0, 5))]
    new_tokens = draw.integer(0, 4)
    needed = cache_bytes(keys, prompts[: draw.integer(0, 5)], new_tokens)
    room = max(0, needed + draw.choice(0, -1, 30, 10**10))
    return {"keys": keys, "prompts": prompts, "new_tokens": new_tokens, "room": room}
