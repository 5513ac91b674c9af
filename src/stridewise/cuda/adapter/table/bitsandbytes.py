"""The operators of bitsandbytes.

Its CUDA kernels are Python functions that allocate with torch, and then call a C library. They run
here on meta tensors, with a C library that does nothing. So the memory is that of the installed
version. Values come from the package's own kernels for the CPU.
"""

from importlib import import_module
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from stridewise._torch.replaced import run_cuda_kernel
from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import Arguments, give

_CUDA_KERNELS = "bitsandbytes.backends.cuda.ops"
_CALLS_TO_CUDA = ("_get_raw_stream", "_get_tensor_stream", "_cuda_device_of", "CUBLAS_Context")


class _NullLibrary:
    def __getattr__(self, name: str) -> Any:
        def succeed(*_: Any) -> int:
            return 0

        return succeed


def _own_kernel(launch: Launch) -> Any:
    kernels = import_module(_CUDA_KERNELS)
    stand_ins = dict.fromkeys(vars(kernels).keys() & _CALLS_TO_CUDA, MagicMock())
    # These remember what they chose for a card, and the next simulation may have another card.
    uncached = {
        name: function.__wrapped__
        for name, function in vars(kernels).items()
        if hasattr(type(function), "cache_clear")
    }
    with patch.multiple(kernels, lib=_NullLibrary(), **stand_ins, **uncached):
        return run_cuda_kernel(launch.operator, launch.args, launch.kwargs)


def _quantize_rows(launch: Launch) -> Any:
    """The package's kernel reads values to find outliers. This one finds none."""
    matrix = launch.A.contiguous()
    scales = matrix.new_empty(matrix.shape[:-1].numel(), dtype=torch.float32)
    rows = torch.empty_like(matrix, dtype=torch.int8)
    if not launch.threshold:
        return rows, scales, None
    _outliers = matrix.abs() >= launch.threshold
    return rows, scales, matrix.new_empty(0, dtype=torch.int64)


def _looks_for_outliers(given: Arguments, _: object) -> bool:
    return bool(given["threshold"])


def _named(names: str) -> str:
    return " ".join(f"bitsandbytes::{name}" for name in names.split())


give(
    _named(
        "quantize_4bit dequantize_4bit gemm_4bit gemv_4bit quantize_blockwise dequantize_blockwise "
        "int8_linear_matmul int8_mm_dequant int8_scaled_mm int8_mixed_scaled_mm int8_double_quant "
        "int8_vectorwise_dequant"
    ),
    kernel=_own_kernel,
)
give(_named("gemm_4bit"), uses_cublas=True)
give(_named("int8_vectorwise_quant"), kernel=_quantize_rows)
give(_named("int8_vectorwise_quant int8_double_quant"), waits=_looks_for_outliers)
give(
    _named("optimizer_update_32bit optimizer_update_8bit_blockwise"),
    kernel=Launch.results,
    is_managed=lambda tensor: getattr(tensor, "is_paged", False),
)
