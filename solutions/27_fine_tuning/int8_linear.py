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

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from stridewise.course import also_right, mistake


def int8_linear(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """The Function saves only the codes, and converts 64 rows at a time, in forward and again in
    backward. Each output has one scale, so we can apply the scales and the bias afterwards, and
    autograd handles that part. In your own program, define the class once, outside the function.
    """

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(codes)
            return torch.cat([x @ rows.float().T for rows in codes.split(64)], dim=-1)

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
            (codes,) = ctx.saved_tensors
            chunks = zip(grad.split(64, dim=-1), codes.split(64), strict=True)
            return sum(part @ rows.float() for part, rows in chunks), None

    return Product.apply(x, codes) * scales.flatten() + bias


@also_right
def chunks_of_columns(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """One Function does everything, with chunks of columns. Forward adds the chunks up, and
    backward joins them.
    """

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: torch.Tensor) -> torch.Tensor:
            x, codes, scales, bias = arguments
            ctx.save_for_backward(codes, scales)
            result = bias.expand(*x.shape[:-1], -1).clone()
            for part, columns in zip(x.split(32, -1), codes.split(32, 1), strict=True):
                result += part @ (columns * scales).T
            return result

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            codes, scales = ctx.saved_tensors
            grad_x = torch.cat([grad @ (columns * scales) for columns in codes.split(32, 1)], -1)
            return grad_x, None, None, grad.reshape(-1, len(codes)).sum(0)

    return Linear.apply(x, codes, scales, bias)


@also_right
def hooks_in_place_of_a_function(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """The product saves only its converted chunk. A hook drops that chunk, and a second hook makes
    it again in backward.
    """

    def product(flat: torch.Tensor, rows: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        def convert(_: None) -> torch.Tensor:
            return (rows * scale).T

        with torch.autograd.graph.saved_tensors_hooks(lambda _: None, convert):
            return flat.mm(convert(None))

    flat = x.reshape(-1, x.shape[-1])
    chunks = zip(codes.split(32), scales.split(32), strict=True)
    joined = torch.cat([product(flat, *chunk) for chunk in chunks], dim=1)
    return joined.view(*x.shape[:-1], -1) + bias


@mistake(caught_by="test_the_gradients_are_right")
def product_under_no_grad(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Nothing is saved, but no gradient reaches x or any layer before it."""
    with torch.no_grad():
        product = torch.cat([x @ rows.float().T for rows in codes.split(64)], dim=-1)
    return product * scales.flatten() + bias


@mistake(caught_by="test_the_gradients_are_right")
def no_gradient_for_the_bias(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """The weight is frozen, but the bias may be trained."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(codes)
            return torch.cat([x @ rows.float().T for rows in codes.split(64)], dim=-1)

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
            (codes,) = ctx.saved_tensors
            chunks = zip(grad.split(64, dim=-1), codes.split(64), strict=True)
            return sum(part @ rows.float() for part, rows in chunks), None

    return Product.apply(x, codes) * scales.flatten() + bias.detach()


@mistake(caught_by="test_forward_is_within_the_budget")
def converts_the_whole_weight(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """The float32 weight takes four times the bytes of the codes."""
    return x @ (codes * scales).T + bias


@mistake(caught_by="test_forward_is_within_the_budget")
def chunks_alone(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Autograd saves each converted chunk. Together, the chunks are the whole float32 weight."""
    parts = [x @ rows.float().T for rows in codes.split(64)]
    return torch.cat(parts, dim=-1) * scales.flatten() + bias


@mistake(caught_by="test_backward_is_within_the_budget")
def whole_weight_in_backward(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Forward is within the budget, but backward converts all the codes at once."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(codes)
            return torch.cat([x @ rows.float().T for rows in codes.split(64)], dim=-1)

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
            (codes,) = ctx.saved_tensors
            return grad @ codes.float(), None

    return Product.apply(x, codes) * scales.flatten() + bias


@mistake(caught_by="test_x_is_not_kept")
def checkpoints_each_chunk(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """No converted chunk is saved. But checkpoint keeps its inputs, and x is one of them."""

    def product(x: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return x @ rows.float().T

    parts = [checkpoint(product, x, rows, use_reentrant=False) for rows in codes.split(64)]
    return torch.cat(parts, dim=-1) * scales.flatten() + bias


@mistake(caught_by="test_x_is_not_kept")
def saves_x_too(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Only the gradient of the weight would need x, and the weight is frozen."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(x, codes)
            return torch.cat([x @ rows.float().T for rows in codes.split(64)], dim=-1)

        @staticmethod
        def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
            _, codes = ctx.saved_tensors
            chunks = zip(grad.split(64, dim=-1), codes.split(64), strict=True)
            return sum(part @ rows.float() for part, rows in chunks), None

    return Product.apply(x, codes) * scales.flatten() + bias
