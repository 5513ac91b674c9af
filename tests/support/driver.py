"""Torch's calls on streams and events, as the null GPU logs them. See `trials/on_null_gpu.py`."""

import ctypes
import sys
from collections import defaultdict, namedtuple
from contextlib import contextmanager

Call = namedtuple("Call", "name stream event")

_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None
IS_NULL_GPU = hasattr(_LIBRARY, "null_gpu_start_log")
# A copy into pageable memory returns only when the bytes have arrived.
BLOCKING = {"cudaStreamSynchronize", "cudaEventSynchronize", "cudaDeviceSynchronize"}
BLOCKING |= {"cudaMemcpy", "pageable download"}


@contextmanager
def logged():
    """Gives a list, which has the calls when the block has ended."""
    calls = []
    _LIBRARY.null_gpu_stop_log.restype = ctypes.c_char_p
    _LIBRARY.null_gpu_start_log()
    try:
        yield calls
    finally:
        for line in _LIBRARY.null_gpu_stop_log().decode().splitlines():
            name, stream, event = line.split(",")
            calls.append(Call(name, int(stream), int(event)))


@contextmanager
def busy():
    """Every query says that the work has not finished."""
    _LIBRARY.null_gpu_set_busy(True)
    try:
        yield
    finally:
        _LIBRARY.null_gpu_set_busy(False)


def flags_of(stream):
    flags = ctypes.c_uint()
    _LIBRARY.cudaStreamGetFlags(ctypes.c_void_p(stream.cuda_stream), ctypes.byref(flags))
    return flags.value


def blocks(calls):
    return any(call.name in BLOCKING for call in calls)


def order_of(calls):
    """For each kernel or copy: its stream, and the numbers of those that must finish before it.

    This is what NVIDIA's documentation says that the calls mean.
    """
    before, events, waited_for, work = defaultdict(set), {}, set(), []
    for name, stream, event in calls:
        if name == "kernel" or name.endswith("load") or name.startswith("copy"):
            work.append((stream, before[stream] | waited_for))
            before[stream] |= {len(work) - 1, *waited_for}
        if name == "cudaEventRecord":
            events[event] = set(before[stream])
        elif name == "cudaStreamWaitEvent":
            before[stream] |= events[event]
        elif name == "cudaEventSynchronize":
            waited_for |= events[event]
        elif name == "cudaDeviceSynchronize":
            waited_for |= set(range(len(work)))
        elif name in BLOCKING:
            waited_for |= before[stream]
    return work
