"""Copy several GPU tensors to the CPU, so that they are safe to read.

Return a list of CPU tensors, one for each GPU tensor in `tensors`. The caller reads them at once.
The code below was right until someone added non_blocking=True. Keep that argument, and fix the bug.

>>> torch.cuda._sleep(1_000_000_000)  # keeps the GPU busy for a while
>>> x = torch.ones(2, device="cuda")  # this work is queued, and has not run yet
>>> results_to_host([x + 1, x + 2])
[tensor([2., 2.]), tensor([3., 3.])]

Also checked:
- Each result has the shape, dtype and values of its GPU tensor.
- The CPU may wait only after all the copies are queued.
- The CPU waits only for the current stream, which is not always the default stream. Do not call
  torch.cuda.synchronize(), because it also waits for the program's other streams.
- Do not print a tensor, and do not sleep.

You can assume: the list is not empty, and no tensor requires a gradient. Any unfinished work that
computes the tensors is on the current stream.
"""

import time

import torch

from stridewise.course import also_right, mistake


def results_to_host(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """A stream runs its work in order. So one wait, after the last copy, covers every copy."""
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream().synchronize()
    return results


@also_right
def own_buffers_and_an_event(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The event is recorded after the last copy, so a wait for it covers every copy."""
    results = [torch.empty(t.shape, dtype=t.dtype, pin_memory=True) for t in tensors]
    for result, tensor in zip(results, tensors, strict=True):
        result.copy_(tensor, non_blocking=True)
    copied = torch.cuda.Event()
    copied.record()
    copied.synchronize()
    return results


@mistake(caught_by="test_the_results_are_ready_to_read", starter=True)
def no_wait(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The CPU tensors exist at once, but the copies fill them later. The caller reads too early."""
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]


@mistake(caught_by="test_the_results_are_ready_to_read")
def wait_first(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The wait covers only the work that computes the tensors. The copies are queued after the
    wait, so nothing waits for them.
    """
    torch.cuda.current_stream().synchronize()
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]


@mistake(caught_by="test_the_results_are_ready_to_read")
def sleep_a_little(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """A sleep does not wait for the copies. If the queued work takes longer than the sleep, the
    values are wrong.
    """
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    time.sleep(0.02)
    return results


@mistake(caught_by="test_the_results_are_ready_to_read")
def the_stream_waits(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Event.wait() makes a stream wait. But the CPU reads the results, and it does not wait."""
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    copied = torch.cuda.Event()
    copied.record()
    copied.wait()
    return results


@mistake(caught_by="test_it_neither_prints_nor_sleeps")
def print_one(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Printing a GPU tensor makes the CPU wait for the current stream. The bug returns when someone
    removes the print.
    """
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    print(tensors[:1])
    return results


@mistake(caught_by="test_it_does_not_wait_for_the_whole_device")
def wait_for_the_device(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """This is safe, but the CPU also waits for other streams, which do not use these tensors."""
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.synchronize()
    return results


@mistake(caught_by="test_every_copy_is_queued_before_the_wait")
def one_at_a_time(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """This is safe, but the CPU waits after every copy. Each time, the GPU has no work to do."""
    return [tensor.cpu() for tensor in tensors]


@mistake(caught_by="test_every_copy_is_queued_before_the_wait")
def into_pageable_memory(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The results are not pinned. The GPU cannot write to such memory by itself, so each copy may
    make the CPU wait, even with non_blocking=True.
    """
    results = [torch.empty(t.shape, dtype=t.dtype).copy_(t, non_blocking=True) for t in tensors]
    torch.cuda.current_stream().synchronize()
    return results


@mistake(caught_by="inputs")
def wait_for_the_default_stream_too(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The default stream is not always the current stream. So the second wait can make the CPU wait
    for work that the results do not need.
    """
    results = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream().synchronize()
    torch.cuda.default_stream().synchronize()
    return results


@mistake(caught_by="test_each_call_has_its_own_results")
def reuse_the_buffers(tensors: list[torch.Tensor], buffers: dict = {}) -> list[torch.Tensor]:  # noqa: B006
    """Every call uses the same pinned buffers, so it overwrites the results of the last call."""
    results = []
    for i, tensor in enumerate(tensors):
        if (key := (i, tensor.shape, tensor.dtype)) not in buffers:
            buffers[key] = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        results.append(buffers[key].copy_(tensor, non_blocking=True))
    torch.cuda.current_stream().synchronize()
    return results
