"""Runs each operator at once, on the tensors' own bytes, and queues its effect on their blocks."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import functions_off
from stridewise.cuda.adapter.calls import Calls
from stridewise.cuda.adapter.effects import SMALL, Rerun, Write, repeatable
from stridewise.cuda.adapter.memory import Memory, View, blank, is_blank, whole
from stridewise.cuda.adapter.operators import (
    Traits,
    by_name,
    result_bytes,
    traits_of,
    widened,
)
from stridewise.cuda.adapter.refusals import NotSimulatedError, refusal
from stridewise.cuda.adapter.scratch_memory import ScratchMemory
from stridewise.cuda.adapter.transfers import BLOCKING_COPY, Transfers
from stridewise.cuda.adapter.waits import FROM_THE_HOST, INDEXING, RESULT_ON_THE_HOST
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine, Touch
from stridewise.profiling.storages import as_ours
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in
from stridewise.trace.ids import GPU

_META = torch.device("meta")
_ONE_PROCESS = "Run the script on one GPU, with no process group."
Changed = list[tuple[Tensor, View]]


class Operands:
    """An operator's arguments, sorted by where they are."""

    __slots__ = (
        "_find",
        "args",
        "filled",
        "has_device",
        "kwargs",
        "on_host",
        "pinned",
        "touches",
        "written",
    )

    def __init__(self, memory: Memory, traits: Traits, args: Args, kwargs: Kwargs) -> None:
        self._find, self.has_device = memory.find, False
        self.on_host: list[tuple[Tensor, bool]] = []
        self.written: Changed = []  # on the device
        self.touches: list[Touch] = []
        self.pinned: list[Touch] = []
        self.filled: tuple[Tensor, ...] = ()  # read before any operator has written them
        keys = traits.written_by(args)
        self.args = [self._sorted(it, position in keys) for position, it in enumerate(args)]
        self.kwargs = kwargs and {
            name: self._sorted(it, name in keys) for name, it in kwargs.items()
        }

    def _sorted(self, value: Any, is_write: bool) -> Any:
        if isinstance(value, Tensor):
            buffer = self._find(value)
            if buffer is not None and buffer.on_device:
                self.has_device, view = True, buffer.view(value)
                if buffer.is_blank:
                    buffer.is_blank = False
                    if not is_write:
                        self.filled += (value,)
                if is_write:
                    self.written.append((value, view))
                self.touches.append((buffer.allocation, view.region, is_write))
                return view
            self.on_host.append((value, is_write))
            if buffer is not None:
                self.pinned += buffer.touch(value, is_write)
        elif isinstance(value, list | tuple):
            return [self._sorted(it, is_write) for it in value]
        return value

    def freeze_host_values(self) -> None:
        """A number on the host is passed by value, at the launch."""

        def frozen(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(frozen, value))
            return as_ours(value.clone()) if isinstance(value, Tensor) else value

        self.args = frozen(self.args)
        self.kwargs = {name: frozen(it) for name, it in self.kwargs.items()}


class Kernels(Watcher):
    supports_higher_order_operators = False

    def __init__(
        self, machine: Machine, memory: Memory, transfers: Transfers, calls: Calls
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._machine, self._memory, self._transfers = machine, memory, transfers
        self._calls, self.listeners = calls, memory.listeners
        self.scratch = ScratchMemory(machine, memory)

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if self._machine.is_closed:  # a thread can outlive the simulation
            return func(*args, **kwargs)
        traits = traits_of(func)
        with functions_off():
            if (before := self._calls.before_each_operator) is not None:
                before(args)
            if traits.is_foreign and not any(
                map(self._memory.find, tensors_in([*args, *kwargs.values()]))
            ):
                # It may wait for another thread, so we hold no lock.
                return self._on_host(func, args, kwargs, traits)
            with self._machine.lock:
                self.listeners.before(args)
                try:
                    result = self._run(func, args, kwargs, traits)
                except NotSimulatedError:
                    self._machine.on_guess(Guess.REFUSED)
                    raise
                self.listeners.after(traits.name, args, result)
                if self._memory.card:
                    self.scratch.after(func, args, result)
                return result

    def _run(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        if traits.is_metadata:
            return self._metadata(func, args, kwargs, traits)
        self._machine.run_effects()
        if traits.is_factory:
            return self._factory(func, args, kwargs, traits)
        return self._compute(func, args, kwargs, traits)

    def _metadata(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        if traits.name.startswith("resize") and self._memory.is_pinned(args[0]):
            return self._resize_pinned(func, args, kwargs)
        result = func(*args, **kwargs)
        if traits.written:
            self._follow_growth(args[0])
        return result

    def _resize_pinned(self, func: Any, args: Args, kwargs: Kwargs) -> Tensor:
        """A block cannot grow, so the tensor moves to a larger one."""
        tensor: Tensor = args[0]
        storage = tensor.untyped_storage()
        copy = tensor.new_empty(0).set_(whole(storage).clone().untyped_storage())
        copy.as_strided_(tensor.shape, tensor.stride(), tensor.storage_offset())
        func(copy, *args[1:], **kwargs)
        if copy.untyped_storage().nbytes() > storage.nbytes():
            self._memory.pin(copy)
            storage = copy.untyped_storage()
        return tensor.set_(storage, copy.storage_offset(), copy.shape, copy.stride())

    def _follow_growth(self, tensor: Tensor) -> None:
        """`resize_` and `out=` may outgrow a block. The old elements move to the new one."""
        old = self._memory.find(tensor)
        if old is None or tensor.untyped_storage().nbytes() <= old.allocation.nbytes:
            return
        if old.on_device:
            self._transfers.follow_resize(tensor.untyped_storage())
        else:
            self._memory.pin(tensor)

    def _factory(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        call = self._calls.current
        models = tensors_in(args[:1]) or tensors_in(call.arguments)
        if call.told is None and models:
            on_device = any(map(self._memory.on_device, models))
        else:
            on_device = (call.told or call.usual) == GPU
        if not on_device or getattr(kwargs.get("device"), "type", "") == "meta":
            return self._on_host(func, args, kwargs, traits)
        return self._make_on_device(func, args, kwargs, traits)

    def _on_host(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        return func(*args, **kwargs)

    def _make_on_device(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        self._require_room(func, args, kwargs)
        result = func(*args, **kwargs)
        if traits.is_uninitialised:
            self._memory.put_on_device(result).is_blank = True
            blank(result)
        else:
            self._adopt(result, traits.name)
        return result

    def _require_room(self, func: Any, args: Args, kwargs: Kwargs) -> None:
        if self._machine.has_limit:
            self._memory.require_room_for(result_bytes(func, args, kwargs))

    def _adopt(self, result: Any, name: str) -> None:
        """Put finished host tensors on the device, as if a kernel had written them."""
        for tensor in tensors_in(result):
            view = self._memory.put_on_device(tensor).view(tensor)
            touches = [(view.buffer.allocation, view.region, True)]
            self._keep(name, touches, Rerun.never(self._machine), [(tensor, view)], tensor.nbytes)

    def _keep(
        self, name: str, touches: list[Touch], rerun: Rerun, changed: Changed, nbytes: int
    ) -> None:
        """Queue an operator with the results that it had in order."""
        machine = self._machine
        is_at_once = nbytes > SMALL and machine.will_run_ahead(nbytes)
        rerun.writes = [Write(view, tensor, is_at_once) for tensor, view in changed]
        machine.launch("kernel", name, touches, rerun, holds=nbytes)
        if is_at_once and machine.has_raced:  # this very operator raced, so it is still queued
            rerun.writes = [Write(view, tensor, False) for tensor, view in changed]

    def _compute(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        operands = Operands(self._memory, traits, args, kwargs)
        for tensor in operands.filled:
            self._upload_if_filled(tensor)
        if operands.has_device and operands.on_host and traits.name in ("copy_", "fill_"):
            if traits.name == "fill_" and self._memory.on_device(args[0]):
                return self._on_device(func, args, kwargs, traits, operands)
            self._cross([args[1]])
            non_blocking = bool(args[2:] and args[2])
            self._transfers.copy(args[0], args[1], BLOCKING_COPY, non_blocking=non_blocking)
            return args[0]
        if operands.pinned:
            self._machine.touch_from_host(traits.name, operands.pinned)
        if traits.is_collective:
            raise refusal(f"collectives on device or pinned memory ({traits.name})", _ONE_PROCESS)
        if not operands.has_device:
            result = self._on_host(func, args, kwargs, traits)
            for tensor in (it for it, is_write in operands.on_host if is_write and operands.pinned):
                self._follow_growth(tensor)
            return result
        return self._on_device(func, args, kwargs, traits, operands)

    def _upload_if_filled(self, tensor: Tensor) -> None:
        """C++ can fill a new tensor through its pointer. On a GPU, it copies the values over."""
        if self._calls.current.arguments and not is_blank(tensor):
            self._adopt(whole(tensor.untyped_storage()), "to GPU")

    def _cross(self, tensors: list[Tensor]) -> None:
        self._calls.current.crossed += tuple(it for it in tensors if it.requires_grad)

    def _on_device(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        if kwargs.get("device") == _META:
            return func(*args, **kwargs)
        if operands.on_host:
            _require_one_device(traits.name, operands.on_host, by_name(func, args, kwargs))
            self._cross([tensor for tensor, _ in operands.on_host])
            operands.freeze_host_values()
        if traits.waits is None or not traits.waits(
            by_name(func, args, kwargs), self._memory.on_device
        ):
            return self._launch(func, args, kwargs, traits, operands)
        if self._calls.current.reads_on_cpu_only:
            return self._check_on_cpu(func, args, kwargs, traits)
        if not traits.written and not traits.is_random:
            return self._wait_and_run(func, args, kwargs, traits, operands)
        result = self._launch(func, args, kwargs, traits, operands)
        self._transfers.finish_stream(why_it_waits(traits, operands))
        return result

    def _check_on_cpu(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        """A check that the GPU's version of a function makes in its kernel, with no wait."""
        return func(*args, **kwargs)

    def _wait_and_run(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        """The host needs the real answer, whose very shape may differ if there is a race."""
        rerun, results = Rerun(self._machine, func, operands.args, operands.kwargs), []
        self._machine.launch(
            "kernel", traits.name, operands.touches, lambda: results.append(rerun.run())
        )
        self._transfers.finish_stream(why_it_waits(traits, operands))
        self._adopt(results[0], traits.name)
        return results[0]

    def _launch(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        machine, memory = self._machine, self._memory
        if machine.has_limit and not traits.written:
            self._require_room(func, args, kwargs)
        if traits.widens:
            func = partial(widened, traits.name)
        again = repeatable(func, kwargs) if traits.is_random else func
        result = _on_cpu(func, args, kwargs)
        if traits.may_resize:
            for tensor, _ in operands.written:
                self._follow_growth(tensor)
            operands = Operands(memory, traits, args, kwargs)
            operands.freeze_host_values()
        rerun = Rerun(machine, again, operands.args, operands.kwargs)
        touches, changed = operands.touches, operands.written
        for position, tensor in enumerate(() if traits.returns_arguments else tensors_in(result)):
            if memory.find(tensor) is None and position != RESULT_ON_THE_HOST.get(traits.name):
                view = memory.put_on_device(tensor).view(tensor)
                touches.append((view.buffer.allocation, view.region, True))
                rerun.outputs.append((position, view))
                changed.append((tensor, view))
        nbytes = sum([tensor.nbytes for tensor, _ in changed])
        rerun.is_final = traits.is_foreign or not changed
        if nbytes > SMALL and traits.is_cheap:  # running it again costs less than keeping a copy
            machine.launch("kernel", traits.name, touches, rerun)
        else:
            self._keep(traits.name, touches, rerun, changed, nbytes)
        return result


def why_it_waits(traits: Traits, operands: Operands) -> str:
    if traits.name == "_local_scalar_dense":
        return "item()"
    return BLOCKING_COPY if operands.on_host else traits.name


def _require_one_device(
    name: str, on_host: list[tuple[Tensor, bool]], given: dict[str, Any]
) -> None:
    allowed = tensors_in([given.get(it) for it in FROM_THE_HOST.get(name, ())])
    if (
        name in INDEXING
        and isinstance(values := given.get("values"), Tensor)
        and values.numel() == 1
    ):
        allowed.append(values)
    for tensor, is_write in on_host:
        if is_write or not (tensor.dim() == 0 or any(tensor is it for it in allowed)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:0 and cpu! (in {name})"
            )


def _on_cpu(func: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        return func(*args, **kwargs)
    except NotImplementedError as error:
        if "with arguments from the 'CPU' backend" in str(error):
            raise refusal(f"{func.name()}, which has no kernel for the CPU") from None
        raise
