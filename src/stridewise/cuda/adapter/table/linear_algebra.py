"""Linear algebra and Fourier transforms. cuSOLVER and cuFFT choose their own workspaces."""

import torch

from stridewise.cuda.adapter.table.launch import Launch, scratch
from stridewise.cuda.adapter.table.rows import give, temporaries

_POINTER = 8  # bytes; a batched routine takes a list of its matrices


def _factors(launch: Launch) -> object:
    matrices = launch.tensors[0]
    count = matrices.shape[:-2].numel()
    pivots = matrices.new_empty(matrices.shape[:-1], dtype=torch.int32)
    return torch.empty_like(matrices), pivots, scratch(2 * _POINTER * count)


def _solving(launch: Launch) -> object:
    count = launch.A.shape[:-2].numel()
    as_columns = torch.empty_like(launch.B) if launch.B.dim() < launch.A.dim() else None
    return as_columns, scratch(2 * _POINTER * count)


temporaries("linalg_inv_ex", _factors)
temporaries("_linalg_solve_ex", _solving)
temporaries(
    "linalg_lu_solve", lambda launch: (launch.LU.mT.contiguous(), torch.empty_like(launch.B))
)
temporaries("cholesky_inverse", lambda launch: torch.empty_like(launch.self))
temporaries("linalg_matrix_exp", lambda launch: scratch(4 * launch.self.nbytes))
# The null GPU cannot run these. The bound allows for a few copies of the operands and results.
give(
    "_fft_c2c _fft_r2c _fft_c2r _linalg_svd _linalg_eigh linalg_eig _linalg_eigvals linalg_qr "
    "linalg_cholesky_ex cholesky_solve linalg_lu linalg_lu_factor_ex linalg_ldl_factor_ex "
    "linalg_ldl_solve linalg_lstsq linalg_pinv linalg_householder_product geqrf ormqr _linalg_det "
    "_linalg_slogdet linalg_inv_ex _linalg_solve_ex linalg_matrix_exp",
    may_take=lambda given, made: 4 * sum(tensor.nbytes for tensor in (*given, *made)),
)
