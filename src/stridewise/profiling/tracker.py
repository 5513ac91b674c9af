"""Follows a running program: which line, module and phase makes each storage."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FrameType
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
from stridewise._text.frames import own_and_library_line, running_frames, variables_of
from stridewise._text.words import listing, size
from stridewise._torch.engine import (
    after_backward,
    is_in_backward,
    is_leaf,
    node_name,
    node_of,
    running_node,
)
from stridewise._torch.modes import functions_off
from stridewise.memory.graph import saved_arrays
from stridewise.profiling import threads
from stridewise.profiling.checkpointing import Checkpointing
from stridewise.profiling.inventory import (
    Inventory,
    device_of,
    size_on,
)
from stridewise.profiling.kernel_memory import KernelMemory
from stridewise.profiling.kv_cache import (
    CacheFinder,
    caches_given_to,
    caches_kept_by,
    is_in_cache_code,
)
from stridewise.profiling.module_calls import following_modules
from stridewise.profiling.result import Findings, Row, findings_of, rows_of
from stridewise.profiling.roles import Roles, is_gathered
from stridewise.profiling.steps import Clock, Steps
from stridewise.profiling.storages import instances_of, storages_of
from stridewise.profiling.watching import Args, Operator, tensors_in
from stridewise.trace.ids import GPU, META, SIMULATED, DeviceId, in_words
from stridewise.trace.usage import KEPT_FROM, Item, Kind, Phase, Site

_HIDDEN = "Some tensors do not show their memory ({}), so they are not counted."


class _OfThread(threading.local):
    phase, if_kept = Phase.NONE, Kind.OTHER
    module = ""  # the name of the innermost module that is running
    has_a_cache = False  # a running module was given a KV cache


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
        self._caches, self._checkpointing = CacheFinder(self.inventory), Checkpointing()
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
                if is_leaf(tensor) and tensor.grad is not None:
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
        now = self._now
        if call := self._checkpointing.call:
            self._checkpointing.before_operator(call, args)
        if is_in_backward():
            now.phase = Phase.BACKWARD
            if not self._is_in_backward:
                with threads.lock:
                    self._is_in_backward = True
                    self.inventory.keep(Kind.ACTIVATIONS, Kind.OTHER)
                    after_backward(self._leave_backward)
            if torch.is_grad_enabled() or now.module:  # a checkpoint is computing again
                now.if_kept = Kind.ACTIVATIONS
                return
            if now.if_kept is Kind.ACTIVATIONS:
                with threads.lock:
                    self.inventory.keep(Kind.ACTIVATIONS)
        else:
            self._is_in_backward = False
            if now.module or (torch.is_grad_enabled() and _any_requires_grad(args)):
                now.phase = Phase.FORWARD
            else:
                now.phase = Phase.OPTIMIZER if self._is_stepping() else Phase.NONE
        now.if_kept = KEPT_FROM[now.phase]

    def after(self, operator: Operator, args: Args, result: Any) -> None:
        with threads.lock:
            self._add_results(operator, args, result)

    def _add_results(self, operator: Operator, args: Args, result: Any) -> None:
        inventory = self.inventory
        inventory.catch_up()
        for tensor in (result,) if type(result) is Tensor else tensors_in(result):
            if (storages := storages_of(tensor)) is None:
                is_dense = tensor.layout is torch.strided
                self._hidden.add(type(tensor).__name__ if is_dense else operator.name)
                continue
            for storage in storages:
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
            usage, module = self.inventory.usages[used.device], self._now.module
            is_a_peak = used.afterwards + used.temporaries > usage.peak_bytes
            rest = used.afterwards - usage.total if is_a_peak and not self._counts else 0
            site = _sites(own_and_library_line(self._thread), module)[0]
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
            inventory, now = self.inventory, self._now
            inventory.catch_up()
            site, users_site, is_kv_cache = _sites(own_and_library_line(self._thread), now.module)
            item = Item(nbytes, Kind.TEMPORARIES, site, now.module, now.if_kept)
            item.is_kv_cache, item.checkpointing = is_kv_cache, self._checkpointing.call
            if now.phase is Phase.BACKWARD and (node := running_node()) is not None:
                item.node = node_name(node)
            if (old := inventory.entries.get(id(storage))) and is_gathered(old, nbytes):
                inventory.usages[device].label(old.item, Kind.PARAMETERS)  # it was new at first
                item.kind, item.if_kept, item.module = Kind.PARAMETERS, None, old.item.module
            inventory.usages[device].add(item, now.phase, self._steps.done)
            inventory.enter(storage, item, device)
            if self.after_allocation and device == SIMULATED:
                self.after_allocation(users_site, storage.nbytes(), now.phase)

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

    @contextmanager
    def _during(self, module: Module, arguments: list[Any]) -> Iterator[None]:
        now, checkpointing = self._now, self._checkpointing
        caller, outer_switch = now.module, checkpointing.call
        is_outermost = not caller and not is_in_backward()
        if not (name := self._roles.known_name(module)) or is_outermost:
            with threads.lock, functions_off():
                self._roles.learn(module, caller)
                if is_outermost:
                    self.inventory.keep(Kind.OTHER)
                    self._roles.label_parameters()
            name = self._roles.known_name(module)
        has_returned = False
        try:
            now.module = name
            checkpointing.enter(module, name)
            if not now.has_a_cache and (given := caches_given_to(module, *arguments)):
                with self._using_caches(given):
                    yield
            else:
                yield
            has_returned = True
            if kept := caches_kept_by(module):
                with threads.lock, functions_off():
                    self._caches.mark(kept)
        finally:
            now.module = caller
            checkpointing.leave(outer_switch, has_returned=has_returned)
            if is_outermost:
                with threads.lock:
                    self.inventory.keep(Kind.ACTIVATIONS)
                if next(module.parameters(), None) is not None:
                    self._tick(Clock.MODEL, module)

    @contextmanager
    def _using_caches(self, given: list[object]) -> Iterator[None]:
        """The modules inside get parts of the same caches, so they need no search."""
        with threads.lock, functions_off():
            self._caches.mark(given)
            times = {device: usage.time for device, usage in self.inventory.usages.items()}
        self._now.has_a_cache = True
        try:
            yield
        finally:
            self._now.has_a_cache = False
            with threads.lock, functions_off():
                self._caches.mark(given)
                self._caches.mark_the_next(times)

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

    def _is_stepping(self) -> bool:
        step = self._optimizer_step
        frame: FrameType | None = sys._getframe(1) if step else None
        while frame is not None and frame.f_code is not step:
            frame = frame.f_back
        return frame is not None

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


@lru_cache(maxsize=8192)
def _sites(lines: tuple[str, int, str, int], module: str) -> tuple[Site, Site, bool]:
    """The site, the same without the library's line, and whether it makes a KV cache."""
    site = Site(lines[0], lines[1], module, lines[2], lines[3])
    return site, Site(lines[0], lines[1], module), is_in_cache_code(site)


def _any_requires_grad(args: Args) -> bool:
    return any(it.requires_grad for it in tensors_in(args))


def _is_among(storage: UntypedStorage, args: Args | list[Any]) -> bool:
    for argument in args:
        if isinstance(argument, Tensor):
            for own in storages_of(argument) or ():
                if own is storage:
                    return True
        elif isinstance(argument, (list, tuple)) and _is_among(storage, argument):
            return True
    return False
