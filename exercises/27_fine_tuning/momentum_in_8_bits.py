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


def momentum_in_8_bits(
    weight: torch.Tensor,
    grad: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    lr: float,
    beta: float,
) -> None:
    raise NotImplementedError
