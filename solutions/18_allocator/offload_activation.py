"""Copy a tensor to the CPU on a side stream, so that the caller can free it at once.

Return a CPU copy of the activation x, with the same shape and dtype. Run the copy on `stream`. The
code below waits correctly for x, but some results contain the values of another tensor. Fix the
bug.

>>> x, stream = torch.ones(3, device="cuda"), torch.cuda.Stream()
>>> on_cpu = offload_activation(x, stream)
>>> del x  # the copy may not have run yet
>>> zeros = torch.zeros(3, device="cuda")  # must not change what the copy reads
>>> stream.synchronize()
>>> on_cpu
tensor([1., 1., 1.])

Also checked:
- The current stream may still be computing x when you are called.
- The current stream is not always the default stream. It is still current when you return.
- Kernels that the caller launches later do not wait for the copy.
- The CPU never waits: no synchronize, print or sleep.
- After you return, you keep no GPU memory allocated.

You can assume: x is a contiguous GPU tensor, or a contiguous slice of a GPU tensor. x was allocated
on the current stream. The caller never writes to x again. The caller synchronizes `stream` before
it reads the result.
"""

import time

import torch

from stridewise.course import also_right, mistake


def offload_activation(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The wait makes the copy start after x is computed. record_stream stops the allocator from
    reusing the block of x until the copy has finished.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    x.record_stream(stream)
    return host


@also_right
def record_first(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """record_stream only marks the block. The allocator looks at the mark when x is freed. So the
    call may come before the copy.
    """
    x.record_stream(stream)
    host = torch.empty(x.shape, dtype=x.dtype, pin_memory=True)
    stream.wait_event(torch.cuda.current_stream().record_event())
    with torch.cuda.stream(stream):
        return host.copy_(x, non_blocking=True)


@mistake(caught_by="test_x_can_be_freed_at_once", starter=True)
def trusts_the_queue(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """A queued copy knows only the address of x. It does not keep x alive, so a new tensor can get
    the block of x before the copy has run.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    return host


@mistake(caught_by="test_x_can_be_freed_at_once")
def records_the_callers_stream(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The block of x already belongs to the current stream, so this record_stream call does
    nothing.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    x.record_stream(torch.cuda.current_stream())
    return host


@mistake(caught_by="test_x_can_be_freed_at_once")
def clones_on_the_side_stream(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The copy now reads a clone. But to make the clone, `stream` must read x, and x may be freed
    before that read.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.clone().to("cpu", non_blocking=True)
    return host


@mistake(caught_by="test_x_can_be_freed_at_once")
def prints(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The print waits for the current stream. But the copy runs on `stream`, so the
    race remains.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    print(x)
    return host


@mistake(caught_by="test_x_can_be_freed_at_once")
def sleeps(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The copy usually finishes during the sleep. But nothing guarantees that, so the
    race remains.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    time.sleep(0.02)
    return host


@mistake(caught_by="test_the_copy_waits_for_x")
def records_instead_of_waiting(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """record_stream makes no stream wait, so the copy can start before x is computed."""
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    x.record_stream(stream)
    return host


@mistake(caught_by="test_the_host_is_not_blocked")
def synchronizes(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """This is safe, but the CPU cannot launch any work while the copy runs."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    return host


@mistake(caught_by="test_the_host_is_not_blocked")
def into_pageable_memory(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The destination is not pinned, so the CPU may wait for the copy, even with
    non_blocking=True.
    """
    host = torch.empty(x.shape, dtype=x.dtype)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host.copy_(x, non_blocking=True)
    x.record_stream(stream)
    return host


@mistake(caught_by="test_the_caller_does_not_wait_for_the_copy")
def waits_back_at_once(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """This is safe, but the caller's next kernel waits for the copy. So the copy
    overlaps nothing.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    return host


@mistake(caught_by="test_the_device_memory_is_released")
def keeps_x_alive(x: torch.Tensor, stream: torch.cuda.Stream) -> torch.Tensor:
    """The result keeps x alive. That is safe while the result exists, but it saves no
    GPU memory.
    """
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        host = x.to("cpu", non_blocking=True)
    host.source = x
    return host


@mistake(caught_by="test_each_call_has_its_own_result")
def reuses_a_pinned_buffer(
    x: torch.Tensor,
    stream: torch.cuda.Stream,
    buffers: dict = {},  # noqa: B006
) -> torch.Tensor:
    """All the results of one shape and dtype use the same buffer. Each copy overwrites the last."""
    if (key := (x.shape, x.dtype)) not in buffers:
        buffers[key] = torch.empty(x.shape, dtype=x.dtype, pin_memory=True)
    x.record_stream(stream)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        return buffers[key].copy_(x, non_blocking=True)
