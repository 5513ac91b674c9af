"""Lends `profile`'s tracker to `allocations`, for the tensors that torch's profiler does not see.

Those are tensors that have a size and no bytes, pinned tensors, tensors of devices such as MPS,
and all tensors of other threads. A dispatch mode changes which kernels run, so in the profiler's
thread it is on only for calls that have such a tensor.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from stridewise._text.frames import own_line
from stridewise._torch.modes import function_modes, functions_off
from stridewise._torch.process import has_started_cuda, is_really_pinned
from stridewise._torch.profiler import PROFILED_DEVICES
from stridewise.memory.placement import is_hollow
from stridewise.profiling.listeners import Operators
from stridewise.profiling.outside_operators import following_other_sources
from stridewise.profiling.storages import storages_of
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.watching import Args, Operator, not_an_operator, tensors_in
from stridewise.trace.ids import DeviceId

# Each call of a mode leaves a string in Python's cache of methods, which would count as the user's.
_CALLS_PER_CLEARING = 8
_clear_type_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class UnprofiledCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tracker = Tracker(finds_growth=False, counts=_is_unprofiled)
        self.lines: set[tuple[str, int]] = set()  # all that used such a tensor
        self._operators, self._calls = Operators(self.tracker), count()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Attention layers leave their fast path under any mode, and would then allocate more."""
        original = torch.overrides.has_torch_function

        def has_torch_function(things: Any) -> bool:
            if function_modes() != [self]:
                return original(things)
            return any(
                type(it) not in (torch.Tensor, torch.nn.Parameter) for it in tensors_in(things)
            )

        with (
            patch.object(torch.overrides, "has_torch_function", has_torch_function),
            following_other_sources(self.tracker),
            self,
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if next(self._calls) % _CALLS_PER_CLEARING == 0:
            _clear_type_cache()
        if getattr(func, "__name__", "") == "__get__":  # such as `.grad`, which exists already
            return func(*args, **kwargs)
        if _any_is_unprofiled([*args, *kwargs.values()]):
            self.lines.add(own_line())
            with self._operators:
                return func(*args, **kwargs)
        if _any_is_unprofiled(result := func(*args, **kwargs)):
            self.lines.add(own_line())
            with functions_off():
                self.tracker.after(not_an_operator(), (), result)
        return result


class OtherThreads(Tracker):
    """The profiler sees one thread. A simulator tells a tracker about that thread too."""

    def __init__(self) -> None:
        # `tracemalloc` has counted the memory that a tensor borrows from NumPy.
        super().__init__(
            finds_growth=False, counts=lambda _, storage: storage.resizable() or is_hollow(storage)
        )

    def before(self, args: Args) -> None:
        """Phases do not matter here."""

    def after(self, operator: Operator, args: Args, result: Any) -> None:
        if threading.get_ident() != self._thread:
            super().after(operator, args, result)

    def allocated(self, storage: torch.UntypedStorage, device: DeviceId, nbytes: int) -> None:
        if threading.get_ident() != self._thread:
            super().allocated(storage, device, nbytes)


def _is_unprofiled(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    kind = tensor.device.type
    if kind not in PROFILED_DEVICES or storage.device.type == "meta" or is_hollow(storage):
        return True
    if not has_started_cuda():
        return False
    if kind == "cuda":
        return torch.cuda.get_allocator_backend() != "native"
    return is_really_pinned(tensor)


def _any_is_unprofiled(value: Any) -> bool:
    with functions_off():
        return any(
            _is_unprofiled(tensor, storage)
            for tensor in tensors_in(value)
            for storage in storages_of(tensor) or ()
        )
