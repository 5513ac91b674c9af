"""Runs each operator at once, on the tensors' own bytes, and queues its effect on their blocks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.accumulating import may_add_in_place
from stridewise._torch.modes import dispatch_mode_on, functions_off, operator_named, operators_named
from stridewise.cuda.adapter.calls import Call, Calls
from stridewise.cuda.adapter.effects import SMALL, Rerun, Write, repeatable
from stridewise.cuda.adapter.filling import fill_new, holds_the_fill, is_filling
from stridewise.cuda.adapter.functional import Functional
from stridewise.cuda.adapter.memory import Memory, View, blank, is_blank, whole
from stridewise.cuda.adapter.operands import Changed, Operands
from stridewise.cuda.adapter.operators import Traits, result_bytes, traits_of
from stridewise.cuda.adapter.placing import Placement, lay_out
from stridewise.cuda.adapter.plans import Plan, Step, layouts_in, plan_of
from stridewise.cuda.adapter.refusals import NotSimulatedError, refusal
from stridewise.cuda.adapter.table import row_of
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.cuda.adapter.transfers import BLOCKING_COPY, Transfers
from stridewise.cuda.adapter.workspaces import Workspaces
from stridewise.cuda.adapter.wrappers import is_wrapper
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine, Touch
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in
from stridewise.trace.ids import CPU, GPU

_META = torch.device("meta")
_NEW_GROUP = "Call init_process_group inside the simulation, and use the usual collectives."
_HIDING = "{}, a subclass of Tensor whose __torch_dispatch__ hides its operators"
_NOT_HIDING = "Make it a wrapper around plain tensors, and run its operators with no no_dispatch()."
ITEM = operator_named("_local_scalar_dense")
_ADD, _ADD_IN_PLACE = operator_named("add.Tensor"), operator_named("add_.Tensor")
_COPY, _FILL = operators_named("copy_"), operators_named("fill_")
_COPY_EACH = operator_named("_foreach_copy_")


class Kernels(Watcher):
    supports_higher_order_operators = False

    def __init__(
        self, machine: Machine, memory: Memory, transfers: Transfers, calls: Calls
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._machine, self._memory, self._transfers = machine, memory, transfers
        self._calls, self.listeners = calls, memory.listeners
        self.workspaces, self._functional = Workspaces(machine, memory), Functional()

    def takes_apart(self, composite: Any) -> bool:
        return not row_of(composite).is_fused

    def with_subclasses(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """A wrapper runs the operator on the tensors in it, and we see those operators."""
        calls, memory = self._calls, self._memory
        if calls.is_for_a_wrapper:
            calls.is_for_a_wrapper = False
            return NotImplemented
        wrappers = list(filter(is_wrapper, tensors_in([args, *kwargs.values()])))
        if not wrappers or self._machine.is_closed:
            return self.run(func, operator, args, kwargs)
        calls.is_for_a_wrapper = True
        try:
            with functions_off(), dispatch_mode_on(self):
                result = func(*args, **kwargs)
        finally:
            calls.is_for_a_wrapper = False
        with functions_off():
            stays = not operator.written and calls.current.told != CPU
            is_lost = stays and any(map(memory.on_device, wrappers)) and self._is_on_host(result)
            if is_lost or any(map(memory.has_own_block, wrappers)):
                self._machine.on_guess(Guess.REFUSED)
                raise refusal(_HIDING.format(type(wrappers[0]).__name__), _NOT_HIDING)
        return result

    def _is_on_host(self, result: Any) -> bool:
        tensors = [tensor for tensor in tensors_in(result) if not tensor.is_meta]
        return bool(tensors) and not any(map(self._memory.on_device, tensors))

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if self._machine.is_closed:  # a thread can outlive the simulation
            return func(*args, **kwargs)
        with functions_off():
            before = self._calls.before_each_operator
            if before is not None and before(args) and func is _ADD and may_add_in_place(args):
                func = _ADD_IN_PLACE
            traits = traits_of(func)
            if traits.is_distributed and (run := self._functional.find(func, args, kwargs)):
                return self._as_operators(run, args)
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
                self.listeners.after(traits, args, result)
                if self._memory.card:
                    self.workspaces.after(func, traits.row, args, kwargs, result)
                return result

    def _as_operators(self, run: Callable[[], Any], args: Args) -> Any:
        outer, self._calls.current = self._calls.current, Call(arguments=args)
        try:
            with dispatch_mode_on(self):
                return run()
        finally:
            self._calls.current = outer

    def _run(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        if traits.row.resizes and is_filling() and self._memory.on_device(args[0]):
            old_bytes = args[0].untyped_storage().nbytes()
            result = self._metadata(func, args, kwargs, traits)
            fill_new(self._machine, self._memory, result, old_bytes)
            return result
        if traits.is_metadata:
            return self._metadata(func, args, kwargs, traits)
        self._machine.run_effects()
        if traits.is_factory:
            result = self._factory(func, args, kwargs, traits)
            if traits.row.is_uninitialised and is_filling():
                fill_new(self._machine, self._memory, result, None)
            return result
        return self._compute(func, args, kwargs, traits)

    def _metadata(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Any:
        if traits.row.resizes and self._memory.is_pinned(args[0]):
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
        if traits.row.is_uninitialised:
            self._memory.put_on_device(result).is_blank = True
            blank(result)
        else:
            self._adopt(result, traits.name, self._steps(func, args, kwargs, traits))
        return result

    def _plan(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> Plan:
        return plan_of(func, traits, args, kwargs, self._memory.chip)

    def _steps(self, func: Any, args: Args, kwargs: Kwargs, traits: Traits) -> tuple[Step, ...]:
        """For an operator that has really run, whose results are the CPU's."""
        if traits.row.kernel is None:
            return ()
        try:
            return self._plan(func, args, kwargs, traits).steps
        except NotSimulatedError:  # its row needs values that meta tensors do not have
            return ()

    def _new_among(self, result: Any, traits: Traits) -> dict[int, Tensor]:
        """The results that need a block, by their positions."""
        if traits.returns_arguments:
            return {}
        return {
            position: tensor
            for position, tensor in enumerate(tensors_in(result))
            if self._memory.find(tensor) is None and position != traits.row.result_on_host
        }

    def _require_room(self, func: Any, args: Args, kwargs: Kwargs) -> None:
        if self._machine.has_limit:
            self._memory.require_room_for(result_bytes(func, args, kwargs))

    def _adopt(self, result: Any, name: str, steps: tuple[Step, ...] = ()) -> None:
        """Put finished host tensors on the device, as if a kernel had written them."""
        Placement(self._memory, steps, dict(enumerate(tensors_in(result))))
        for tensor in tensors_in(result):
            view = self._view_of(tensor)
            touches = [(view.buffer.allocation, view.region, True)]
            self._keep(name, touches, Rerun.never(self._machine), [(tensor, view)], tensor.nbytes)

    def _view_of(self, tensor: Tensor) -> View:
        buffer = self._memory.find(tensor)
        assert buffer is not None
        return buffer.view(tensor)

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
        if operands.has_device and operands.on_host and func is _COPY_EACH:
            copy = operator_named("copy_")
            for pair in zip(args[0], args[1], strict=True):
                self._compute(copy, (*pair, *args[2:]), {}, traits_of(copy))
            return None
        if operands.has_device and operands.on_host and (func in _COPY or func in _FILL):
            if func in _FILL and self._memory.on_device(args[0]):
                return self._on_device(func, args, kwargs, traits, operands)
            self._cross([args[1]])
            non_blocking = bool(args[2:] and args[2])
            self._transfers.copy(args[0], args[1], BLOCKING_COPY, non_blocking=non_blocking)
            return args[0]
        if operands.pinned:
            self._machine.touch_from_host(traits.name, operands.pinned)
        if traits.is_distributed:
            raise refusal(f"{traits.name}, or any collectives of an older group", _NEW_GROUP)
        if not operands.has_device:
            result = self._on_host(func, args, kwargs, traits)
            for tensor in (it for it, is_write in operands.on_host if is_write and operands.pinned):
                self._follow_growth(tensor)
            return result
        return self._on_device(func, args, kwargs, traits, operands)

    def _upload_if_filled(self, tensor: Tensor) -> None:
        """C++ can fill a new tensor through its pointer. On a GPU, it copies the values over."""
        if self._calls.current.arguments and not (is_blank(tensor) or holds_the_fill(tensor)):
            self._memory.give_block(tensor.untyped_storage())
            self._adopt(whole(tensor.untyped_storage()), "to GPU")

    def _cross(self, tensors: list[Tensor]) -> None:
        self._calls.current.crossed += tuple(it for it in tensors if it.requires_grad)

    def _on_device(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        if kwargs.get("device") == _META:
            return func(*args, **kwargs)
        if is_managed := traits.row.is_managed:
            operands.on_host = [pair for pair in operands.on_host if not is_managed(pair[0])]
        if operands.on_host:
            _require_one_device(traits, operands.on_host, by_name(func, args, kwargs))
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
        self._transfers.finish_stream(why_it_waits(func, traits, operands))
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
        self._transfers.finish_stream(why_it_waits(func, traits, operands))
        self._adopt(results[0], traits.name, self._steps(func, args, kwargs, traits))
        return results[0]

    def _launch(
        self, func: Any, args: Args, kwargs: Kwargs, traits: Traits, operands: Operands
    ) -> Any:
        machine, memory = self._machine, self._memory
        if machine.has_limit and not traits.written:
            self._require_room(func, args, kwargs)
        on_cpu = traits.row.on_cpu or func
        again = repeatable(on_cpu, kwargs) if traits.is_random else on_cpu
        result = _on_cpu(on_cpu, args, kwargs)
        if traits.may_resize:
            for tensor, _ in operands.written:
                self._follow_growth(tensor)
            operands = Operands(memory, traits, args, kwargs)
            operands.freeze_host_values()
        rerun = Rerun(machine, again, operands.args, operands.kwargs)
        touches, changed = operands.touches, operands.written
        new = self._new_among(result, traits)
        if traits.row.has_own_layout:
            lay_out(new, layouts_in(self._plan(func, args, kwargs, traits).results))
        placement = Placement(memory, self._steps(func, args, kwargs, traits), new)
        touches += placement.touches
        for position, tensor in new.items():
            view = self._view_of(tensor)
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


def why_it_waits(func: Any, traits: Traits, operands: Operands) -> str:
    if func is ITEM:
        return "item()"
    return BLOCKING_COPY if operands.on_host else traits.name


def _require_one_device(
    traits: Traits, on_host: list[tuple[Tensor, bool]], given: dict[str, Any]
) -> None:
    allowed = tensors_in([given.get(name) for name in traits.row.from_host])
    if "indices" in traits.row.from_host:  # x[indices] = values, where there is only one value
        allowed += [values for values in tensors_in(given.get("values")) if values.numel() == 1]
    for tensor, is_write in on_host:
        if is_write or not (tensor.dim() == 0 or any(tensor is it for it in allowed)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:0 and cpu! (in {traits.name})"
            )


def _on_cpu(func: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        return func(*args, **kwargs)
    except NotImplementedError as error:
        if "with arguments from the 'CPU' backend" in str(error):
            raise refusal(f"{func.name()}, which has no kernel for the CPU") from None
        raise
