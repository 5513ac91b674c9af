"""What `torch.cuda.memory` asks of C++, answered by the model of the allocator.

Its Python functions stay torch's own, so they work under every name that they have.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from stridewise._torch.replaced import MEMORY_CALLS
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import Patch, setting
from stridewise.cuda.pools import Pools
from stridewise.trace.events import Action
from stridewise.trace.snapshot_writing import as_snapshot

# In torch.cuda and torch.accelerator, these are left as they are.
ANSWERED = frozenset(
    {
        *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
        *("memory_cached", "max_memory_cached", "memory_stats", "memory_stats_as_nested_dict"),
        *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "memory_summary"),
        *("reset_max_memory_allocated", "reset_max_memory_cached", "empty_cache"),
        *("mem_get_info", "get_memory_info", "memory_snapshot", "get_allocator_backend"),
        *("set_per_process_memory_fraction", "get_per_process_memory_fraction"),
        "empty_host_cache",
    }
)


def _pools() -> Pools:
    return active.require().machine.pools


def start_cuda() -> None:
    _pools().start()


def _free_and_total(_device: int = 0) -> tuple[int, int]:
    start_cuda()
    allocator = _pools().allocator
    return allocator.unreserved, allocator.total


def _fraction(_device: int) -> float:
    allocator = _pools().allocator
    return 1.0 if allocator.allowed is None else allocator.allowed / allocator.total


def _reset_peaks(_device: int) -> None:
    start_cuda()
    _pools().allocator.statistics.reset_peaks()


def _record(
    enabled: str | None,
    context: str | None,
    _stacks: str,
    most: int,
    clear: bool,
    _compile_context: bool = False,
    _annotations: bool = False,
    skipped: Sequence[str] = (),
    _records_host: bool = False,
    records_device: bool = True,
    *_: object,
) -> None:
    if enabled not in (None, "state", "all"):
        raise ValueError(f"expected enabled to be 'state', 'all', or None, not {enabled!r}")
    if unknown := set(skipped) - {*Action, "annotate"}:
        raise RuntimeError(f"Unknown TraceEntry action: {min(unknown)}")
    start_cuda()
    recorder, is_on = _pools().recorder, enabled is not None and records_device
    recorder.actions = frozenset(action for action in Action if is_on and action not in skipped)
    recorder.keeps_stacks = is_on and context is not None
    kept = recorder.events if is_on and not clear else ()
    recorder.events = deque(kept, max(min(most, sys.maxsize), 1) if enabled == "all" else 1)


def _record_in_the_old_form(
    enabled: bool, has_context: bool, most: int, _of_events: bool, _of_cpp: bool, *rest: Any
) -> None:
    _record("all" if enabled else None, "all" if has_context else None, "python", most, *rest)


def _snapshot(*_: object) -> dict[str, Any]:
    pools = _pools()
    return as_snapshot(pools.allocator, pools.recorder.events)


_ANSWERS: dict[str, Callable[..., Any]] = {
    "is ready": lambda: True,
    "start": start_cuda,
    "statistics": lambda _device: _pools().allocator.statistics.as_dict(),
    "reset peaks": _reset_peaks,
    "reset totals": lambda _device: _pools().allocator.statistics.reset_totals(),
    "empty the cache": lambda: active.require().machine.empty_cache(),
    "empty the pinned cache": lambda: _pools().pinned.empty_cache(),
    "free and total": _free_and_total,
    "set the fraction": lambda fraction, _device: _pools().allocator.allow(fraction),
    "fraction": _fraction,
    "configure": lambda text: _pools().configure(text),
    "settings": lambda: _pools().settings_text(),
    "backend": lambda: "native",
    "record": _record,
    "record in the old form": _record_in_the_old_form,
    "snapshot": _snapshot,
}
RUNTIME = SimpleNamespace(
    cudaMemGetInfo=_free_and_total, cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0
)


def _answer(job: str, *args: Any) -> Any:
    with active.require().machine.lock:
        return _ANSWERS[job](*args)


def patches() -> Iterator[Patch]:
    for job, names in MEMORY_CALLS.items():
        yield from (setting(name, partial(_answer, job)) for name in names)
