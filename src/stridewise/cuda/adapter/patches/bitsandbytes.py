"""The parts of bitsandbytes that call its C library directly. Its operators are in the table."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches import builds
from stridewise.cuda.adapter.patches.imports import Patcher
from stridewise.cuda.adapter.patches.making import Patch, around, instead
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Assumption

_PAGED = Assumption(
    "The state of a paged optimizer is not counted. CUDA keeps that state outside torch's "
    "allocator, and moves it to the CPU's memory when the card is full. Steps are then slower."
)
_NO_OUTLIERS = Assumption(
    "The 8-bit layers of bitsandbytes were assumed to find no outliers. On a GPU, a layer also "
    "keeps a 16-bit copy of each column of its input that has an outlier."
)


def _get_paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> torch.Tensor:
    """On a GPU too, torch takes this memory for a CPU tensor."""
    active.require().note(_PAGED)
    state = torch.empty(shape, dtype=dtype, device="cpu")
    vars(state).update(is_paged=True, page_deviceid=0)
    return state


def _fill(tensor: torch.Tensor, value: float, *_: Any, **__: Any) -> None:
    tensor.fill_(value)
    torch.cuda.synchronize()


def _quantize_rows(original: Any, A: torch.Tensor, threshold: float = 0.0) -> Any:
    if threshold and not active.require().memory.has_values:
        active.require().note(_NO_OUTLIERS)
    return original(A, threshold)


def _address_for_c(original: Any, tensor: torch.Tensor | None) -> Any:
    if active.require().memory.on_device(tensor):
        raise refusal(
            "a direct call of the C library of bitsandbytes",
            "From version 0.46, its layers and its optimizers make no such call.",
        )
    return original(tensor)


def _in_functional(package: ModuleType) -> Iterator[Patch]:
    module = "bitsandbytes.functional"
    yield instead(f"{module}.get_paged", _get_paged)
    yield instead(f"{module}.fill", _fill)
    yield instead(f"{module}.prefetch_tensor", lambda *_, **__: None)
    yield around(f"{module}.get_ptr")(_address_for_c)
    yield package.functional, "name2qmap", {}  # a cache of GPU tensors, which must not outlive us
    if hasattr(package.functional, "int8_vectorwise_quant"):
        yield around(f"{module}.int8_vectorwise_quant")(_quantize_rows)


def _in_cuda_specs(module: ModuleType) -> Iterator[Patch]:
    """The C library for CUDA cannot be loaded beside a CPU build of torch."""
    if not builds.HAS_CUDA:
        yield module, "get_cuda_specs", lambda: None


PATCHERS: dict[str, Patcher] = {
    "bitsandbytes": _in_functional,
    "bitsandbytes.cuda_specs": _in_cuda_specs,
}
