"""Changing a thread's modes from outside its own `with` blocks."""

from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from stridewise._torch.lookup import needed_by

_FEATURE = "Watching other threads"
_CALLS_THAT_USE_MODES = ("__torch_dispatch__", "__torch_function__", "_engine_run_backward")


def uses_the_modes(frame: FrameType) -> bool:
    """Whether the call has taken modes off the stack, or will put an older stack back."""
    name = frame.f_code.co_name
    if name in ("__enter__", "__exit__"):
        return str(frame.f_globals.get("__name__")).startswith("torch.")
    return name in _CALLS_THAT_USE_MODES


@needed_by(_FEATURE)
def replace_lowest_modes(old: list[Any], new: list[Any]) -> bool:
    """The thread's own modes stay on top, where its `with` blocks expect them.

    Returns False, and changes nothing, if an old mode is off its stack at the moment.
    """
    core: Any = torch._C
    functions = [core._pop_torch_function_stack() for _ in range(core._len_torch_function_stack())]
    dispatch = [
        core._pop_torch_dispatch_stack(None) for _ in range(core._len_torch_dispatch_stack())
    ]
    modes = [*reversed(functions), *reversed(dispatch)]
    if can_replace := all(mode in modes for mode in old):
        modes = [*new, *(mode for mode in modes if mode not in old)]
    # Torch requires the mode of `set_default_device` to be lowest.
    for mode in sorted(modes, key=lambda mode: not hasattr(mode, "old_device")):
        if isinstance(mode, TorchFunctionMode):
            core._push_on_torch_function_stack(mode)
        else:
            core._push_on_torch_dispatch_stack(mode)
    for key in ("Python", "PythonTLSSnapshot"):
        include_key(key, core._len_torch_dispatch_stack() > 0)
    return can_replace


@needed_by(_FEATURE)
def include_key(name: str, is_included: bool) -> None:
    """Whether this thread's operators pass through the dispatcher's key of that name."""
    core: Any = torch._C
    core._dispatch_tls_set_dispatch_key_included(getattr(core.DispatchKey, name), is_included)
