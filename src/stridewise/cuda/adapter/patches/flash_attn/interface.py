"""Stands in for `flash_attn` and `flash_attn.flash_attn_interface`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import refuser
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.table.flash_attn import BACKWARD, FORWARD, Options
from stridewise.cuda.guesses import Assumption

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

_STOOD_IN = Assumption(
    "The simulator stood in for the package flash_attn, with the memory of torch's own flash "
    "attention. A real run needs that package."
)
_ALIGNMENT, _WIDEST = 8, 256  # elements of a head


class FlashAttnFunc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Any:
        result, sums, seed = FORWARD(q, k, v, *options)
        ctx.save_for_backward(q, k, v, result, sums, seed, options.starts_q, options.starts_k)
        ctx.options = options[2:]
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return *BACKWARD(upstream, *ctx.saved_tensors, *ctx.options), None


def _check(q: Tensor, k: Tensor, v: Tensor, options: Options) -> None:
    """The errors of the real package, in its words."""
    for is_wrong, message in (
        (not (q.is_cuda and k.is_cuda and v.is_cuda), "q, k and v must be on CUDA"),
        (
            torch.cuda.get_device_capability() < (8, 0),
            "FlashAttention only supports Ampere GPUs or newer.",
        ),
        (
            q.dtype not in (torch.float16, torch.bfloat16),
            "FlashAttention only support fp16 and bf16 data type",
        ),
        (k.dtype != q.dtype, "query and key must have the same dtype"),
        (v.dtype != q.dtype, "query and value must have the same dtype"),
        (q.shape[-1] > _WIDEST, "FlashAttention forward only supports head dimension at most 256"),
        (
            q.shape[-2] % k.shape[-2],
            "Number of heads in key/value must divide number of heads in query",
        ),
        (options.softcap and options.dropout, "Softcapping does not support dropout for now"),
        (
            any(starts is not None and starts.dtype != torch.int32 for starts in options[:2]),
            "cu_seqlens_q and cu_seqlens_k must have dtype int32",
        ),
        (
            q.dim() != (4 if options.starts_q is None else 3)
            or k.shape != v.shape
            or (k.shape[:-3], k.shape[-1]) != (q.shape[:-3], q.shape[-1]),
            f"q, k and v have shapes that do not fit: {[list(part.shape) for part in (q, k, v)]}",
        ),
    ):
        if is_wrong:
            raise RuntimeError(message)


def _attend(q: Tensor, k: Tensor, v: Tensor, options: Options, **unsupported: object) -> Tensor:
    for name, is_used in unsupported.items():
        if is_used:
            raise refusal(f"flash_attn with {name}")
    _check(q, k, v, options)
    if gpu := active.in_progress():
        gpu.note(_STOOD_IN)
    width = q.shape[-1]
    parts = [part if part.stride(-1) == 1 else part.contiguous() for part in (q, k, v)]
    if missing := -width % _ALIGNMENT:
        parts = [pad(part, (0, missing)) for part in parts]
    result: Tensor = FlashAttnFunc.apply(*parts, options)  # type: ignore[no-untyped-call]
    return result[..., :width] if missing else result


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    lengths = None, None, q.shape[1], k.shape[1]
    options = Options(
        *lengths, dropout_p, causal, scale, *window_size, softcap, alibi_slopes, deterministic
    )
    return _attend(q, k, v, options, return_attn_probs=return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor:
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    lengths = cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k)
    options = Options(
        *lengths, dropout_p, causal, scale, *window_size, softcap, alibi_slopes, deterministic
    )
    return _attend(
        q, k, v, options, return_attn_probs=return_attn_probs, block_table=block_table is not None
    )


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    q, k, v = qkv.unbind(-3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(-3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Tensor:
    q, k, v = qkv.unbind(-3)
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(-3)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


flash_attn_with_kvcache = refuser("flash_attn_with_kvcache")
