"""A thread that is older than the simulation may have nothing to do with it.

So its operators run as usual, with real values, until it first uses the simulated GPU.
"""

from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import default_device_for, functions_off
from stridewise._torch.process import is_pinning_thread
from stridewise.cuda.adapter.calls import Calls
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.kernels import Kernels
from stridewise.cuda.adapter.memory import Memory
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in


def uses_the_gpu(memory: Memory, func: Any, args: Args, kwargs: Kwargs) -> bool:
    if func is Tensor.pin_memory:
        return not is_pinning_thread()
    devices = [kwargs.get("device"), default_device_for(func)]
    devices += args[1:2] if func is Tensor.to else ()
    if func is Tensor.cuda or kwargs.get("pin_memory") or any(map(_is_a_gpu, devices)):
        return True
    with functions_off():
        tensors = tensors_in([args, *kwargs.values()])
        return any(memory.find(tensor) or has_no_values(tensor) for tensor in tensors)


def _is_a_gpu(device: object) -> bool:
    return type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )


class KernelsOnceJoined(Watcher):
    """Before the thread joins, a profile still hears of its operators."""

    def __init__(self, kernels: Kernels, calls: Calls) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kernels, self._calls, self.listeners = kernels, calls, kernels.listeners

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if self._calls.is_watched:
            return self._kernels.__torch_dispatch__(func, types, args, kwargs)
        return super().__torch_dispatch__(func, types, args, kwargs)

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if is_pinning_thread():
            return func(*args, **kwargs)
        with functions_off():
            self.listeners.before(args)
            result = func(*args, **kwargs)
            self.listeners.after(operator, args, result)
        return result
