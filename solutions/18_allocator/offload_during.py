"""Copy a tensor to the CPU during other work, without reserving more memory in each call.

Call `produce()` once to get a GPU tensor, and then call `compute()` once. Return a CPU copy of the
tensor, copied on `stream`. The code below has no race. But when the GPU is far behind the CPU,
every call reserves another block. Fix the bug.

>>> def produce():
...     return torch.ones(2**18, device="cuda")  # 1 MiB
>>> def compute():
...     torch.cuda._sleep(20_000_000)  # slow work, so the GPU falls behind
>>> stream = torch.cuda.Stream()
>>> results = [offload_during(produce, compute, stream)]
>>> reserved = torch.cuda.memory_reserved()
>>> results += [offload_during(produce, compute, stream) for _ in range(4)]
>>> torch.cuda.memory_reserved() > reserved  # the later calls reuse the block
False
>>> stream.synchronize()
>>> results[-1][:3]
tensor([1., 1., 1.])

Also checked:
- When you return, the GPU tensor is freed, and its block can be reused at once.
- `compute` and the caller may allocate tensors of their own.
- The copy overlaps the kernels of `compute`: neither waits for the other. Work that is launched
  after `compute` may wait for the copy.
- `produce` and `compute` run on the caller's stream, which is not always the default stream. That
  stream is still current when you return.
- The CPU never waits: no synchronize, empty_cache, print or sleep.

You can assume: `produce` returns a new contiguous tensor, and nothing else refers to that tensor.
Its kernels may still be queued. The caller synchronizes `stream` before it reads the result.
"""

import time
from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake


def offload_during(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """x stays alive until the function returns. Before that, the caller's stream is told to wait
    for the copy. So the kernels of the next tensor that gets the block are queued after the copy.
    The wait comes after compute(), so the kernels of compute() overlap the copy.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    caller.wait_stream(stream)
    return host


@also_right
def with_events(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """An event marks the point at which x is ready. The copy waits only for that event. So the copy
    can be launched after compute(), and still overlap the kernels of compute().
    """
    x = produce()
    ready = torch.cuda.current_stream().record_event()
    compute()
    stream.wait_event(ready)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    stream.record_event().wait()
    del x
    return host


@also_right
def resizes_the_storage(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """Resizing the storage to 0 bytes frees its block, even while x still exists."""
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    caller.wait_stream(stream)
    x.untyped_storage().resize_(0)
    return host


@mistake(caught_by="test_reserved_memory_does_not_grow", starter=True)
def records_the_stream(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """After record_stream, the allocator holds the block until the GPU has really finished the
    copy. The CPU is far ahead of the GPU, so each call needs a new block.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    x.record_stream(stream)
    compute()
    return host


@mistake(caught_by="test_reserved_memory_does_not_grow")
def records_and_waits(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """The wait makes record_stream unnecessary. But the allocator does not know about the wait, so
    it still holds the block.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    caller.wait_stream(stream)
    x.record_stream(stream)
    return host


@mistake(caught_by="test_the_block_is_not_reused_too_soon")
def only_drops_the_record(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """Reserved memory does not grow, but only because the block is reused while the copy still
    reads it.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    return host


@mistake(caught_by="test_the_block_is_not_reused_too_soon")
def frees_before_the_wait(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """x is freed before the wait. A tensor in compute() can get the block of x, and the kernels of
    compute() are queued before the wait.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    del x
    compute()
    caller.wait_stream(stream)
    return host


@mistake(caught_by="test_the_block_is_not_reused_too_soon")
def prints(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """The print waits for the caller's stream. But the copy runs on `stream`, so the
    race remains.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    print(x.sum())
    return host


@mistake(caught_by="test_the_block_is_not_reused_too_soon")
def sleeps(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """A sleep only lets time pass. It does not wait for the copy, so the race remains."""
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    time.sleep(0.02)
    return host


@mistake(caught_by="test_the_copy_waits_for_the_tensor")
def never_waits_for_x(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """The wait at the end protects the block. But nothing makes the copy wait until x
    is computed.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    caller.wait_stream(stream)
    return host


@mistake(caught_by="test_the_copy_overlaps_compute")
def waits_before_compute(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """This is safe, and reserved memory does not grow. But the kernels of compute() wait for the
    copy, so nothing overlaps.
    """
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    caller.wait_stream(stream)
    compute()
    return host


@mistake(caught_by="test_the_host_is_not_blocked")
def synchronizes(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """Reserved memory does not grow, but only because the CPU waits for the GPU in every call."""
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    compute()
    torch.cuda.synchronize()
    return host


@mistake(caught_by="inputs")
def always_float32(
    produce: Callable[[], torch.Tensor], compute: Callable[[], None], stream: torch.cuda.Stream
) -> torch.Tensor:
    """Without a dtype, torch.empty makes a float32 tensor. copy_ then converts the values."""
    caller = torch.cuda.current_stream()
    x = produce()
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        host = torch.empty(x.shape, pin_memory=True).copy_(x, non_blocking=True)
    compute()
    caller.wait_stream(stream)
    return host


@mistake(caught_by="test_each_call_has_its_own_result")
def reuses_a_pinned_buffer(
    produce: Callable[[], torch.Tensor],
    compute: Callable[[], None],
    stream: torch.cuda.Stream,
    buffers: dict = {},  # noqa: B006
) -> torch.Tensor:
    """All the results of one shape and dtype use the same buffer. Each copy overwrites the last."""
    caller = torch.cuda.current_stream()
    x = produce()
    if (key := (x.shape, x.dtype)) not in buffers:
        buffers[key] = torch.empty(x.shape, dtype=x.dtype, pin_memory=True)
    stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        buffers[key].copy_(x, non_blocking=True)
    compute()
    caller.wait_stream(stream)
    return buffers[key]
