"""Lends `profile`'s tracker to `allocations`, for tensors that have a size and no bytes.

Torch's profiler does not see those. A dispatch mode changes which kernels run, so it is on only for
calls that have such a tensor.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from stridewise._text.frames import own_line
from stridewise._torch.modes import function_modes, functions_off
from stridewise.memory.placement import is_hollow
from stridewise.profiling.listeners import Operators
from stridewise.profiling.storages import storages_of
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.watching import Args, tensors_in

# Each call of a mode leaves a string in Python's cache of methods, which would count as the user's.
_CALLS_PER_CLEARING = 8
_clear_type_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class BytelessCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tracker = Tracker(finds_growth=False, counts=_is_byteless)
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

        with patch.object(torch.overrides, "has_torch_function", has_torch_function), self:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if next(self._calls) % _CALLS_PER_CLEARING == 0:
            _clear_type_cache()
        if getattr(func, "__name__", "") == "__get__":  # such as `.grad`, which exists already
            return func(*args, **kwargs)
        if _any_is_byteless([*args, *kwargs.values()]):
            self.lines.add(own_line())
            with self._operators:
                return func(*args, **kwargs)
        if _any_is_byteless(result := func(*args, **kwargs)):
            self.lines.add(own_line())
            with functions_off():
                self.tracker.after("", (), result)
        return result


def _is_byteless(storage: torch.UntypedStorage) -> bool:
    return storage.device.type == "meta" or is_hollow(storage)


def _any_is_byteless(value: Any) -> bool:
    with functions_off():
        storages = (part for tensor in tensors_in(value) for part in storages_of(tensor) or ())
        return any(map(_is_byteless, storages))
