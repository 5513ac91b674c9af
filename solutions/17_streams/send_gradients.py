"""Send gradients through one reused buffer, while the next gradient is computed.

For each step in range(steps), call compute(step) to get a gradient. Copy the gradient into the GPU
tensor `bucket`. Do both on the caller's stream (the stream that is current when your function is
called). Then call send(bucket) on `stream`. The code below has a race. Fix it.

>>> sent = []
>>> def compute(step):
...     return torch.full((1,), 10.0 + step, device="cuda")
>>> def send(bucket):
...     torch.cuda._sleep(1_000_000_000)  # a slow network: the bucket is read late
...     sent.append(bucket.clone())
>>> bucket = torch.empty(1, device="cuda")
>>> _ = send_gradients(compute, send, 3, bucket, torch.cuda.Stream())
>>> _ = bucket.zero_()  # the caller may overwrite the bucket at once
>>> torch.cuda.synchronize()
>>> torch.cat(sent).tolist()
[10.0, 11.0, 12.0]

Also checked:
- The CPU must not wait.
- Each send must be able to run during the next compute. Either of the two may be the slower one.
- Pass `bucket` itself to send, and no other tensor.
- As soon as you return, the caller may overwrite the bucket on its own stream.
- The caller's stream is not always the default stream.

You can assume: steps is at least 1. send launches work that reads the bucket. Your return value is
ignored.
"""

import time
from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake

Compute = Callable[[int], torch.Tensor]
Send = Callable[[torch.Tensor], object]


def send_gradients(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """The caller's stream waits as late as possible. The copy into the bucket must wait for the
    previous send, but compute does not need to wait. The last wait is in a `finally` clause,
    because a send may still be running when compute raises an error.
    """
    caller = torch.cuda.current_stream()
    try:
        for step in range(steps):
            gradient = compute(step)
            caller.wait_stream(stream)
            bucket.copy_(gradient)
            stream.wait_stream(caller)
            with torch.cuda.stream(stream):
                send(bucket)
    finally:
        caller.wait_stream(stream)


@also_right
def with_two_events(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """Each wait uses the latest record() of its event. In the first step, `sent` has not been
    recorded yet, so that wait does nothing.
    """
    filled, sent = torch.cuda.Event(), torch.cuda.Event()
    try:
        for step in range(steps):
            gradient = compute(step)
            sent.wait()
            bucket.copy_(gradient)
            filled.record()
            filled.wait(stream)
            with torch.cuda.stream(stream):
                send(bucket)
            sent.record(stream)
    finally:
        sent.wait()


@mistake(caught_by="test_the_refill_waits_for_the_send", starter=True)
def one_way(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """The caller's stream never waits for a send. If a send is slower than a compute, the bucket is
    refilled while the send still reads it.
    """
    for step in range(steps):
        gradient = compute(step)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)


@mistake(caught_by="test_the_refill_waits_for_the_send")
def print_each_gradient(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """The print waits for the caller's stream, but the send is on the other stream."""
    for step in range(steps):
        gradient = compute(step)
        print(gradient)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)
    torch.cuda.current_stream().wait_stream(stream)


@mistake(caught_by="test_the_refill_waits_for_the_send")
def sleep_before_the_refill(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """A sleep does not wait for the send. If the send takes longer, the refill comes too early."""
    for step in range(steps):
        gradient = compute(step)
        time.sleep(0.02)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)
    torch.cuda.current_stream().wait_stream(stream)


@mistake(caught_by="test_the_work_is_where_it_belongs")
def send_a_clone(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """clone() reads the bucket too. So the clone has the same race with the next refill."""
    for step in range(steps):
        gradient = compute(step)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket.clone())
    torch.cuda.current_stream().wait_stream(stream)


@mistake(caught_by="test_the_send_waits_for_the_fill")
def the_other_way_only(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """`stream` never waits for the caller, so a send may read the bucket before it is filled."""
    for step in range(steps):
        gradient = compute(step)
        torch.cuda.current_stream().wait_stream(stream)
        bucket.copy_(gradient)
        with torch.cuda.stream(stream):
            send(bucket)
    torch.cuda.current_stream().wait_stream(stream)


@mistake(caught_by="test_the_caller_waits_for_the_last_send")
def forget_the_last_send(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """Nothing waits for the last send. The caller may overwrite the bucket while that send still
    reads it.
    """
    for step in range(steps):
        gradient = compute(step)
        torch.cuda.current_stream().wait_stream(stream)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)


@mistake(caught_by="test_any_stream_may_call")
def assume_the_default_stream(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """All the waits use the default stream, but the caller may be on another stream."""
    caller = torch.cuda.default_stream()
    for step in range(steps):
        gradient = compute(step)
        caller.wait_stream(stream)
        bucket.copy_(gradient)
        stream.wait_stream(caller)
        with torch.cuda.stream(stream):
            send(bucket)
    caller.wait_stream(stream)


@mistake(caught_by="test_the_bucket_keeps_its_memory")
def assign_to_data(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """This copies nothing. The bucket now uses the storage of the gradient, and older views of the
    bucket still show the old values.
    """
    caller = torch.cuda.current_stream()
    for step in range(steps):
        gradient = compute(step)
        caller.wait_stream(stream)
        bucket.data = gradient
        stream.wait_stream(caller)
        with torch.cuda.stream(stream):
            send(bucket)
    caller.wait_stream(stream)


@mistake(caught_by="test_the_host_never_waits")
def synchronize_everywhere(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """There is no race, but the CPU waits in every step, and cannot queue more work."""
    for step in range(steps):
        gradient = compute(step)
        torch.cuda.synchronize()
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)
    torch.cuda.current_stream().wait_stream(stream)


@mistake(caught_by="test_a_send_overlaps_the_next_compute")
def wait_straight_after_the_send(
    compute: Compute, send: Send, steps: int, bucket: torch.Tensor, stream: torch.cuda.Stream
) -> None:
    """This is safe, but the next compute waits for the send. The two streams never run at the same
    time, so one stream would be just as fast.
    """
    for step in range(steps):
        gradient = compute(step)
        bucket.copy_(gradient)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            send(bucket)
        torch.cuda.current_stream().wait_stream(stream)
