"""Train through an 8-bit layer whose weight is too large to convert at once.

The frozen weight is codes * scales. `codes` is an int8 matrix (outputs, inputs), and `scales` is
(outputs, 1). Return x @ weight.T + bias. A large weight must never exist whole in float32, in
forward or in backward.

>>> codes, scales = torch.tensor([[2, -4]], dtype=torch.int8), torch.tensor([[0.5]])
>>> x = torch.ones(1, 2, requires_grad=True)
>>> y = int8_linear(x, codes, scales, torch.tensor([10.0]))
>>> y.sum().backward()
>>> y.tolist(), x.grad.tolist()
([[9.0]], [[1.0, -2.0]])

Also checked:
- x has the shape (..., inputs), with one or more dimensions.
- Gradients reach x and `bias`, if they require grad.
- During forward and backward, your new tensors take at most codes.nbytes at one time.
- The result keeps neither x nor a copy of x alive. Backward does not need the values of x.

You can assume: x, `scales` and `bias` are float32, and `bias` is (outputs,). When the limit of
codes.nbytes is checked, `codes` is (1024, 1024), and x has 4 rows.
"""

import torch


def int8_linear(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    raise NotImplementedError
