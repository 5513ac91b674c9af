"""Matrix products."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.rows import copies_first, give, made_of_steps, temporaries


def _for_cublas(matrix: Tensor) -> Tensor:
    """cuBLAS takes rows or columns that lie side by side, and that do not overlap."""
    if matrix.dim() < 2 or matrix.is_contiguous() or matrix.mT.is_contiguous():
        return matrix
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    is_ready = (across == 1 and down >= columns) or (down == 1 and across >= rows)
    return matrix if is_ready else matrix.contiguous()


def _widened(product: Any, /, *args: Any, **kwargs: Any) -> Any:
    *operands, dtype = args
    return product(*(operand.to(dtype) for operand in operands), **kwargs)


_PRODUCTS = "mm addmm addmm_ _addmm_activation bmm baddbmm baddbmm_ addbmm mv addmv addmv_"
give(f"{_PRODUCTS} dot vdot _trilinear _euclidean_dist _cdist_forward", uses_cublas=True)
temporaries(_PRODUCTS, lambda launch: [_for_cublas(matrix) for matrix in launch.tensors[-2:]])
# Backward first makes the difference of every pair of points.
temporaries(
    "_cdist_backward",
    lambda launch: launch.x1.new_empty(launch.cdist.numel(), launch.x1.shape[-1]),
)
temporaries(
    "_pdist_backward",
    lambda launch: (
        len(points := launch.self) > 1 and points.new_empty(len(points) - 1, *points.shape).sum(0)
    ),
)
copies_first("_cdist_forward")
made_of_steps("_trilinear _euclidean_dist")
for _name in ("mm", "bmm", "addmm", "baddbmm"):
    give(f"{_name}.dtype {_name}.dtype_out", on_cpu=partial(_widened, getattr(torch, _name)))
