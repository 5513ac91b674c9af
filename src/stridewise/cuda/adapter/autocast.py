"""Autocast with CUDA's lists of operators. Torch's own kernels for it skip tensors on the CPU."""

import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from stridewise._torch.modes import cuda_autocast_off, operator_named, replacing_cuda_autocast
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.refusals import refusal
from stridewise.profiling.watching import map_tensors, tensors_in

# On a GPU these run in cuDNN, which has a rule of its own.
_RECURRENT = [
    f"{it}.{form}" for it in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")
]
_NORMS = ["norm.Scalar", "norm.ScalarOpt_dim"]


@cache
def _lists() -> dict[str, list[str]]:
    """From the header that torch was built with, so that they are this version's."""
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    text = header.read_text("utf-8") if header.exists() else ""
    lists = {}
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        macro = re.search(rf"#define AT_FORALL_{policy}\(_\)((?:.*\\\n)*.*)", text)
        if macro is None:
            raise refusal(f"autocast without its list in {header}", "Install torch from a wheel.")
        lists[policy] = [it.replace(", ", ".") for it in re.findall(r"_\((.*?)\)", macro[1])]
    return lists


class Autocast:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._undo: Callable[[], None] | None = None
        self._weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._policies: dict[str, Callable[..., Any]] = {}  # by the name of the function
        self.was_used_on_cpu = False

    def notice(self, device_type: str) -> None:
        """Autocast has been switched on. Most programs never do that, so we wait until now."""
        self.was_used_on_cpu |= device_type == "cpu"
        if device_type != "cuda" or self._undo:
            return
        lists = _lists()
        policies = {
            self._in_lower_precision: [*lists["LOWER_PRECISION_FP"], *_RECURRENT],
            self._in_float32: [*lists["FP32"], *_NORMS],
            self._with_float32_result: lists["FP32_SET_OPT_DTYPE"],
            self._in_widest: lists["PROMOTE"],
        }
        self._policies = {
            name.partition(".")[0]: policy for policy, names in policies.items() for name in names
        }
        kernels: dict[str, Callable[..., Any]] = {
            name: partial(_run, policy, operator_named(name))
            for policy, names in policies.items()
            for name in names
        }
        kernels["binary_cross_entropy"] = partial(
            _run, self._if_on_cpu, operator_named("binary_cross_entropy")
        )
        with warnings.catch_warnings(action="ignore"):  # that torch's kernels are being replaced
            self._undo = replacing_cuda_autocast(kernels)

    def clear_cache(self) -> None:
        self._weights.clear()

    def close(self) -> None:
        self.clear_cache()
        if self._undo:
            self._undo()

    def _is_eligible(self, tensor: torch.Tensor) -> bool:
        is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
        return is_narrow and self._memory.on_device(tensor)

    def _cast(self, dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == dtype or not self._is_eligible(tensor):
            return tensor
        is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf
        if (
            not is_weight
            or not torch.is_autocast_cache_enabled()
            or torch.is_inference_mode_enabled()
        ):
            return tensor.to(dtype)
        known = self._weights.get(id(tensor))
        if known is None or known[1].dtype != dtype:
            with torch.enable_grad():  # a later use of the copy may need a gradient
                known = self._weights[id(tensor)] = (tensor, tensor.to(dtype))
        return known[1]

    def _in(self, dtype: torch.dtype, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        cast = partial(map_tensors, partial(self._cast, dtype))
        return operator(*cast(args), **{name: cast(it) for name, it in kwargs.items()})

    def as_for(self, original: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function that stands in for one of torch's, with that function's casts."""
        if torch.is_autocast_enabled("cuda") and (policy := self._policies.get(original.__name__)):
            return _run(policy, stand_in, *args, **kwargs)
        return stand_in(*args, **kwargs)

    def _in_lower_precision(self, *call: Any) -> Any:
        return self._in(torch.get_autocast_dtype("cuda"), *call)

    def _in_float32(self, *call: Any) -> Any:
        return self._in(torch.float32, *call)

    def _in_widest(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        dtypes = {it.dtype for it in tensors_in(args) if self._is_eligible(it)}
        if dtypes <= {torch.get_autocast_dtype("cuda")}:
            return operator(*args, **kwargs)
        return self._in(torch.float32, operator, args, kwargs)

    def _with_float32_result(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        has_dtype = kwargs.get("dtype") or any(isinstance(it, torch.dtype) for it in args)
        if self._is_eligible(args[0]) and not has_dtype:
            kwargs = {**kwargs, "dtype": torch.float32}
        return operator(*args, **kwargs)

    def _if_on_cpu(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._memory.on_device(args[0]):
            raise RuntimeError(
                "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
                "autocast. Use binary_cross_entropy_with_logits or BCEWithLogitsLoss instead."
            )
        return operator(*args, **kwargs)


def _run(policy: Callable[..., Any], operator: Any, *args: Any, **kwargs: Any) -> Any:
    with cuda_autocast_off():
        return policy(operator, args, kwargs)
