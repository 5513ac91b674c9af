"""Every way in which Python reads the values of a device tensor or a pinned tensor."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stridewise._torch.modes import format_elements, format_tensor, modes_off
from stridewise.cuda.adapter.arrays import Array, PinnedArray
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.memory import Buffer, Memory, host_address
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.transfers import Transfers
from stridewise.cuda.adapter.wrappers import is_wrapper
from stridewise.cuda.machine import Machine
from stridewise.cuda.races import Region
from stridewise.cuda.timeline import PRINT_TIME
from stridewise.memory.footprint import Footprint

_READERS = ["item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__"]
_NUMPY = (
    "A NumPy array uses pinned memory. Its indexing, arithmetic and methods are checked for races. "
    "Access through np.asarray, torch.from_numpy or a buffer is not."
)


class Reading:
    def __init__(self, machine: Machine, memory: Memory, transfers: Transfers, mode: Any) -> None:
        self._machine, self._memory, self._transfers = machine, memory, transfers
        self._mode = weakref.ref(mode)

    def handlers(self) -> dict[Any, Any]:
        host_only = [Tensor.apply_, Tensor.map_, Tensor.map2_, Tensor.__dlpack__]
        return {
            **{getattr(Tensor, name): self._read for name in _READERS},
            **dict.fromkeys([Tensor.numpy, Tensor.__array__], self._numpy),
            **dict.fromkeys([*host_only, Tensor.__dlpack_device__], self._host_only),
            Tensor.__repr__: self._print,
            Tensor.__format__: self._format,
        }

    def fetch(self, tensor: Tensor, why: str) -> Tensor:
        """A plain host tensor with the values that the host would get now."""
        with self._machine.lock, modes_off():
            buffer, readable = self._memory.find(tensor), self._transfers.readable
            if buffer is None:
                return readable(tensor, why)
            if buffer.on_device:
                return readable(self._transfers.move(tensor.detach(), why), why)
            self._memory.catch_up()
            self._machine.touch_from_host(why, buffer.touch(tensor, False))
            return readable(tensor, why) if has_no_values(tensor) else tensor.detach().clone()

    def _is_ordinary(self, thing: object) -> bool:
        """A wrapper reads through the tensors in it, which we see."""
        if is_wrapper(thing):
            return True
        is_hollow = isinstance(thing, Tensor) and has_no_values(thing)
        return self._memory.find(thing) is None and not is_hollow

    def _read(self, func: Any, tensor: Tensor) -> Any:
        if is_wrapper(tensor):
            return func(tensor)
        return func(self.fetch(tensor, f"{func.__name__.strip('_')}()"))

    def _format(self, func: Any, tensor: Tensor, spec: str) -> Any:
        if self._is_ordinary(tensor):
            return func(tensor, spec)
        if tensor.dim() == 0:
            return func(self.fetch(tensor, "print"), spec)
        with self._mode():  # type: ignore[union-attr]
            return object.__format__(tensor, spec)

    def _print(self, func: Any, tensor: Tensor, *, tensor_contents: str | None = None) -> Any:
        if self._is_ordinary(tensor) or torch.nn.parameter.is_lazy(tensor):
            return func(tensor, tensor_contents=tensor_contents)
        contents = "[]"
        if tensor.numel():
            contents = format_elements(self.fetch(tensor, "print"))
            with self._machine.lock:
                self._machine.idle("print", PRINT_TIME)
        with self._mode():  # type: ignore[union-attr]  # so that it adds device='cuda:0'
            return format_tensor(tensor, contents)

    def _numpy(self, func: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        buffer = self._memory.find(tensor)
        if self._is_ordinary(tensor):
            return func(tensor, *args, **kwargs)
        if buffer is not None and buffer.on_device and not kwargs.get("force"):
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        if buffer is None or has_no_values(tensor) or buffer.on_device:
            return func(self.fetch(tensor, "numpy()"), *args, **kwargs)
        self._machine.note(_NUMPY)
        if func is Tensor.__array__:  # NumPy is about to read it, and would drop our subclass
            self.fetch(tensor, "numpy()")
            return func(tensor, *args, **kwargs)  # type: ignore[no-untyped-call]
        base = host_address(tensor.untyped_storage())
        array = func(tensor, *args, **kwargs)
        return PinnedArray.of(array, lambda *access: self._touch(buffer, base, *access))

    def _touch(self, buffer: Buffer, base: int, array: Array, is_write: bool) -> None:
        offset = array.__array_interface__["data"][0] - base
        if (
            self._machine.is_closed
            or not 0 <= offset < buffer.allocation.nbytes
            or not np.size(array)
        ):
            return
        footprint = Footprint("block", offset, array.shape, array.strides, array.itemsize)
        region = Region(footprint, footprint.start, footprint.end, is_dense=False)
        with self._machine.lock, modes_off():
            self._memory.catch_up()
            self._machine.touch_from_host("NumPy", [(buffer.allocation, region, is_write)])

    def _host_only(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        what = "DLPack" if "dlpack" in func.__name__ else func.__name__
        if any(isinstance(it, Tensor) and has_no_values(it) for it in args):
            raise refusal(f"{what} on a tensor that has no values", "Run it with values=True.")
        if not all(map(self._is_ordinary, args)):
            raise refusal(f"{what} on device or pinned memory", "Use an ordinary CPU copy.")
        return func(*args, **kwargs)
