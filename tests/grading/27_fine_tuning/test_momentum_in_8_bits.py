import torch

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_in_place,
    assert_values,
    fail,
    for_each,
    generator,
    nothing_else_changes,
    numbered,
)

HINTS = [
    'Read the lesson\'s section "Smaller optimizer state". Does the new momentum of one row depend '
    "on any other row?",
    "Loop over chunks of about 8 rows. For each chunk, compute the momentum in float32, update the "
    "weight, and quantize the momentum again. A slice of rows is a view, so you can write to it.",
    "Under no_grad, the new scale of a row is its largest magnitude divided by 127. Replace a "
    "scale of 0 by 1. Assign the rounded codes to codes[rows], and the scales to scales[rows].",
]


def arguments(rows, columns, lr=0.5, beta=0.75):
    return {
        "weight": torch.nn.Parameter(numbered(rows, columns).cos()),
        "grad": numbered(rows, columns).sin(),
        "codes": (numbered(rows, columns) * 37 % 255 - 127).to(torch.int8),
        "scales": (numbered(rows, 1) % 5 + 1) / 256,
        "lr": lr,
        "beta": beta,
    }


def with_a_row_times(factor):
    case = arguments(3, 4)
    case["grad"][1] *= factor
    case["scales"][1] *= factor
    return case


def cases():
    yield "2 rows", arguments(2, 5)
    yield "67 rows", arguments(67, 3, lr=0.125, beta=0.9)
    yield "beta=0", arguments(2, 5, beta=0.0)
    yield "a row of zeros", with_a_row_times(0)
    yield "a row of numbers near 1e-20", with_a_row_times(1e-20)
    case = arguments(2, 5)
    case["grad"] -= 50
    yield "a momentum that is all negative", case
    case = arguments(2, 5)
    case["grad"].zero_()
    yield "a gradient of zeros", case


def new_momentum(grad, codes, scales, beta):
    return beta * scales * codes + grad


@for_each(cases)
def test_the_weight_is_updated(momentum_in_8_bits, weight, grad, codes, scales, lr, beta):
    """After the call, `weight` is not the old weight minus lr * new momentum.

    Use the float32 momentum, before you quantize it. Write to `weight` in place, and include the
    last rows, even if they do not fill a chunk.

    If it raises: `weight` may require grad, so change it only under torch.no_grad().
    """
    expected = weight.detach() - lr * new_momentum(grad, codes, scales, beta)
    momentum_in_8_bits(weight, grad, codes, scales, lr, beta)
    assert_values(weight.detach(), expected, "weight", close=True)


def step(momentum_in_8_bits, weight, grad, codes, scales, lr, beta):
    exact = new_momentum(grad, codes, scales, beta)
    momentum_in_8_bits(weight, grad, codes, scales, lr, beta)
    stored = codes * scales
    allowed = exact.abs().amax(dim=1, keepdim=True) / 254
    # The last term allows for float32 rounding, where the two parts of the momentum cancel.
    rounding = 1e-6 * grad.abs().amax(dim=1, keepdim=True)
    wrong = ~((stored - exact).abs() <= allowed * 1.001 + rounding)
    for row, column in wrong.nonzero().tolist():
        fail(
            f"(codes * scales)[{row}, {column}] is {stored[row, column]:.5g}. It should be "
            f"{exact[row, column]:.5g}, with an error of at most {allowed[row, 0]:.2g}"
        )
    return {}


@for_each(cases)
def test_the_new_momentum_is_stored(momentum_in_8_bits, weight, grad, codes, scales, lr, beta):
    """The weight is right, but codes * scales is not close enough to the new momentum.

    Write both the codes and the scales in place. Each row needs a new scale: its largest magnitude
    divided by 127. Call round(), because converting to int8 only drops the fraction. Treat a scale
    of 0 separately: a constant that you add to every scale is too large for a very small row.
    """
    step(momentum_in_8_bits, weight, grad, codes, scales, lr, beta)


@for_each(cases)
def test_the_tensors_stay_in_place(momentum_in_8_bits, weight, grad, codes, scales, lr, beta):
    """The values are right, but a tensor moved to other memory.

    Assigning to .data gives a tensor another storage. Write with copy_, or assign to a slice.
    """
    with assert_in_place(weight=weight, codes=codes, scales=scales):
        momentum_in_8_bits(weight, grad, codes, scales, lr, beta)


test_the_gradient_is_left_alone = nothing_else_changes(
    cases, "Do not build the new momentum in `grad`.", except_for=["weight", "codes", "scales"]
)


def test_the_peak_is_within_the_budget(momentum_in_8_bits):
    """The values are right, but the step needs too much memory.

    The momentum in float32 takes four times the bytes of the codes. Finish a few rows before you
    convert the next rows. Several temporaries of one chunk are alive together, so keep it small.
    """
    case = arguments(256, 4096)
    with assert_holds_at_most(case["codes"].nbytes + SLACK):
        momentum_in_8_bits(*case.values())


@generator(use=step, changes=["weight"], ignoring=["codes", "scales"], close=True, runs=15)
def inputs(draw):
    case = arguments(*draw.shape(2, 2), draw.choice(0.5, 0.01, 0.0), draw.choice(0.9, 0.0, 1.0))
    for name in ("weight", "grad", "codes", "scales"):
        case[name] = draw.layout(case[name].detach())
    case["weight"] = case["weight"].detach().requires_grad_(draw.boolean())
    return case
