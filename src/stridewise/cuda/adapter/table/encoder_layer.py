"""The kernels that `TransformerEncoderLayer` and `MultiheadAttention` use in inference."""

from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of

_LONGEST_FUSED_SOFTMAX = 1024
_PADDING = 1  # a type of mask


def _self_attention(x: Tensor, heads: int, launch: Launch) -> tuple[Tensor, Tensor | None]:
    (batch, length, width), mask = x.shape, launch.mask
    wants_weights, weights = launch.given.get("need_weights"), None
    projected = x.new_empty(batch, length, 3 * width)
    if mask is None and not wants_weights and width // heads % 4 == 0:
        _mixed = torch.empty_like(x)
        return x.new_empty(x.shape), None
    projected = torch.empty_like(projected)  # now one head after another
    scores = x.new_empty(batch, heads, length, length)
    if mask is not None:
        _as_bools = None if launch.mask_type == _PADDING else mask.bool()
        _copies = [scores.clone() for _ in range(1 if length <= _LONGEST_FUSED_SOFTMAX else 3)]
        del _as_bools, _copies
    if wants_weights:
        weights = scores
    del scores
    mixed = torch.empty_like(x)
    output = x.new_empty(x.shape)
    del mixed
    return output, weights.mean(
        1
    ) if weights is not None and launch.average_attn_weights else weights


@kernel_of("_native_multi_head_attention.default")
def _attention(launch: Launch) -> Any:
    return _self_attention(launch.query, launch.num_head, launch)


@kernel_of("_transformer_encoder_layer_fwd.default")
def _layer(launch: Launch) -> Any:
    x = launch.src.clone() if launch.norm_first else launch.src
    x = _self_attention(x, launch.num_heads, launch)[0]
    _residual = x if launch.norm_first else None
    x = x.clone()
    hidden = x.new_empty(*x.shape[:2], len(launch.ffn_weight_1))
    output = x.clone()
    del hidden
    return output if launch.norm_first else output.clone()


give("_native_multi_head_attention _transformer_encoder_layer_fwd", uses_cublas=True)
