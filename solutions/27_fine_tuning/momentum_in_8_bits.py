"""Take one step of SGD whose momentum is stored in 8 bits.

The old momentum is codes * scales. The new momentum is beta * old momentum + grad. Subtract
lr * new momentum from `weight`. Then quantize the new momentum into `codes` and `scales`, with one
scale for each row. Change these three tensors in place. You need not return anything.

>>> weight, grad = torch.zeros(1, 2), torch.tensor([[254.0, -20.0]])
>>> codes, scales = torch.zeros(1, 2, dtype=torch.int8), torch.ones(1, 1)
>>> _ = momentum_in_8_bits(weight, grad, codes, scales, lr=0.5, beta=0.9)
>>> weight.tolist(), (codes * scales).round().tolist()
([[-127.0, 10.0]], [[254.0, -20.0]])

Also checked:
- The weight is updated with the new momentum before rounding. `weight` may require grad.
- Each stored value is wrong by at most 1/254 of the largest magnitude in its row.
- A row of the momentum may be all zeros, or very small, such as 1e-20.
- Your new tensors take at most codes.nbytes at one time.

You can assume: `weight`, `grad` and `codes` are matrices of one shape, and `scales` is (rows, 1).
`codes` is int8, and the others are float32. When memory is measured, the shape is (256, 4096).
"""

import torch

from stridewise.course import also_right, mistake


def momentum_in_8_bits(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """Each row has its own scale, so we can finish a few rows before we start the next. Only those
    rows of the momentum ever exist in float32.
    """
    with torch.no_grad():
        for start in range(0, len(weight), 8):
            rows = slice(start, start + 8)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = (momentum / scale).round()
            scales[rows] = scale


@also_right
def one_row_at_a_time(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """A loop over a tensor gives views of its rows, so the writes reach the arguments."""
    for w, g, code, scale in zip(weight.detach(), grad, codes, scales, strict=True):
        momentum = g.add(code, alpha=beta * scale.item())
        w.sub_(momentum, alpha=lr)
        step = momentum.abs().max().item() / 127
        scale.fill_(step)
        code.copy_(momentum.div_(step or 1).round_())


@also_right
def one_buffer_for_all_chunks(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """One float32 buffer holds the momentum of each chunk in turn, and all the arithmetic is in
    place.
    """
    buffer = torch.empty(16, weight.shape[1])
    chunks = [tensor.detach().split(16) for tensor in (weight, grad, codes, scales)]
    for w, g, code, scale in zip(*chunks, strict=True):
        momentum = buffer[: len(w)].copy_(code).mul_(scale * beta).add_(g)
        w.sub_(momentum, alpha=lr)
        least, most = momentum.aminmax(dim=1, keepdim=True)
        scale.copy_(torch.maximum(-least, most) / 127)
        code.copy_(momentum.div_(scale).nan_to_num_(0).round_())


@mistake(caught_by="test_the_weight_is_updated")
def updates_with_the_rounded_momentum(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """A small element of the momentum is rounded to 0, so its weight does not move."""
    with torch.no_grad():
        for start in range(0, len(weight), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = (momentum / scale).round()
            scales[rows] = scale
            weight[rows] -= lr * scale * codes[rows]


@mistake(caught_by="test_the_weight_is_updated")
def drops_the_last_rows(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """The number of rows need not be a multiple of the size of a chunk."""
    with torch.no_grad():
        for start in range(0, max(1, len(weight) - 15), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = (momentum / scale).round()
            scales[rows] = scale


@mistake(caught_by="test_the_new_momentum_is_stored")
def does_not_round(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """Converting to int8 rounds toward zero. That doubles the largest error, and shrinks the
    momentum in every step.
    """
    with torch.no_grad():
        for start in range(0, len(weight), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = momentum / scale
            scales[rows] = scale


@mistake(caught_by="test_the_new_momentum_is_stored")
def forgets_the_new_scales(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """The new codes are then read with the old scales."""
    with torch.no_grad():
        for start in range(0, len(weight), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = (momentum / scale).round()


@mistake(caught_by="test_the_new_momentum_is_stored")
def one_scale_for_each_chunk(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """A row of small numbers gets the scale of a row of large numbers."""
    with torch.no_grad():
        for start in range(0, len(weight), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=(0, 1), keepdim=True) / 127
            scale[scale == 0] = 1
            codes[rows] = (momentum / scale).round()
            scales[rows] = scale


@mistake(caught_by="test_the_new_momentum_is_stored")
def adds_a_constant_to_the_scale(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """The constant prevents a division by zero, but it rounds a very small row to zeros."""
    with torch.no_grad():
        for start in range(0, len(weight), 16):
            rows = slice(start, start + 16)
            momentum = beta * scales[rows] * codes[rows] + grad[rows]
            weight[rows] -= lr * momentum
            scale = momentum.abs().amax(dim=1, keepdim=True) / 127 + 1e-8
            codes[rows] = (momentum / scale).round()
            scales[rows] = scale


@mistake(caught_by="test_the_peak_is_within_the_budget")
def converts_the_whole_state(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    """The state is small between steps. During the step, it is as large as float32 state."""
    with torch.no_grad():
        momentum = codes.float().mul_(beta * scales).add_(grad)
        weight.sub_(momentum, alpha=lr)
        scales.copy_(momentum.abs().amax(dim=1, keepdim=True) / 127)
        codes.copy_(momentum.div_(scales).nan_to_num_(0).round_())
