"""`profile`: what is alive at the peak, and what grows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from stridewise._torch.process import compiler_off, subclasses_allowed
from stridewise.profiling.listeners import Operators, following_other_threads
from stridewise.profiling.outside_operators import following_other_sources
from stridewise.profiling.report import Profile
from stridewise.profiling.tracker import Tracker
from stridewise.trace.ids import CPU, META, DeviceId, in_words


def profile(device: str | torch.device | None = None) -> AbstractContextManager[Profile]:
    """Find the peak of the memory that tensors use in a `with` block, and what was alive then.

    The peak includes the tensors that existed before the block. It works for tensors on the CPU, on
    the meta device, on a real GPU and on the GPU of `simulate_cuda`, and for fake tensors. The
    report is about the GPU if the block uses one. To choose the device yourself, pass `device`,
    such as `"cpu"`. If you name a GPU that has no tensors, you get a `RuntimeError`.

    The result prints as a report, and `show` draws it. It has these attributes:

    - `peak_bytes`: the largest number of bytes that were in use at the same time.
    - `at_peak`: a list of what was alive at the peak, with the largest row first. A row has the
      attributes `nbytes`, `kind`, `module`, `filename` and `lineno`. The kinds are `"parameters"`,
      `"gradients"`, `"optimizer state"`, `"activations"`, `"temporaries"` and `"other"`. Input data
      and buffers are `"other"`. `is_kv_cache` is True for the rows of a KV cache.
    - `growth`: a list of the same rows, for the memory that grows from step to step. Here, `nbytes`
      is the growth in one step, and `holder` names the variable that holds the memory. Growth can
      be seen after three steps.
    - `step()`: call it at the end of each iteration of your loop. If you never call it, each step
      of the optimizer ends an iteration. If there is no optimizer, each call of the model does.

    The profile sees the tensors that operations return, on every thread. It does not see NumPy
    arrays. It sees the memory that an operation uses only while it runs on a real GPU, but not on
    the CPU. `allocations` sees both.

    >>> with sw.profile("meta") as found:
    ...     layer = torch.nn.Linear(1024, 1024, bias=False, device="meta")
    ...     layer(torch.ones(8, 1024, device="meta")).sum().backward()
    >>> [(row.kind, row.nbytes) for row in found.at_peak if row.module == "Linear"][:1]
    [('gradients', 4194304)]
    """
    if device is None:
        return profiling(Tracker())
    return profiling_a_used_device(Tracker(device_named(device)))


def device_named(device: str | torch.device) -> DeviceId:
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f'{device!r} is not a device. Give one such as "cpu" or "cuda".') from None
    return DeviceId(parsed.type, 0 if parsed.type == "cpu" else parsed.index or 0)


@contextmanager
def profiling(tracker: Tracker, existing: list[Any] | None = None) -> Iterator[Profile]:
    """`existing` stands in for the search of the whole process, which takes a moment."""
    with tracking(tracker):
        tracker.add_existing(existing)
        del existing
        result = Profile(tracker)
        try:
            yield result
        finally:
            result.finish()


@contextmanager
def profiling_a_used_device(tracker: Tracker) -> Iterator[Profile]:
    """A peak of 0 on an accelerator means that the work went somewhere else."""
    with profiling(tracker) as result:
        yield result
    device = result.findings.device
    if not result.peak_bytes and device not in (CPU, META):
        raise RuntimeError(
            f"No tensor was on {in_words(device)}, so there is no peak to report. Check which "
            "device your code chooses, or leave out `device` to measure the device that it uses."
        )


@contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(tracker.following())
        stack.enter_context(following_other_sources(tracker))
        stack.enter_context(following_other_threads(tracker))
        if tracker.block_size is None:
            stack.enter_context(compiler_off(tracker.note_compiled_code))
            stack.enter_context(subclasses_allowed())
            stack.enter_context(Operators(tracker))
        yield
