import torch
from torch import nn

from stridewise.checks import (
    SLACK,
    Rule,
    assert_independent,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    numbered,
    rests_on,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    "Which rows of `hidden` does the head need? See the section 'Fixing the first example'.",
    "First find the position of the last 1 in each row of the mask. What do you get if you "
    "multiply the mask by the positions 0, 1, 2, and so on?",
    "The largest product in each row is the position `last`. Under torch.no_grad(), give the head "
    "hidden[torch.arange(len(hidden)), last].",
]


def small_head(width, dtype=torch.float32):
    """Its weights are small integers, so the order of the arithmetic does not matter."""
    linear = nn.Linear(width, 5, dtype=dtype)
    with torch.no_grad():
        linear.weight.copy_(torch.arange(5 * width).view(5, width) % 3)
        linear.bias.copy_(torch.arange(5))
    return nn.Sequential(linear, nn.ReLU())


def batches():
    for rows in ([[1, 1, 1]], [[1, 1, 0], [1, 0, 0]], [[0, 1, 1], [0, 1, 0], [1, 0, 1]]):
        for kind, dtype in (("int64", torch.int64), ("bool", torch.bool)):
            mask = torch.tensor(rows, dtype=dtype)
            hidden = numbered(len(rows) * 6).view(-1, 3, 2).float()
            hidden[mask == 0] = torch.nan
            yield f"the {kind} mask {rows}", {"head": small_head(2), "hidden": hidden, "mask": mask}


@for_each(batches)
def test_the_last_real_token_is_chosen(last_logits, head, hidden, mask):
    """The result is not the logits of each prompt's last real token.

    Find the last 1 in each row of the mask. Position -1 may be padding, and the number of real
    tokens does not tell you where they are. Select the row by indexing, because 0 times NaN is NaN.
    """
    rows = torch.stack([x[real.bool()][-1] for x, real in zip(hidden, mask, strict=True)])
    with torch.enable_grad():  # restores the mode, which the next check looks at
        assert_values(last_logits(head, hidden, mask), head(rows), close=True)


@rests_on(Rule.NOTHING_ELSE_CHANGES)
@for_each(lambda: [("autograd on", {"on": True}), ("autograd off", {"on": False})])
def test_autograd_is_left_alone(last_logits, on):
    """Your function turns autograd on or off for its caller.

    `with torch.no_grad():` restores the caller's setting at its end.
    """
    with torch.set_grad_enabled(on):
        last_logits(small_head(2), torch.ones(2, 3, 2), torch.ones(2, 3, dtype=torch.int64))
        if torch.is_grad_enabled() != on:
            fail(f"torch.is_grad_enabled() is {not on} after the call")


@for_each(batches)
def test_no_graph_is_kept(last_logits, head, hidden, mask):
    """The values are right, but the result requires grad.

    Such a result keeps alive everything that the forward pass saved. Use torch.no_grad().
    """
    if last_logits(head, hidden.requires_grad_(), mask).requires_grad:
        fail("result.requires_grad is True")


@for_each(batches)
def test_the_result_does_not_keep_hidden_alive(last_logits, head, hidden, mask):
    """The result is a view of `hidden` when the head returns its input.

    A view keeps its whole storage alive. Indexing with tensors of positions makes a small copy.
    """
    assert_independent(result=last_logits(nn.Identity(), hidden, mask), hidden=hidden)


test_the_arguments_are_left_alone = nothing_else_changes(
    batches, "torch.no_grad() stops autograd from recording, and changes nothing in the head."
)


def long_prompts():
    yield "a vocabulary of 512", {"hidden": torch.ones(4, 128, 8), "vocabulary": 512}
    yield "a width of 256", {"hidden": torch.ones(4, 128, 256), "vocabulary": 256}
    hidden = torch.ones(128, 4, 256).transpose(0, 1)
    yield "a transposed `hidden`", {"hidden": hidden, "vocabulary": 8}


@for_each(long_prompts)
def test_the_peak_fits(last_logits, hidden, vocabulary):
    """The values are right, but the peak is too high.

    Select the rows before you call the head. Do not copy all of `hidden` on the way: flip, a
    multiplication and indexing with the whole mask all copy, and reshape may copy.
    """
    prompts, tokens, width = hidden.shape
    head, mask = nn.Linear(width, vocabulary), torch.ones(prompts, tokens, dtype=torch.int64)
    mask[0, -3:] = mask[1, :3] = 0
    selected = prompts * (vocabulary + width) * hidden.element_size()
    with assert_fits_in(4 * selected + 64 * mask.numel() + SLACK):
        last_logits(head, hidden, mask)


@generator(close=True, gradients=True, runs=20)
def inputs(draw):
    prompts, tokens, width = draw.shape(3, 3)
    hidden = draw.tensor([prompts, tokens, width], (torch.float32, torch.float64))
    mask = torch.tensor([[draw.boolean() for _ in range(tokens)] for _ in range(prompts)])
    for row in mask:
        row[draw.integer(0, tokens - 1)] = True
    mask = draw.layout(mask.to(draw.choice(torch.int64, torch.bool)))
    return {"head": small_head(width, hidden.dtype), "hidden": hidden, "mask": mask}
