"""Report each loss one step late, so that the GPU always has work.

Taking an item from `losses` queues one training step on the current stream, and gives you that
step's loss. Write a generator that yields every loss, in order, as a Python float. Yield loss k
after you take step k + 1 (if it exists), and before step k + 2.

>>> def losses():
...     loss = torch.zeros((), device="cuda")
...     for step in (1, 2, 3):
...         print("queued step", step)
...         yield loss.fill_(step * 10)  # every step overwrites the same tensor
>>> for value in one_step_late(losses()):
...     print("loss", value)
queued step 1
queued step 2
loss 10.0
queued step 3
loss 20.0
loss 30.0

Also checked:
- The CPU may wait for loss k only after you have taken step k + 1 from `losses`.
- When the CPU waits for loss k, it must not also wait for the work of step k + 1. When no step is
  left, the CPU may wait for everything.
- You can loop over `losses` only once. The next step may overwrite the tensor of the previous loss.
- The current stream is not always the default stream.
- Do not print a tensor, and do not sleep.

You can assume: there is at least one step. Each loss is a float32 scalar tensor on the GPU, and
does not require a gradient.
"""

import time
from collections.abc import Iterable, Iterator

import torch

from stridewise.course import also_right, mistake


def one_step_late(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The copy of each loss is queued right after its step, and has its own event. So the CPU can
    wait for one loss, and not for the step that follows. detach() keeps the copy out of the
    graph, if the loss has a graph.
    """
    in_flight = []

    def oldest() -> float:
        value, copied = in_flight.pop(0)
        copied.synchronize()
        return value.item()

    for loss in losses:
        value = loss.detach().to("cpu", non_blocking=True)
        copied = torch.cuda.Event()
        copied.record()
        in_flight.append((value, copied))
        if len(in_flight) == 2:
            yield oldest()
    if in_flight:
        yield oldest()


@also_right
def double_buffered(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """Two pinned buffers are used in turn. The CPU reads one while a copy fills the other."""
    buffers = [torch.empty((), pin_memory=True) for _ in range(2)]
    events = [torch.cuda.Event() for _ in range(2)]
    k = -1
    for k, loss in enumerate(losses):
        buffers[k % 2].copy_(loss.detach(), non_blocking=True)
        events[k % 2].record()
        if k > 0:
            events[(k - 1) % 2].synchronize()
            yield buffers[(k - 1) % 2].item()
    if k >= 0:
        events[k % 2].synchronize()
        yield buffers[k % 2].item()


@also_right
def through_numpy(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """numpy() does not copy. So the array can be made early, if it is read after the event."""
    in_flight = []
    for loss in losses:
        array = loss.detach().to("cpu", non_blocking=True).numpy()
        in_flight.append((array, torch.cuda.current_stream().record_event()))
        if len(in_flight) == 2:
            array, copied = in_flight.pop(0)
            copied.synchronize()
            yield float(array)
    for array, copied in in_flight:
        copied.synchronize()
        yield float(array)


@mistake(caught_by="test_no_loss_is_read_too_early")
def assume_it_has_arrived(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The CPU has queued another step, but that does not mean that the GPU has finished the copy.
    The CPU may read the loss too early.
    """
    held = []
    for loss in losses:
        held.append(loss.to("cpu", non_blocking=True))
        if len(held) == 2:
            yield held.pop(0).item()
    torch.cuda.current_stream().synchronize()
    for value in held:
        yield value.item()


@mistake(caught_by="test_no_loss_is_read_too_early")
def sleep_first(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """A sleep does not wait for the copy. If a step takes longer than the sleep, the CPU reads the
    loss too early.
    """
    held = []
    for loss in losses:
        held.append(loss.to("cpu", non_blocking=True))
        if len(held) == 2:
            time.sleep(0.02)
            yield held.pop(0).item()
    torch.cuda.current_stream().synchronize()
    for value in held:
        yield value.item()


@mistake(caught_by="test_no_loss_is_read_too_early")
def one_buffer(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """While the CPU reads the buffer, the copy of the next loss may be writing to that buffer."""
    buffer = torch.empty((), pin_memory=True)
    events = [torch.cuda.Event() for _ in range(2)]
    k = -1
    for k, loss in enumerate(losses):
        buffer.copy_(loss, non_blocking=True)
        events[k % 2].record()
        if k > 0:
            events[(k - 1) % 2].synchronize()
            yield buffer.item()
    if k >= 0:
        events[k % 2].synchronize()
        yield buffer.item()


@mistake(caught_by="test_a_loss_may_be_overwritten")
def keep_the_tensor(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """This keeps the tensor, not its value. The next step overwrites it before it is read."""
    held = []
    for loss in losses:
        held.append(loss)
        if len(held) == 2:
            yield held.pop(0).item()
    for value in held:
        yield value.item()


@mistake(caught_by="test_it_runs_one_step_ahead")
def read_at_once(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """item() waits at once. So the GPU has no work while the CPU reports the loss and launches the
    next step.
    """
    for loss in losses:
        yield loss.item()


@mistake(caught_by="test_it_runs_one_step_ahead")
def read_at_the_end(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """No loss is reported until all the training steps have been queued."""
    kept = [loss.clone() for loss in losses]
    for loss in kept:
        yield loss.item()


@mistake(caught_by="test_it_neither_prints_nor_sleeps")
def print_the_newest(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The print makes the read safe, but only because the CPU waits for the whole stream."""
    held = []
    for loss in losses:
        held.append(loss.to("cpu", non_blocking=True))
        if len(held) == 2:
            print(loss)
            yield held.pop(0).item()
    torch.cuda.current_stream().synchronize()
    for value in held:
        yield value.item()


@mistake(caught_by="test_it_does_not_wait_for_the_next_step")
def item_a_step_later(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The loss is old, but item() queues its copy now, after the new step. So the CPU waits for the
    new step too.
    """
    held = []
    for loss in losses:
        held.append(loss.clone())
        if len(held) == 2:
            yield held.pop(0).item()
    for value in held:
        yield value.item()


@mistake(caught_by="test_it_does_not_wait_for_the_next_step")
def wait_for_the_device(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """torch.cuda.synchronize() also waits for the step that was just queued."""
    held = []
    for loss in losses:
        held.append(loss.to("cpu", non_blocking=True))
        if len(held) == 2:
            torch.cuda.synchronize()
            yield held.pop(0).item()
    torch.cuda.current_stream().synchronize()
    for value in held:
        yield value.item()


@mistake(caught_by="test_it_does_not_wait_for_the_next_step")
def one_event(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The second record() moves the event to after the new step, so the CPU waits for that step."""
    buffers = [torch.empty((), pin_memory=True) for _ in range(2)]
    copied = torch.cuda.Event()
    k = -1
    for k, loss in enumerate(losses):
        buffers[k % 2].copy_(loss, non_blocking=True)
        copied.record()
        if k > 0:
            copied.synchronize()
            yield buffers[(k - 1) % 2].item()
    if k >= 0:
        copied.synchronize()
        yield buffers[k % 2].item()


@mistake(caught_by="test_it_takes_the_next_step_before_it_waits")
def read_now_yield_later(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """The loss is yielded late, but cpu() waits for the loss before the next step is queued."""
    held = []
    for loss in losses:
        held.append(loss.cpu())
        if len(held) == 2:
            yield held.pop(0).item()
    for value in held:
        yield value.item()


@mistake(caught_by="inputs")
def drop_a_last_loss_of_zero(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """`if previous:` tests the value of the tensor, and not whether there is a tensor. So a last
    loss of 0.0 is never yielded. Write `if previous is not None:`.
    """
    previous = copied = None
    for loss in losses:
        value = loss.to("cpu", non_blocking=True)
        event = torch.cuda.current_stream().record_event()
        if previous is not None:
            copied.synchronize()
            yield previous.item()
        previous, copied = value, event
    torch.cuda.current_stream().synchronize()
    if previous:
        yield previous.item()


@mistake(caught_by="test_two_generators_are_independent")
def one_list_for_all_calls(
    losses: Iterable[torch.Tensor],
    in_flight: list = [],  # noqa: B006
) -> Iterator[float]:
    """Python makes a default argument only once. So two generators use the same list."""

    def oldest() -> float:
        value, copied = in_flight.pop(0)
        copied.synchronize()
        return value.item()

    in_flight.clear()
    for loss in losses:
        value = loss.to("cpu", non_blocking=True)
        in_flight.append((value, torch.cuda.current_stream().record_event()))
        if len(in_flight) == 2:
            yield oldest()
    if in_flight:
        yield oldest()


@mistake(caught_by="test_every_loss_is_yielded")
def look_at_the_first_loss(losses: Iterable[torch.Tensor]) -> Iterator[float]:
    """Looking at the first loss takes it out of `losses`. The loop starts at the second loss."""
    dtype = next(iter(losses)).dtype
    for loss in losses:
        yield loss.to(dtype).item()
