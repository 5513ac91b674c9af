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
    'Read the lesson\'s section "Fixing the first example". Which outputs can you compute from '
    "only the first 64 rows of the codes?",
    "Write an autograd.Function that saves only the stored weight. In forward, convert a chunk of "
    "rows, multiply, and join the results with cat. Add the bias outside the Function.",
    "In backward, split the gradient along its last dimension, in the same chunks. Multiply each "
    "part by its converted rows of the weight. The gradient of x is the sum of those products.",
]


def whole_numbers(*shape):
    """Their products are exact, so the order of the arithmetic does not matter."""
    return numbered(*shape) % 7 - 3


def arguments(batch, inputs, outputs):
    return {
        "x": whole_numbers(*batch, inputs) / 4,
        "codes": (numbered(outputs, inputs) % 255 * 37 % 255 - 127).to(torch.int8),
        "scales": (numbered(outputs, 1) % 5 + 1) / 8,
        "bias": whole_numbers(outputs),
    }


def cases():
    for batch in ((2,), (2, 3), ()):
        yield f"x of shape {(*batch, 3)}", arguments(batch, 3, 4)
    yield "a square weight", arguments((3,), 3, 3)
    yield "a weight of shape (259, 131)", arguments((2,), 131, 259)


def gradient_cases():
    for names in (("x", "bias"), ("x",), ("bias",)):
        for description, case in cases():
            trained = {name: case[name].requires_grad_() for name in names}
            description += f", and gradients for {' and '.join(names)}"
            yield description, {"case": case, "trained": trained}


def by_the_formula(x, codes, scales, bias):
    return x @ (codes * scales).T + bias


@for_each(cases)
def test_the_values_are_right(int8_linear, x, codes, scales, bias):
    """The result is not x @ (codes * scales).T + bias.

    Each row of the codes has its own scale, and gives one output. The last chunk may be smaller
    than the others.
    """
    expected = by_the_formula(x, codes, scales, bias)
    assert_values(int8_linear(x, codes, scales, bias), expected, close=True)


test_the_arguments_are_left_alone = nothing_else_changes(cases, "Only read from the arguments.")


@for_each(gradient_cases)
def test_the_gradients_are_right(int8_linear, case, trained):
    """The values are right, but a gradient is missing or wrong.

    The gradient of x is grad @ (codes * scales). The gradient of the bias is the sum of grad over
    all its dimensions except the last.

    If it raises: backward must return one value for each argument of forward. Return None for an
    argument that has no gradient. x may have any number of dimensions.
    """
    exact = by_the_formula(**case)
    grad = whole_numbers(*exact.shape)
    expected = torch.autograd.grad(exact, list(trained.values()), grad)
    result = int8_linear(*case.values())
    if not result.requires_grad:
        fail("The result does not require grad")
    int8_linear(*arguments((1,), 2, 2).values())  # in a model, other layers run before backward
    result.backward(grad)
    for (name, tensor), wanted in zip(trained.items(), expected, strict=True):
        if tensor.grad is None:
            fail(f"{name}.grad is None after backward")
        assert_values(tensor.grad, wanted, f"{name}.grad", close=True)


def large():
    x, codes, scales, bias = arguments((4,), 1024, 1024).values()
    return x.requires_grad_(), codes, scales, bias.requires_grad_()


def test_forward_is_within_the_budget(int8_linear):
    """The results are right, but forward needs too much memory.

    Convert a small chunk of the codes at a time. Chunks alone are not enough, because autograd
    saves each converted chunk. Inside the forward of an autograd.Function, it saves nothing.
    """
    x, codes, scales, bias = large()
    with assert_holds_at_most(codes.nbytes + SLACK):
        int8_linear(x, codes, scales, bias)


def test_backward_is_within_the_budget(int8_linear):
    """Forward is within the budget, but backward is not.

    Backward needs the weight too. Convert it again, a small chunk at a time.
    """
    x, codes, scales, bias = large()
    with assert_holds_at_most(codes.nbytes + SLACK):
        int8_linear(x, codes, scales, bias).sum().backward()


def test_x_is_not_kept(int8_linear):
    """The results of 40 calls keep their inputs alive, or copies of those inputs.

    Only the gradient of the weight needs x, and the weight is frozen. So do not save x, and do not
    store it on ctx. A call of checkpoint also keeps its inputs. (The limit here is the size of 8
    inputs, which leaves room for the temporaries of one call.)
    """
    source, codes, scales, bias = arguments((256,), 512, 1).values()
    source.requires_grad_()
    with assert_holds_at_most(8 * source.nbytes + SLACK):
        results = [int8_linear(source + 1, codes, scales, bias) for _ in range(40)]
    del results


@generator(gradients=True, close=True, runs=15)
def inputs(draw):
    case = arguments(draw.shape(0, 3), *draw.shape(2, 2))
    case = {name: draw.layout(tensor).detach() for name, tensor in case.items()}
    case["x"].requires_grad_(not draw.boolean())
    case["bias"].requires_grad_(draw.boolean())
    return case
