"""The simulation in progress. Stand-ins look it up, so that they can outlive one simulation."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stridewise.cuda.adapter.device import Device


class _OfThread(threading.local):
    device: Device | None = None  # of the patched call that this thread is in


_device: Device | None = None
of_thread = _OfThread()


def in_progress() -> Device | None:
    return _device


def _forget() -> None:
    """A forked child, such as a DataLoader's worker, cannot use CUDA. A lock may be held there."""
    if _device is not None:
        _device.machine.is_closed, _device.machine.lock = True, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def require() -> Device:
    """Another thread may end the simulation in the middle of this thread's call."""
    if (device := _device or of_thread.device) is None:
        raise RuntimeError("This belongs to simulate_cuda(), and is used outside its `with` block.")
    return device


@contextmanager
def running(device: Device) -> Iterator[None]:
    global _device
    _device = device
    try:
        yield
    finally:
        _device = None
