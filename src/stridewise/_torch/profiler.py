"""Recording allocations with torch's profiler."""

import threading
from typing import Any, NamedTuple

import torch

from stridewise._torch.lookup import needed_by

# The allocators of these devices tell the profiler about each block.
PROFILED_DEVICES = ("cpu", "cuda")
_of_thread = threading.local()


@needed_by("allocations()")
def profiler_is_running() -> bool:
    is_on_in_any_thread = torch.autograd.profiler._is_profiler_enabled
    return is_on_in_any_thread or torch._C._autograd._profiler_enabled()


@needed_by("allocations()")
def start_recording_allocations() -> None:
    """Operators are left out. An event for each would take most of the time and the memory."""
    profiler = torch._C._profiler
    only_memory = (False, True, False, False, False)  # shapes, memory, stack, flops, modules
    config = profiler.ProfilerConfig(
        profiler.ProfilerState.KINETO, *only_memory, profiler._ExperimentalConfig()
    )
    activities = {profiler.ProfilerActivity.CPU}
    torch._C._autograd._prepare_profiler(config, activities)
    scopes = {profiler.RecordScope.USER_SCOPE}
    torch._C._autograd._enable_profiler(config, activities, scopes)  # type: ignore[call-arg]
    # The profiler drops an allocation on a GPU unless it is inside a range.
    _of_thread.open_range = torch._C._autograd._record_function_with_args_enter("")


@needed_by("allocations()")
def mark_in_recording(label: str) -> None:
    autograd = torch._C._autograd
    autograd._record_function_with_args_exit(autograd._record_function_with_args_enter(label))


class ProfileEvent(NamedTuple):
    time: int
    name: str
    address: int = 0
    nbytes: int = 0  # negative for a free, 0 for anything but a memory event


@needed_by("allocations()")
def stop_recording_allocations() -> list[ProfileEvent]:
    """The public summary drops addresses, without which a free cannot be matched."""
    torch._C._autograd._record_function_with_args_exit(vars(_of_thread).pop("open_range"))
    results = torch._C._autograd._disable_profiler()
    pending, events = list(results.experimental_event_tree()), []
    while pending:
        event = pending.pop()
        pending.extend(event.children)
        if event.tag == torch._C._profiler._EventType.Allocation:
            fields: Any = event.extra_fields
            if fields.device.type in PROFILED_DEVICES:
                events.append(ProfileEvent(event.start_time_ns, "", fields.ptr, fields.alloc_size))
        elif event.name:
            events.append(ProfileEvent(event.start_time_ns, event.name))
    return sorted(events)
