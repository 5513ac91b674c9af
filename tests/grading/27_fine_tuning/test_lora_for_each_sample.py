import torch

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    numbered,
)

HINTS = [
    'Read the lesson\'s section "LoRA". In which order can you multiply x, a and b, so that no '
    "result has the size of the weight?",
    "Use the shared weight once, for the whole batch. Then add what the adapters contribute. "
    "a[chosen] has one small matrix for each sample.",
    "@ multiplies batches of matrices, and .mT transposes each matrix of a batch. Multiply x by "
    "a[chosen].mT, and then multiply that thin result by b[chosen].mT.",
]


def whole_numbers(*shape):
    """Their products are exact, so the order of the arithmetic does not matter."""
    return numbered(*shape) % 7 - 3


def arguments(chosen, tokens=2, inputs=3, outputs=4, rank=2):
    return {
        "x": whole_numbers(len(chosen), tokens, inputs),
        "weight": whole_numbers(outputs, inputs),
        "a": whole_numbers(3, rank, inputs),
        "b": whole_numbers(3, outputs, rank),
        "chosen": torch.tensor(chosen),
    }


def cases():
    for chosen in ([1, 1], [2, 0, 1], [2, 0, 2, 2], [1]):
        yield f"chosen = {chosen}", arguments(chosen)
    yield "one token and a rank of 1", arguments([0, 2], tokens=1, rank=1)
    yield "a weight of shape (130, 70)", arguments([2, 0], inputs=70, outputs=130)


def by_the_formula(x, weight, a, b, chosen):
    return x @ (weight + b[chosen] @ a[chosen]).mT


@for_each(cases)
def test_the_values_are_right(lora_for_each_sample, x, weight, a, b, chosen):
    """The result is not x[i] @ (weight + b[k] @ a[k]).T for each sample i.

    Each sample uses the shared weight, and only the adapter k = chosen[i].
    """
    expected = by_the_formula(x, weight, a, b, chosen)
    assert_values(lora_for_each_sample(x, weight, a, b, chosen), expected, close=True)


test_the_arguments_are_left_alone = nothing_else_changes(
    cases, "All the adapters share the weight, so do not merge an adapter into the weight."
)


@for_each(cases)
def test_the_gradients_are_right(lora_for_each_sample, x, weight, a, b, chosen):
    """The values are right, but a gradient is missing or wrong.

    Do not use no_grad or detach. A frozen weight gets no gradient by itself, and the gradient of x
    must still pass through that weight.
    """
    trained = {"x": x.requires_grad_(), "a": a.requires_grad_(), "b": b.requires_grad_()}
    exact = by_the_formula(x, weight, a, b, chosen)
    grad = whole_numbers(*exact.shape)
    expected = torch.autograd.grad(exact, list(trained.values()), grad)
    result = lora_for_each_sample(x, weight, a, b, chosen)
    if not result.requires_grad:
        fail("The result does not require grad")
    result.backward(grad)
    for (name, tensor), wanted in zip(trained.items(), expected, strict=True):
        if tensor.grad is None:
            fail(f"{name}.grad is None after backward")
        assert_values(tensor.grad, wanted, f"{name}.grad", close=True)


def large_cases():
    for chosen in ([2, 0, 1, 2], [1]):
        yield f"a large weight and chosen = {chosen}", arguments(chosen, 4, 1024, 1024)


@for_each(large_cases)
def test_the_peak_is_within_the_budget(lora_for_each_sample, x, weight, a, b, chosen):
    """The values and the gradients are right, but your code needs too much memory.

    b @ a has the size of the weight. Computing it in chunks does not help, because autograd saves
    every chunk. Multiply x by the thin matrix a first.
    """
    for tensor in (x, a, b):
        tensor.requires_grad_()
    with assert_holds_at_most(weight.nbytes // 2 + SLACK):
        lora_for_each_sample(x, weight, a, b, chosen).sum().backward()


@generator(gradients=True, close=True, runs=15)
def inputs(draw):
    batch, tokens, inputs, outputs = draw.shape(4, 4)
    adapters, rank = draw.shape(2, 2)

    def tensor(*shape):
        return draw.layout(whole_numbers(*shape) / 4).detach()

    return {
        "x": tensor(batch, tokens, inputs).requires_grad_(),
        "weight": tensor(outputs, inputs),
        "a": tensor(adapters, rank, inputs).requires_grad_(),
        "b": tensor(adapters, outputs, rank).requires_grad_(),
        "chosen": draw.layout(torch.tensor([draw.integer(0, adapters - 1) for _ in range(batch)])),
    }
