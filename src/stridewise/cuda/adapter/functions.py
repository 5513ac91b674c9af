"""The Python face of a device tensor: `.device`, `.to` and `device=`."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stridewise._torch.engine import next_node_number
from stridewise._torch.modes import cpu_autocast_off, default_device_for, modes_off, parse_to
from stridewise._torch.process import is_pinning_thread
from stridewise._torch.redispatch import can_redispatch, redispatch
from stridewise.cuda.adapter import own_gpu
from stridewise.cuda.adapter.autocast import Autocast
from stridewise.cuda.adapter.backward import CurrentStream
from stridewise.cuda.adapter.calls import Call, Calls
from stridewise.cuda.adapter.devices import (
    CUDA,
    MAKE_INSIDE,
    is_cuda,
    real_memory_among,
    tensor_types,
)
from stridewise.cuda.adapter.filling import is_filling
from stridewise.cuda.adapter.hidden_waits import HiddenWaits
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.older_threads import uses_the_gpu
from stridewise.cuda.adapter.reading import Reading
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.transfers import BLOCKING_COPY, Transfers
from stridewise.cuda.adapter.variants import Variants
from stridewise.cuda.adapter.wrappers import is_wrapper
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine
from stridewise.profiling.watching import map_tensors, tensors_in
from stridewise.trace.ids import CPU, GPU, DeviceId

_ANSWERS: dict[Any, object] = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new)
_METHODS = Tensor.split.__module__
_PLAIN = frozenset({Tensor})
_ONLY_WHEN_SIMULATED = ("stridewise.", "torch._ops")  # modules, by the start of the name


class Functions(TorchFunctionMode):
    def __init__(
        self,
        machine: Machine,
        memory: Memory,
        transfers: Transfers,
        calls: Calls,
        current: CurrentStream,
        autocast: Autocast,
    ) -> None:
        super().__init__()
        self._machine, self._memory, self._transfers = machine, memory, transfers
        self._calls, self._current, self._autocast = calls, current, autocast
        self._parse_to = parse_to()
        self.real_memory_met: Counter[str] = Counter()  # the program may catch the refusal
        reading = Reading(machine, memory, transfers, self)
        self.fetch = reading.fetch
        self._handlers: dict[Any, Callable[..., Any]] = {
            **reading.handlers(),
            **dict.fromkeys(_ANSWERS, self._answer),
            **dict.fromkeys(_FROM_DATA, self._from_data),
            self._parse_to: _parse_device,
            torch.device: self._device,
            Tensor.to: lambda _, *args, **kwargs: self.to(*args, **kwargs),
            Tensor.cuda: self._cuda,
            Tensor.xpu: lambda _, tensor, *__, **___: self.to(tensor, "xpu"),
            Tensor.cpu: lambda _, it, **options: self.to(it, "cpu", **options),
            Tensor.type_as: lambda _, it, other: self.to(it, other),
            Tensor.type: self._type,
            Tensor.pin_memory: self._pin,
            Tensor.is_pinned: lambda _, it, device=None: memory.is_pinned(it),
            Tensor.data_ptr: self._address,
            getattr(Tensor, "const_data_ptr", Tensor.data_ptr): self._address,  # 2.11 lacks it
            Tensor.record_stream: self._record_stream,
            Tensor.share_memory_: lambda func, it: it if memory.on_device(it) else func(it),
            **HiddenWaits(machine, memory, transfers, self).handlers(),
            **Variants(machine, memory, autocast, self).handlers(),
        }

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._machine.is_closed:  # a thread can outlive the simulation
            return func(*args, **kwargs)
        if not self._calls.is_watched:
            if not uses_the_gpu(self._memory, func, args, kwargs):
                if not is_pinning_thread() and (what := self._real_memory(func, args, kwargs)):
                    self._machine.note(f"An older thread used {what}. That was not simulated.")
                return func(*args, **kwargs)
            self.join_this_thread()
        try:
            if what := self._real_memory(func, args, kwargs):
                raise refusal(what, MAKE_INSIDE)
            if (handler := self._handlers.get(func)) is not None:
                return handler(func, *args, **kwargs)
            is_in_python = type(func) is FunctionType and func.__module__ != _METHODS
            if is_in_python and _PLAIN.issuperset(types) and can_redispatch(func):
                with self:  # a function that is written in Python asks its tensors where they are
                    return redispatch(func, types, args, kwargs)
            return self.call(func, args, kwargs)
        except Exception as error:
            del args, kwargs
            _clear_our_frames(error)
            raise

    def join_this_thread(self) -> None:
        self._calls.is_watched = self._calls.tags_nodes = True

    def _real_memory(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if getattr(func, "__name__", "") == "__get__":  # such as `.device`, which is no work
            return ""
        if what := real_memory_among(tensors_in([args, *kwargs.values()])):
            self._machine.on_guess(Guess.REFUSED)
            self.real_memory_met[what] += 1
        return what

    def call(
        self,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        reads_on_cpu_only: bool = False,
    ) -> Any:
        calls, told = self._calls, self._take_device(func, kwargs)
        pins = kwargs.pop("pin_memory", False)
        _accumulators = self._current.note_leaves(args)
        first_node = next_node_number() if calls.tags_nodes else 0
        outer, calls.current = calls.current, (call := Call(told, args, CPU, reads_on_cpu_only))
        try:
            if self._autocast.was_used_on_cpu and any(
                map(self._memory.on_device, tensors_in(args))
            ):
                with cpu_autocast_off():
                    result = func(*args, **kwargs)
            else:
                result = func(*args, **kwargs)
        finally:
            calls.current = outer
        if call.crossed:
            self._current.note_crossings(call.crossed)
        if calls.tags_nodes:
            self._current.tag(tensors_in(result), first_node)
        if told == GPU and isinstance(result, Tensor) and not self._memory.on_device(result):
            raise refusal(f'{getattr(func, "__name__", func)}(device="cuda")', "Use .to() on it.")
        if pins:
            if told == GPU:
                raise RuntimeError("Only dense CPU tensors can be pinned")
            with self._machine.lock, modes_off():
                self._memory.pin(result, keep_values="empty" not in func.__name__ or is_filling())
        return result

    def _take_device(self, func: Any, kwargs: dict[str, Any]) -> DeviceId | None:
        """The device that the call was told to use. For the GPU, it is told "cpu" instead."""
        device = kwargs.get("device")
        if device is None:
            device = default_device_for(func)
        if device is None:
            return None
        on_device = is_cuda(device)
        if on_device and self._machine.world.size > 1:
            own_gpu.note_use(self._machine, device)
        kwargs["device"] = "cpu" if on_device else device
        return GPU if on_device else CPU

    def _device(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A bare number stands for a GPU."""
        if args == ("cuda:0",) and self._machine.world.size > 1:
            own_gpu.note_use(self._machine, args[0])
        return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)

    def _answer(self, func: Any, tensor: Tensor) -> Any:
        return _ANSWERS[func] if self._memory.on_device(tensor) else func(tensor)

    def _address(self, func: Any, tensor: Tensor) -> Any:
        buffer = self._memory.find(tensor)
        if buffer is None or not buffer.on_device or not tensor.numel() or is_wrapper(tensor):
            return func(tensor)
        return buffer.allocation.address + tensor.storage_offset() * tensor.itemsize

    # Moving

    def to(self, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        options = {name: value for name, value in kwargs.items() if name != "copy"}
        flags = [position for position, it in enumerate(args) if isinstance(it, bool)]
        copy = args[flags[1]] if len(flags) > 1 else kwargs.get("copy", False)
        words = list(args[: flags[1]] if len(flags) > 1 else args)
        device, dtype, non_blocking, layout = _parse_device(self._parse_to, *words, **options)
        was_on_device = self._memory.on_device(tensor)
        if any(map(self._memory.on_device, [*words, *options.values()])):
            device = CUDA
        settings = {
            "dtype": dtype or tensor.dtype,
            "memory_format": layout or torch.preserve_format,
        }
        is_for_device = was_on_device if device is None else is_cuda(device)
        if is_for_device and not was_on_device and self._machine.world.size > 1:
            named = [word for word in (*words[:1], options.get("device")) if isinstance(word, str)]
            own_gpu.note_use(self._machine, named[0] if named else device)
        if is_for_device == was_on_device or tensor.is_meta or device.type == "meta":
            place = "cpu" if is_for_device else device
            convert: Any = Tensor.to  # a subclass's own `to` has already run
            return self.call(lambda it: convert(it, place, copy=copy, **settings), (tensor,), {})
        moved = self._transfers.move(tensor, BLOCKING_COPY, non_blocking=non_blocking, **settings)
        keeps_class = type(tensor) is not Tensor and not isinstance(tensor, torch.nn.Parameter)
        return moved.as_subclass(type(tensor)) if keeps_class and not is_wrapper(tensor) else moved

    def _cuda(
        self, _: Any, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any
    ) -> Any:
        device = "cuda" if device is None else device
        return self.to(tensor, device, non_blocking=non_blocking, **options)

    def _type(
        self, func: Any, tensor: Tensor, dtype: Any = None, non_blocking: bool = False
    ) -> Any:
        if dtype is None:
            name = func(tensor)
            return name.replace("torch.", "torch.cuda.") if self._memory.on_device(tensor) else name
        if isinstance(dtype, torch.dtype):
            return self.to(tensor, dtype)
        name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        module, _, kind = name.rpartition(".")
        if module not in ("torch", "torch.cuda") or kind not in tensor_types():
            return self.call(func, (self.to(tensor, "cpu"), dtype, non_blocking), {})
        return self.to(
            tensor, "cpu" if module == "torch" else CUDA, tensor_types()[kind], non_blocking
        )

    def _from_data(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """These fill a tensor on the host, unseen by the dispatcher; then it is copied over."""
        is_method = func in (Tensor.new_tensor, Tensor.new)
        model, data = list(args[:is_method]), [*args[is_method:], *kwargs.values()][:1]
        if func is Tensor.new and (
            not data or isinstance(data[0], int | torch.Size | Tensor | torch.UntypedStorage)
        ):
            return self.call(func, args, kwargs)  # sizes or memory, not data
        told = self._take_device(func, kwargs)
        on_device = told == GPU if told else any(map(self._memory.on_device, model or data))
        if data and isinstance(data[0], Tensor):
            result = self.call(partial(func, **kwargs), args, {})
        else:
            if any(self._memory.find(it) or has_no_values(it) for it in tensors_in(data)):
                fetched = map_tensors(lambda it: self.fetch(it, "torch.tensor()"), args[is_method:])
                args = (*model, *fetched)
            place = {"device": "cpu"} if on_device or not model else {}
            result = self.call(func, args, {**place, **kwargs})
        if self._memory.on_device(result) == on_device or result.is_meta:
            return result
        if not result.is_leaf:
            return self._transfers.move(result, BLOCKING_COPY)
        return self._transfers.move(result.detach(), BLOCKING_COPY).requires_grad_(
            result.requires_grad
        )

    def _pin(self, _: Any, tensor: Tensor, device: Any = None) -> Tensor:
        if self._memory.on_device(tensor):
            raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
        if not self._memory.is_pinned(tensor):
            tensor = tensor.clone()
            with self._machine.lock, modes_off():
                self._memory.pin(tensor)
        return tensor

    def _record_stream(self, _: Any, tensor: Tensor, s: Any) -> None:
        buffer = self._memory.find(tensor)
        if buffer is None or not buffer.on_device:
            raise NotImplementedError("record_stream is for CUDA tensors, and this is on the CPU")
        buffer.allocation.record_stream(self._machine.queue(s.lane))


def _clear_our_frames(error: BaseException | None) -> None:
    """On a GPU these calls are in C++, so an exception does not keep their tensors alive."""
    while error is not None:
        for frame, _ in walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith(_ONLY_WHEN_SIMULATED):
                with suppress(RuntimeError):  # the frame is still running
                    frame.clear()
        error = error.__context__


def _parse_device(parse: Any, *words: Any, **options: Any) -> Any:
    """For the arguments of `to`. A number names a GPU, which a CPU build of torch does not know."""
    if words and type(words[0]) is int:
        words = (f"cuda:{words[0]}", *words[1:])
    if type(options.get("device")) is int:
        options["device"] = f"cuda:{options['device']}"
    return parse(*words, **options)
