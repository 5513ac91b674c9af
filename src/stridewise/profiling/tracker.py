"""Follows a running program: which line, module and phase makes each storage."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import CodeType
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from stridewise._text.evidence import evidence
from stridewise._text.frames import own_line, running_frames, variables_of
from stridewise._text.words import listing, size
from stridewise._torch.engine import after_backward, is_in_backward, node_of
from stridewise._torch.modes import functions_off
from stridewise.memory.graph import saved_arrays
from stridewise.profiling import threads
from stridewise.profiling.inventory import (
    Inventory,
    device_of,
    size_on,
)
from stridewise.profiling.kernel_memory import KernelMemory
from stridewise.profiling.module_calls import following_modules, running
from stridewise.profiling.result import Findings, Row, findings_of, rows_of
from stridewise.profiling.roles import Roles
from stridewise.profiling.steps import Clock, Steps
from stridewise.profiling.storages import instances_of, storages_of
from stridewise.profiling.watching import Args, Operator, tensors_in
from stridewise.trace.ids import GPU, META, SIMULATED, DeviceId, in_words
from stridewise.trace.usage import KEPT_FROM, Item, Kind, Phase, Site

# These take memory that was just made outside the dispatcher, as by torch.tensor or torch.load.
_HIDDEN = "Some tensors do not show their memory ({}), so they are not counted."


class _OfThread(threading.local):
    phase, if_kept = Phase.NONE, Kind.OTHER


class Tracker:
    """Something must call `before` and `after` around each operator, with function modes off."""

    def __init__(
        self,
        device: DeviceId | None = None,
        *,
        finds_growth: bool = True,
        counts: Callable[[Tensor, UntypedStorage], bool] | None = None,
    ) -> None:
        self._counts = counts  # which storages, if not all
        self._device, self.inventory = device, Inventory()
        self._roles = Roles(self.inventory)
        self._steps = Steps(self.inventory, finds_growth=finds_growth)
        self._thread = threading.get_ident()
        # While a simulation runs: the size of a storage's block, or None if it is on the host.
        self.block_size: Callable[[UntypedStorage], int | None] | None = None
        self.steps_of: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self.after_step: Callable[[], None] = lambda: None
        self.after_allocation: Callable[[Site, int, Phase], None] | None = None  # on the GPU
        self._leaders: dict[Clock, weakref.ref[Any]] = {}  # the model and optimizer that mark steps
        self._now = _OfThread()
        self._is_in_backward = self._has_compiled_code = False
        self._optimizer_step: CodeType | None = None  # the function that calls our hooks
        self._counts_all_older = False
        self._hidden: set[str] = set()
        # On a real GPU: the time of the peak, and what to say about its kernel.
        self._kernel_at_peak: dict[DeviceId, tuple[int, list[str]]] = {}

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for handle in (
                module_hooks.register_module_parameter_registration_hook(self._register),
                register_optimizer_step_pre_hook(self._enter_optimizer),
                register_optimizer_step_post_hook(self._leave_optimizer),
            ):
                hooks.callback(handle.remove)
            hooks.enter_context(following_modules(self._during))
            yield

    def add_existing(self, things: list[Any] | None = None) -> None:
        """By default, every tensor of this process, and all that their graphs have saved."""
        self._counts_all_older = things is None
        things = instances_of(Tensor, Optimizer) if things is None else things
        seen: set[Any] = set()
        with threads.lock, functions_off():
            for tensor in (it for it in things if isinstance(it, Tensor)):
                self._add_existing(tensor, Kind.ACTIVATIONS if node_of(tensor) else Kind.OTHER)
                if isinstance(tensor, torch.nn.Parameter):
                    self._roles.add_parameter(tensor)
                if tensor.is_leaf and tensor.grad is not None:
                    self._add_existing(tensor.grad, Kind.GRADIENTS)
                for _, saved in saved_arrays(tensor, seen):
                    if isinstance(saved, Tensor):
                        self._add_existing(saved, Kind.ACTIVATIONS)
            self._roles.label_parameters()
            for optimizer in (it for it in things if isinstance(it, Optimizer)):
                self._roles.label_optimizer(optimizer)

    def _add_existing(self, tensor: Tensor, kind: Kind) -> None:
        for storage in storages_of(tensor) or ():
            block = self.block_size(storage) if self.block_size else None
            device = device_of(tensor, storage) if block is None else SIMULATED
            self.inventory.add_existing(storage, device, block or size_on(device, storage), kind)

    # Operators

    def before(self, args: Args) -> None:
        with threads.lock:
            self._find_phase(args)

    def _find_phase(self, args: Args) -> None:
        if is_in_backward():
            self._now.phase = Phase.BACKWARD
            if not self._is_in_backward:
                self._is_in_backward = True
                self.inventory.keep(Kind.ACTIVATIONS, Kind.OTHER)
                after_backward(self._leave_backward)
            if torch.is_grad_enabled() or self._module:  # a checkpoint is computing again
                self._now.if_kept = Kind.ACTIVATIONS
                return
            if self._now.if_kept is Kind.ACTIVATIONS:
                self.inventory.keep(Kind.ACTIVATIONS)
        else:
            self._is_in_backward = False
            if self._module or (torch.is_grad_enabled() and _any_requires_grad(args)):
                self._now.phase = Phase.FORWARD
            else:
                self._now.phase = Phase.OPTIMIZER if self._steps_running() else Phase.NONE
        self._now.if_kept = KEPT_FROM[self._now.phase]

    def after(self, operator: Operator, args: Args, result: Any) -> None:
        with threads.lock:
            self._add_results(operator, args, result)

    def _add_results(self, operator: Operator, args: Args, result: Any) -> None:
        inventory = self.inventory
        inventory.catch_up()
        for tensor in tensors_in(result):
            if (storages := storages_of(tensor)) is None:
                is_dense = tensor.layout is torch.strided
                self._hidden.add(type(tensor).__name__ if is_dense else operator.name)
            for storage in storages or ():
                if self._counts and not self._counts(tensor, storage):
                    continue
                entry = inventory.entries.get(id(storage))
                if entry is None and not operator.adopts and _is_among(storage, args):
                    if self._counts_all_older:
                        self._add_existing(tensor, Kind.OTHER)
                elif entry is None or entry.storage_bytes != storage.nbytes():
                    device = device_of(tensor, storage)
                    self.allocated(storage, device, size_on(device, storage))
                    if args and isinstance(args[0], Tensor) and not operator.is_like:
                        inventory.computed[device] += storage.nbytes()

    def after_kernel(self, used: KernelMemory) -> None:
        """Call it after `after`. A real GPU's allocator knows of memory that is in no result."""
        with threads.lock:
            usage, module = self.inventory.usages[used.device], self._module
            is_a_peak = used.afterwards + used.temporaries > usage.peak_bytes
            rest = used.afterwards - usage.total if is_a_peak and not self._counts else 0
            site = Site(*own_line(self._thread), module)
            temporaries = Item(used.temporaries, Kind.TEMPORARIES, site, module)
            items = [Item(rest, Kind.OTHER, Site()), temporaries]
            items = [item for item in items if item.nbytes > 0]
            for item in items:
                usage.add(item, self._now.phase, self._steps.done)
            for item in items:
                usage.remove(item)
            if is_a_peak:
                self._kernel_at_peak[used.device] = usage.peak.time, used.remarks(rest)

    def allocated(self, storage: UntypedStorage, device: DeviceId, nbytes: int) -> None:
        with threads.lock:
            self.inventory.catch_up()
            module = self._module
            site = Site(*own_line(self._thread), module)
            item = Item(nbytes, Kind.TEMPORARIES, site, module, self._now.if_kept)
            self.inventory.usages[device].add(item, self._now.phase, self._steps.done)
            self.inventory.enter(storage, item, device)
            if self.after_allocation and device == SIMULATED:
                self.after_allocation(site, storage.nbytes(), self._now.phase)

    def resized(self, storage: UntypedStorage) -> None:
        entry = self.inventory.entries.get(id(storage))
        if entry and entry.storage_bytes != storage.nbytes():
            self.allocated(storage, entry.device, size_on(entry.device, storage))

    # Hooks. Torch calls them for every thread.

    def _register(self, _module: Module, _name: str, parameter: Tensor | None) -> None:
        if parameter is not None:
            with threads.lock, functions_off():
                self.inventory.catch_up()
                self._roles.add_parameter(parameter)

    @property
    def _module(self) -> str:
        """The name of the innermost running module."""
        return self._roles.known_name(running.modules[-1]) if running.modules else ""

    @contextmanager
    def _during(self, module: Module, _arguments: object) -> Iterator[None]:
        callers = running.modules[-2:-1]
        caller = self._roles.known_name(callers[0]) if callers else ""
        is_outermost = not caller and not is_in_backward()
        with threads.lock, functions_off():
            self._roles.learn(module, caller)
            if is_outermost:
                self.inventory.keep(Kind.OTHER)
                self._roles.label_parameters()
        try:
            yield
        finally:
            if is_outermost:
                with threads.lock:
                    self.inventory.keep(Kind.ACTIVATIONS)
                if next(module.parameters(), None) is not None:
                    self._tick(Clock.MODEL, module)

    def _leave_backward(self) -> None:
        self._is_in_backward = False
        with threads.lock, functions_off():
            self._roles.label_parameters()
            for usage in self.inventory.usages.values():
                usage.end_backward()

    def _enter_optimizer(self, optimizer: Optimizer, *_: Any) -> None:
        self._optimizer_step = sys._getframe(1).f_code
        with threads.lock, functions_off():
            self.inventory.keep(Kind.OTHER)
            self._roles.label_optimizer(optimizer)

    def _leave_optimizer(self, optimizer: Optimizer, *_: Any) -> None:
        with threads.lock, functions_off():
            self.inventory.keep(Kind.OPTIMIZER_STATE)
            self._roles.label_optimizer(optimizer)
        is_outermost = self._steps_running() <= 1
        if is_outermost or self._steps_running(optimizer) <= 1:
            self.steps_of[optimizer] = self.steps_of.get(optimizer, 0) + 1
        if is_outermost:
            self._optimizer_step = None
            if not is_in_backward():
                self._tick(Clock.OPTIMIZER, optimizer)
            self.after_step()

    def _steps_running(self, of: Optimizer | None = None) -> int:
        """One step can call another, and a step that raises an error calls no hook."""
        step = self._optimizer_step
        frames = [it for it in running_frames() if it.f_code is step] if step else []
        return sum(of is None or variables_of(it)["self"] is of for it in frames)

    def _tick(self, clock: Clock, by: object) -> None:
        """A program may have several models or optimizers. The first one marks the steps."""
        if clock not in self._leaders or self._leaders[clock]() is None:
            self._leaders[clock] = weakref.ref(by)
        if self._leaders[clock]() is by:
            with threads.lock, functions_off():
                self._steps.end(clock)

    def note_compiled_code(self) -> None:
        self._has_compiled_code = True

    def end_step(self) -> None:
        with threads.lock, functions_off():
            self.inventory.keep(Kind.OTHER, Kind.ACTIVATIONS)
            self._steps.end(Clock.USER)

    # Results

    def alive_on(self, device: DeviceId) -> list[Row]:
        with threads.lock, functions_off():
            self._roles.label_parameters()
            return rows_of(self.inventory.usages[device].alive)

    def findings(self, device: DeviceId | None = None) -> Findings:
        with threads.lock, functions_off():
            self._roles.label_parameters()
            device, steps = device or self._chosen_device(), self._steps
            usage = self.inventory.usages[device]
            found = findings_of(
                usage,
                device,
                steps.growth(device),
                steps=steps.done[steps.clock],
                steps_before_peak=usage.peak.steps_done[steps.clock] if usage.peak.time else 0,
            )
            remarks = evidence(*self._remarks(device, usage.peak_bytes))
        step_name = "call" if steps.clock is Clock.MODEL else "step"
        return replace(found, step_name=step_name, remarks=remarks)

    def _chosen_device(self) -> DeviceId:
        """A name such as "cuda" or "mps" also stands for a simulated or a fake device."""
        if (named := self._device) is None:
            return self.inventory.main_device()
        if named == GPU and self.block_size:
            return SIMULATED
        kinds = (named.kind, SIMULATED.kind) if named == GPU else (named.kind,)
        alike = {
            device: (usage.time > 0, device == named)
            for device, usage in self.inventory.usages.items()
            if device.kind in kinds and named.number in (0, device.number)
        }
        return max(alike, key=alike.__getitem__, default=named)

    @property
    def not_counted(self) -> str:
        """A sentence, if some memory was hidden."""
        return _HIDDEN.format(listing(sorted(self._hidden))) if self._hidden else ""

    def _remarks(self, device: DeviceId, peak_bytes: int) -> Iterator[str]:
        time, remarks = self._kernel_at_peak.get(device, (0, []))
        if time == self.inventory.usages[device].peak.time:
            yield from remarks
        for other, usage in self.inventory.usages.items():
            if other not in (device, META) and usage.time and usage.peak_bytes > peak_bytes / 100:
                yield f"On {in_words(other)}, the peak was {size(usage.peak_bytes)}."
        if self._has_compiled_code:
            yield "torch.compile ran your code without compiling it. Compiled code may need less."
        if self.not_counted:
            yield self.not_counted


def _any_requires_grad(args: Args) -> bool:
    return any(it.requires_grad for it in tensors_in(args))


def _is_among(storage: UntypedStorage, args: Args) -> bool:
    return any(storage is it for tensor in tensors_in(args) for it in storages_of(tensor) or ())
