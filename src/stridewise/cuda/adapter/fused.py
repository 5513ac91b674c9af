"""Functions for which a GPU has fused kernels, which save less for backward than the CPU's do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import cuda_autocast_off, operator_named
from stridewise.cuda.cards import A100
from stridewise.cuda.guesses import Guess

_HALF = (torch.float16, torch.bfloat16)
_LARGEST_FLASH_HEAD = 256


def attention(
    capability: tuple[int, int],
    on_guess: Callable[[Guess], None],
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """It chooses a kernel as the card does. Only the last of the three keeps the score matrix."""
    allowed, operands = torch.backends.cuda, (query, key, value)
    width, is_grouped = query.shape[-1], query.dim() > 2 and query.shape[-3] != key.shape[-3]
    can_fuse = all(
        it.dim() == 4 and it.stride(-1) == 1 and it.numel() and len(it) == len(query)
        for it in operands
    )
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill_(attn_mask, 0.0)
    with cuda_autocast_off():
        if (
            can_fuse
            and (allowed.flash_sdp_enabled() or allowed.cudnn_sdp_enabled())
            and capability >= A100.capability
            and query.dtype in _HALF
            and attn_mask is None
            and width == value.shape[-1] <= _LARGEST_FLASH_HEAD
            and (enable_gqa or not is_grouped)
            and (not is_causal or query.shape[-2] == key.shape[-2])
        ):
            flash = operator_named("_scaled_dot_product_flash_attention")
            return flash(*operands, dropout_p, is_causal, scale=scale)[0]
        if (
            can_fuse
            and allowed.mem_efficient_sdp_enabled()
            and query.dtype in (*_HALF[: 1 + (capability >= A100.capability)], torch.float32)
            and not is_grouped
            and all(it.shape[-1] * it.itemsize % 16 == 0 for it in operands)
        ):
            bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], key.shape[2])
            has_backward = torch.is_grad_enabled() and any(it.requires_grad for it in operands)
            efficient = operator_named("_scaled_dot_product_efficient_attention")
            return efficient(*operands, bias, has_backward, dropout_p, is_causal, scale=scale)[0]
        is_newer = capability >= (9, 0) or torch.__version__ >= "2.14"
        if can_fuse and is_grouped and is_newer:  # those have fused kernels that we do not model
            on_guess(Guess.OTHER_KERNEL)
        plain = operator_named("_scaled_dot_product_attention_math")
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return plain(*operands, attn_mask, dropout_p, is_causal, **options)[0]


def rms_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Any:
    if weight is not None and weight.dtype != input.dtype:  # a GPU does not fuse this either
        return torch.rms_norm(input, normalized_shape, weight, eps)
    if tuple(normalized_shape) != input.shape[input.dim() - len(normalized_shape) :]:
        return torch.rms_norm(input, normalized_shape, weight, eps)  # for its error
    return _RmsNorm.apply(input, len(normalized_shape), weight)  # type: ignore[no-untyped-call]


class _RmsNorm(torch.autograd.Function):
    """It saves its input and one number for each row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dims: int, weight: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, x.new_empty(x.shape[:-dims], dtype=torch.float32))
        return x.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        x, weight, _ = ctx.saved_tensors
        for_x, _, for_weight = ctx.needs_input_grad
        return x * gradient if for_x else None, None, weight.clone() if for_weight else None
