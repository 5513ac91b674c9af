"""The grouped matrix product, with which a mixture of experts runs all its experts at once."""

from typing import Any

import torch

from stridewise.cuda.adapter.table.launch import Launch, rounded_up
from stridewise.cuda.adapter.table.rows import give

_ALIGNMENT = 16  # bytes, of each row of the result


def _grouped_product(launch: Launch) -> Any:
    """Torch's meta kernel takes only bfloat16, and a GPU also takes float16 and float32."""
    left, right, offsets = launch.self, launch.mat2, launch.offs
    if left.dtype != right.dtype or not left.is_floating_point():
        raise RuntimeError(f"grouped_mm cannot multiply {left.dtype} by {right.dtype}")
    if (offsets is None) != (left.dim() == right.dim() == 3):
        raise RuntimeError("grouped_mm needs offsets if, and only if, an operand is 2D")
    if 3 in (left.dim(), right.dim()) and left.shape[-1] != right.shape[-2]:
        raise RuntimeError(f"grouped_mm cannot multiply {left.shape} by {right.shape}")
    groups = [len(left if offsets is None else offsets)] if left.dim() == right.dim() else []
    columns = right.shape[-1]
    padded = rounded_up(columns, _ALIGNMENT // left.itemsize)
    rows = torch.Size([*groups, left.shape[-2]])
    strides = [left.shape[-2] * padded] * len(groups) + [padded, 1]
    return left.new_empty_strided((*rows, columns), strides)


give("_grouped_mm.default", kernel=_grouped_product, uses_cublas=True, has_own_layout=True)
