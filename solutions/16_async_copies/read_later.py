"""Start copying a loss to the CPU now, and read its value later.

`loss` is a scalar tensor on the GPU. Return a function, read(), that returns the loss as a Python
float. Before the caller calls read(), it may queue more work on the current stream. That work may
overwrite `loss`.

>>> loss = torch.full((), 5.0, device="cuda")
>>> read = read_later(loss)
>>> torch.cuda._sleep(1_000_000_000)  # keeps the GPU busy, as the next training step would
>>> _ = loss.fill_(7.0)
>>> read()
5.0
>>> torch.cuda.current_stream().query()  # has the GPU finished? No: read() did not wait for it
False

Also checked:
- The CPU must not wait in read_later.
- read() must not wait for any work that was queued after read_later returned.
- The caller may call read_later again before it calls the first read(). It may call the read()
  functions in any order, and more than once.
- The current stream is not always the default stream.
- Do not print a tensor, and do not sleep.

You can assume: loss is float32, and does not require a gradient. Any unfinished work that computes
loss is on the current stream.
"""

from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake


def read_later(loss: torch.Tensor) -> Callable[[], float]:
    """The copy and the event are queued at once, before any later work. Only the wait is late.

    If the loss has a graph, detach() stops read() from keeping that graph alive.
    """
    value = loss.detach().to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream().record_event()

    def read() -> float:
        copied.synchronize()
        return value.item()

    return read


@also_right
def own_pinned_buffer(loss: torch.Tensor) -> Callable[[], float]:
    """copy_ into a new pinned tensor does the same as to("cpu", non_blocking=True)."""
    buffer = torch.empty((), pin_memory=True)
    buffer.copy_(loss.detach(), non_blocking=True)
    copied = torch.cuda.Event()
    copied.record()

    def read() -> float:
        copied.synchronize()
        return float(buffer)

    return read


@also_right
def through_numpy(loss: torch.Tensor) -> Callable[[], float]:
    """numpy() does not copy. So the array can be made early, if it is read after the event."""
    array = loss.detach().to("cpu", non_blocking=True).numpy()
    copied = torch.cuda.current_stream().record_event()

    def read() -> float:
        copied.synchronize()
        return float(array)

    return read


@mistake(caught_by="test_read_waits_for_the_copy")
def numpy_without_waiting(loss: torch.Tensor) -> Callable[[], float]:
    """The array uses the same pinned memory as the tensor. The copy may not have filled it yet."""
    array = loss.to("cpu", non_blocking=True).numpy()
    return lambda: float(array)


@mistake(caught_by="test_read_waits_for_the_copy")
def never_wait(loss: torch.Tensor) -> Callable[[], float]:
    """item() on a CPU tensor does not wait, so it may read before the copy has finished."""
    value = loss.to("cpu", non_blocking=True)
    return lambda: value.item()


@mistake(caught_by="test_each_read_returns_its_own_loss")
def keep_the_tensor(loss: torch.Tensor) -> Callable[[], float]:
    """This keeps the tensor, not its value. Later work overwrites it before it is read."""
    return lambda: loss.item()


@mistake(caught_by="test_read_later_does_not_wait")
def read_at_once(loss: torch.Tensor) -> Callable[[], float]:
    """The value is right, but item() makes the CPU wait before it can queue more work."""
    value = loss.item()
    return lambda: value


@mistake(caught_by="test_read_does_not_wait_for_later_work")
def clone_on_the_gpu(loss: torch.Tensor) -> Callable[[], float]:
    """The clone keeps the value. But item() on a GPU tensor waits for the whole stream."""
    kept = loss.clone()
    return lambda: kept.item()


@mistake(caught_by="test_read_does_not_wait_for_later_work")
def record_when_reading(loss: torch.Tensor) -> Callable[[], float]:
    """The event is recorded just before the wait, so it also covers all the later work."""
    value = loss.to("cpu", non_blocking=True)

    def read() -> float:
        torch.cuda.current_stream().record_event().synchronize()
        return value.item()

    return read
