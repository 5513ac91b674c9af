"""What torch says about its own build. A program sees a build for CUDA, whichever is installed."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from stridewise._torch import replaced
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.attention import can_use
from stridewise.cuda.adapter.patches.imports import Patcher
from stridewise.cuda.adapter.patches.making import Patch, around, instead, refuser, setting
from stridewise.cuda.adapter.refusals import NotSimulatedError, refusal

HAS_CUDA = torch.backends.cuda.is_built()
_CUDA, _CUDNN = (13, 0), 92400  # for a CPU build: the versions in torch's build on the null GPU
_KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


class _AbsentError(NotSimulatedError, AttributeError):
    """`hasattr` still answers no."""


def _absent(name: str) -> Any:
    if name.startswith(replaced.ONLY_FOR_CUDA):
        raise _AbsentError(*refusal(f"torch._C.{name}").args)
    raise AttributeError(f"module 'torch._C' has no attribute {name!r}")


def _can_use(kernel: SDPBackend, params: Any, debug: bool = False) -> bool:
    return params.query.is_cuda and can_use(kernel, active.require().memory.chip, params)


def _preferred(original: Any, backend: Any = None) -> Any:
    """A CPU build cannot choose between NVIDIA's libraries, and the choice changes no tensor."""
    return original()


def _build_extension(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Its C++ would see CPU tensors."""
    if kwargs.get("with_cuda") or kwargs.get("cuda_sources") or ".cu'" in repr((args, kwargs)):
        raise refusal("an extension with CUDA kernels of its own")
    return original(*args, **kwargs)


def _in_extensions(module: Any) -> Iterator[Patch]:
    for name in ("load", "load_inline"):
        yield around(f"{module.__name__}.{name}")(_build_extension)


PATCHERS: dict[str, Patcher] = {"torch.utils.cpp_extension": _in_extensions}


def _as_if_built_for_cuda() -> Iterator[Patch]:
    import_module("torch.utils.flop_counter")  # later, it would warn that Triton is missing
    yield setting("torch.version.cuda", "{}.{}".format(*_CUDA))
    yield setting(replaced.ANY_OTHER_NAME, _absent)
    yield setting(replaced.COMPILED_VERSION, lambda: 1000 * _CUDA[0] + 10 * _CUDA[1])
    yield instead("torch.backends.cuda.is_built", lambda: True)
    yield instead("torch.backends.cuda.is_flash_attention_available", lambda: True)
    yield instead("torch.backends.cudnn.version", lambda: _CUDNN)
    yield instead("torch.backends.cudnn.is_available", lambda: True)
    yield around("torch.backends.cuda.preferred_blas_library")(_preferred)
    yield around("torch.backends.cuda.preferred_linalg_library")(_preferred)
    plans = "torch.backends.cuda.cuFFTPlanCacheManager.__getitem__"
    yield instead(plans, refuser("torch.backends.cuda.cufft_plan_cache"))


def patches() -> Iterator[Patch]:
    if not HAS_CUDA:
        yield from _as_if_built_for_cuda()
    for name, kernel in _KERNELS.items():
        yield instead(f"torch.backends.cuda.can_use_{name}_attention", partial(_can_use, kernel))
