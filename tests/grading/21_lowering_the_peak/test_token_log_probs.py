import torch

from stridewise.checks import SLACK, assert_type, assert_values, fail, for_each, generator
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    'Read the section "Compute the loss in chunks". Why do chunks alone not free the memory? Here '
    "the caller runs backward, so you cannot run backward inside your loop.",
    "Flatten the first two dimensions of hidden and of targets, and split both into chunks of "
    "`size` tokens. Checkpoint each chunk, and compute the logits inside that call.",
    "Write a function of (rows, wanted) that returns "
    '-F.cross_entropy(rows @ weight.T, wanted, reduction="none"). Call it through '
    "checkpoint(..., use_reentrant=False) for each chunk. Join the results with torch.cat, and "
    "give them the shape of targets.",
]


def plainly(hidden, weight, targets):
    return (hidden @ weight.T).log_softmax(-1).gather(-1, targets[..., None])[..., 0]


def backward(result):
    """Each token gets its own factor, as it may in the caller's loss."""
    factors = torch.arange(result.numel()).view(result.shape) % 3 + 1
    (result * factors).sum().backward()


def case(size, frozen=None):
    hidden = (torch.arange(12.0) * 7 % 11 / 4).view(2, 3, 2)
    weight = (torch.arange(8.0) * 3 % 5 / 4).view(4, 2)
    return {
        "hidden": hidden.requires_grad_(frozen != "hidden"),
        "weight": weight.requires_grad_(frozen != "weight"),
        "targets": torch.tensor([[0, 3, 1], [2, 2, 0]]),
        "size": size,
    }


def batches():
    for size in (2, 4, 9):
        yield f"2 sequences of 3 tokens, and size={size}", case(size)
    for frozen in ("hidden", "weight"):
        yield f"{frozen}.requires_grad = False", case(2, frozen)
    large = case(2)
    for name in ("hidden", "weight"):
        large[name] = (large[name].detach().double() * 40).requires_grad_()
    yield "logits of more than 1,000", large


@for_each(batches)
def test_the_values_are_right(token_log_probs, hidden, weight, targets, size):
    """The result is not the log-probability of each target.

    The result has the shape of targets. If you use cross_entropy with reduction="none", change the
    sign: a token's loss is minus its log-probability. softmax().log() gives -inf for large logits,
    but log_softmax does not.
    """
    result = token_log_probs(hidden, weight, targets, size)
    assert_values(result, plainly(hidden, weight, targets).detach(), close=True)


@for_each(batches)
def test_the_gradients_are_right(token_log_probs, hidden, weight, targets, size):
    """The values are right, but the caller's backward does not give the right gradients.

    The result needs a graph, so do not use no_grad or detach, and pass use_reentrant=False to
    checkpoint. Backward calls your checkpointed function again, after your loop has ended. So pass
    each chunk and its targets as arguments. A variable of the loop would have its last value.
    """
    twins = [it.detach().requires_grad_() for it in (hidden, weight)]
    backward(plainly(*twins, targets))
    result = token_log_probs(hidden, weight, targets, size)
    if not result.requires_grad:
        fail("The result does not require grad")
    backward(result)
    for name, given, twin in zip(("hidden", "weight"), (hidden, weight), twins, strict=True):
        if given.requires_grad:
            assert_values(given.grad, twin.grad, f"{name}.grad", close=True)


def test_the_gradients_reach_earlier_layers(token_log_probs):
    """The gradients are wrong when hidden and weight are the results of other operations.

    In a real model, earlier layers compute hidden. The caller's backward must continue into those
    layers. So do not detach the arguments, and do not set their .grad yourself.
    """
    given, twin = case(2), case(2)
    backward(plainly(twin["hidden"].tanh(), twin["weight"].tanh(), twin["targets"]))
    backward(token_log_probs(given["hidden"].tanh(), given["weight"].tanh(), given["targets"], 2))
    for name in ("hidden", "weight"):
        assert_values(given[name].grad, twin[name].grad, f"the gradient before {name}", close=True)


SIZE, VOCABULARY = 16, 2048
BUDGET = 8 * SIZE * VOCABULARY * 4 + SLACK


def large_inputs():
    for description, shape, frozen in (
        ("2 sequences of 96 tokens", (2, 96), None),
        ("96 sequences of 2 tokens", (96, 2), None),
        ("one sequence of 192 tokens, a hidden that does not require grad", (1, 192), "hidden"),
        ("12 sequences of 16 tokens, a weight that does not require grad", (12, 16), "weight"),
    ):
        hidden = torch.ones(*shape, 4, requires_grad=frozen != "hidden")
        weight = torch.ones(VOCABULARY, 4, requires_grad=frozen != "weight")
        arguments = (hidden, weight, torch.arange(192).view(shape), SIZE)
        yield f"{description}, and size={SIZE} (128 KiB of logits)", {"arguments": arguments}


large = for_each(large_inputs)


@large
def test_a_chunk_fits(token_log_probs, arguments):
    """The results are right, but the peak is too high, even when nothing is saved for backward.

    This check calls your function under no_grad. Make the logits of only `size` tokens at a time,
    and keep only one number for each token. `size` counts tokens, so flatten the dimensions B and T
    into one dimension before you split.
    """
    with assert_fits_in(BUDGET), torch.no_grad():
        token_log_probs(*arguments)


@large
def test_forward_keeps_little(token_log_probs, arguments):
    """Your function fits under no_grad, but not when autograd saves tensors for backward.

    log_softmax and cross_entropy save a tensor as large as their logits, and they do so for every
    chunk. A checkpoint does not keep what is saved inside it, but it does keep its inputs. So give
    each chunk a checkpoint, and multiply by weight inside that checkpoint. You need the checkpoints
    even if only one of hidden and weight requires grad.
    """
    with assert_fits_in(BUDGET):
        _result = token_log_probs(*arguments)


@large
def test_backward_fits_too(token_log_probs, arguments):
    """The forward pass fits, but the caller's backward does not.

    During backward, a checkpoint makes all of its saved tensors again, and they are alive together.
    So each chunk needs its own checkpoint, and a chunk must have at most `size` tokens.
    """
    with assert_fits_in(BUDGET):
        token_log_probs(*arguments).sum().backward()


def with_backward(token_log_probs, hidden, weight, targets, size):
    result = token_log_probs(hidden, weight, targets, size)
    assert_type(result, torch.Tensor)
    if not result.requires_grad:
        fail("The result does not require grad")
    backward(result)
    return {"result": result.detach()}


@generator(use=with_backward, changes=["hidden.grad", "weight.grad"], close=True, runs=12)
def inputs(draw):
    shape, features, vocabulary = draw.shape(2, 2), draw.integer(1, 3), draw.integer(1, 4)
    frozen = draw.choice(None, "hidden", "weight")
    hidden = draw.tensor([*shape, features], torch.float64, requires_grad=frozen != "hidden")
    weight = draw.tensor([vocabulary, features], torch.float64, requires_grad=frozen != "weight")
    targets = draw.layout(draw.tensor(shape, torch.int64, contiguous=True) % vocabulary)
    return {"hidden": hidden, "weight": weight, "targets": targets, "size": draw.integer(1, 9)}
