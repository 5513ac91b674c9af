"""Copy the next batch to the GPU while the training loop works on the current batch.

`batches` is an iterable of pinned CPU tensors. Return an iterator (for example, a generator) that
yields a GPU copy of each batch, in order. The code that uses your iterator is called the consumer.

>>> batches = [torch.full((2,), value).pin_memory() for value in (1.0, 2.0, 3.0, 4.0)]
>>> sums = []
>>> for batch in prefetch(batches):
...     torch.cuda._sleep(20_000_000)  # a slow step, so the sum runs much later
...     sums.append(batch.sum())  # the batch may be freed before the sum has read it
>>> [total.item() for total in sums]
[2.0, 4.0, 6.0, 8.0]

Also checked:
- A batch is safe to use on the stream that is current when `next()` returns that batch. That stream
  may be different for each `next()`. It must still be current after `next()`.
- At any time, the consumer may free a batch, allocate tensors, or stop early. It may also keep all
  the batches, so never overwrite a batch that you have yielded.
- The copies overlap the consumer's kernels, even if the consumer calls `loss.item()` in every step.
  The copies that the first `next()` starts do not need to overlap.
- If the consumer keeps only the latest batch, as a `for` loop does, at most three GPU batches are
  allocated at any moment. `torch.cuda.max_memory_allocated()` measures this.
- `batches` may be endless, and may be an iterator that you can loop over only once. The shapes and
  dtypes may vary.
- The CPU never waits: no synchronize, blocking copy, print or sleep.

You can assume: there is at least one batch. The code that makes the CPU batches never writes to a
batch again, but it may free the batch.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from stridewise.course import also_right, mistake


@cache
def side_stream(device: int) -> torch.cuda.Stream:
    """Return the same stream in every epoch, so that the epochs use the same memory pool.

    Call it as side_stream(torch.cuda.current_device()).
    """
    return torch.cuda.Stream(device)


def prefetch(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The next copy is launched before the yield, so it runs even while the consumer makes the CPU
    wait. The next copy is launched after wait_stream, so the consumer does not wait for it.
    record_stream protects each batch after the consumer frees it.
    """
    stream, hosts = side_stream(torch.cuda.current_device()), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        yield batch


@also_right
def with_an_event_for_each_batch(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each event marks the end of one copy. The consumer waits only for the event of its own batch,
    so the wait may come after the next copy has been launched.
    """
    stream, started = side_stream(torch.cuda.current_device()), deque()

    def hand_over() -> torch.Tensor:
        batch, copied = started.popleft()
        copied.wait()
        batch.record_stream(torch.cuda.current_stream())
        return batch

    for host in batches:
        with torch.cuda.stream(stream):
            started.append((host.cuda(non_blocking=True), stream.record_event()))
        if len(started) == 2:
            yield hand_over()
    if started:
        yield hand_over()


@also_right
def from_the_consumers_pool(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each batch is allocated on the consumer's stream, so there is no second pool. The side stream
    then uses a block of another stream, so it needs its own wait and its own record_stream. The
    copy is launched one batch early, so it still overlaps the consumer's kernels.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        if host is None:
            return None
        empty = torch.empty_like(host, device="cuda")
        stream.wait_stream(torch.cuda.current_stream())
        empty.record_stream(stream)
        with torch.cuda.stream(stream):
            return empty.copy_(host, non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        yield batch


@mistake(caught_by="test_the_consumers_stream_stays_current")
def yields_inside_the_with(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The generator pauses inside the `with` statement. So the side stream stays current, and the
    consumer's kernels run on the side stream too.
    """
    with torch.cuda.stream(torch.cuda.Stream()):
        for host in batches:
            yield host.to("cuda", non_blocking=True)


@mistake(caught_by="test_it_yields_every_batch_in_order")
def loses_the_last_batch(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """When the input ends, one batch has been copied but not yet yielded. That batch is lost."""
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        if ahead is not None:
            yield batch


@mistake(caught_by="test_a_yielded_batch_is_never_overwritten")
def reuses_two_buffers(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """There is no race. But the third batch is written into the tensor of the first batch, and the
    consumer may have kept that tensor.
    """
    stream = torch.cuda.Stream()
    buffers = {}
    for i, host in enumerate(batches):
        consumer = torch.cuda.current_stream()
        stream.wait_stream(consumer)
        key = (i % 2, host.shape, host.dtype)
        with torch.cuda.stream(stream):
            if key not in buffers:
                buffers[key] = torch.empty_like(host, device="cuda")
            batch = buffers[key].copy_(host, non_blocking=True)
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        yield batch


@mistake(caught_by="test_a_batch_is_ready_when_it_is_used")
def records_instead_of_waiting(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """record_stream makes no stream wait, so a kernel can read a batch before its copy has
    finished.
    """
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        batch.record_stream(torch.cuda.current_stream())
        yield batch


@mistake(caught_by="test_a_dropped_batch_is_not_reused_too_soon")
def no_record_stream(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The values are right while the consumer's kernels are fast. When they are slow, a later copy
    overwrites a freed batch that the consumer has not read yet.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        ahead = start_copy()
        yield batch


@mistake(caught_by="test_a_dropped_batch_is_not_reused_too_soon")
def records_the_copy_stream(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The block already belongs to the side stream, so this record_stream call does nothing."""
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        batch.record_stream(stream)
        yield batch


@mistake(caught_by="test_a_dropped_batch_is_not_reused_too_soon")
def yields_a_clone(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The clone itself is safe. But the original batch is freed before the consumer's stream has
    read it to make the clone.
    """
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        yield batch.clone()


@mistake(caught_by="test_a_dropped_batch_is_not_reused_too_soon")
def sleeps(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """A short step finishes during the sleep. A longer step does not, so the race remains."""
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        time.sleep(0.01)
        yield batch


@mistake(caught_by="test_the_consumers_own_tensors_are_safe")
def allocates_on_the_consumers_stream(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The new tensor may get a block that the consumer's queued kernels still use. The side stream
    writes to that block without waiting for those kernels.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        if host is None:
            return None
        empty = torch.empty_like(host, device="cuda")
        with torch.cuda.stream(stream):
            return empty.copy_(host, non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        yield batch


@mistake(caught_by="test_it_does_not_rest_on_a_print")
def prints(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The print really removes the race, but only because it makes the CPU wait in every step."""
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        print(batch)
        yield batch


@mistake(caught_by="test_the_host_is_not_blocked")
def synchronizes_everywhere(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """This is safe, but nothing overlaps. It is no faster than code with one stream."""
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.synchronize()
        yield batch
        torch.cuda.synchronize()


@mistake(caught_by="test_the_host_is_not_blocked")
def blocking_copy(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The copy runs on a side stream. But without non_blocking=True, the CPU waits for the copy,
    and launches nothing during that time.
    """
    stream = torch.cuda.Stream()
    for host in batches:
        with torch.cuda.stream(stream):
            batch = host.to("cuda")
        batch.record_stream(torch.cuda.current_stream())
        yield batch


@mistake(caught_by="test_each_next_may_be_on_another_stream")
def remembers_the_first_stream(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """This looks up the consumer's stream only once. The consumer may use a different stream for
    the second batch.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead, consumer = start_copy(), torch.cuda.current_stream()
    while ahead is not None:
        batch = ahead
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        yield batch


@mistake(caught_by="test_copies_overlap_the_kernels")
def waits_both_ways(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """There is no race, and the CPU never waits. But each stream waits for all the work of the
    other stream, so nothing overlaps.
    """
    stream = torch.cuda.Stream()
    for host in batches:
        consumer = torch.cuda.current_stream()
        stream.wait_stream(consumer)
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        yield batch


@mistake(caught_by="test_copies_overlap_when_the_consumer_reads")
def does_not_look_ahead(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each copy is launched only when the consumer asks for that batch. If the consumer calls
    loss.item(), its kernels have finished by then, so nothing overlaps.
    """
    stream = torch.cuda.Stream()
    for host in batches:
        consumer = torch.cuda.current_stream()
        with torch.cuda.stream(stream):
            batch = host.to("cuda", non_blocking=True)
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        yield batch


@mistake(caught_by="test_copies_overlap_when_the_consumer_reads")
def waits_for_the_next_copy_too(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """wait_stream waits for all the work that is already on the side stream. Here, that work
    includes the copy of the next batch.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        ahead = start_copy()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        yield batch


@mistake(caught_by="test_at_most_three_batches_are_allocated")
def copies_all_at_once(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The consumer never waits long for a batch, but the whole data set is on the GPU at once."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        copies = [(host.cuda(non_blocking=True), stream.record_event()) for host in batches]
    for batch, copied in copies:
        copied.wait()
        batch.record_stream(torch.cuda.current_stream())
        yield batch


@mistake(caught_by="test_the_iterable_may_be_endless")
def makes_a_list_first(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """list(batches) loads the whole epoch before the first step. If the input is endless, the first
    step never starts.
    """
    stream, hosts = torch.cuda.Stream(), iter(list(batches))

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        batch.record_stream(consumer)
        ahead = start_copy()
        yield batch


@mistake(caught_by="test_stopping_early_leaves_the_last_batch_safe")
def records_after_the_yield(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The line after the yield runs only if the consumer asks for another batch. If the consumer
    stops early, its last batch is not protected.
    """
    stream, hosts = torch.cuda.Stream(), iter(batches)

    def start_copy() -> torch.Tensor | None:
        host = next(hosts, None)
        with torch.cuda.stream(stream):
            return None if host is None else host.to("cuda", non_blocking=True)

    ahead = start_copy()
    while ahead is not None:
        batch, consumer = ahead, torch.cuda.current_stream()
        consumer.wait_stream(stream)
        ahead = start_copy()
        yield batch
        batch.record_stream(consumer)


@mistake(caught_by="test_the_final_batch_is_protected_too")
def forgets_the_final_record(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The final batch gets no record_stream. This iterator makes no more copies, but a later
    iterator may get the same stream and reuse the block.
    """
    stream, batch = torch.cuda.Stream(), None
    for host in batches:
        with torch.cuda.stream(stream):
            ahead = host.to("cuda", non_blocking=True)
        if batch is not None:
            batch.record_stream(torch.cuda.current_stream())
            yield batch
        torch.cuda.current_stream().wait_stream(stream)
        batch = ahead
    if batch is not None:
        yield batch


@mistake(caught_by="test_two_iterators_are_independent")
def one_queue_for_all_calls(
    batches: Iterable[torch.Tensor],
    started: list = [],  # noqa: B006
) -> Iterator[torch.Tensor]:
    """Python makes a default argument only once. So two iterators use the same list."""
    stream = torch.cuda.Stream()

    def hand_over() -> torch.Tensor:
        batch, copied = started.pop(0)
        copied.wait()
        batch.record_stream(torch.cuda.current_stream())
        return batch

    started.clear()
    for host in batches:
        with torch.cuda.stream(stream):
            started.append((host.cuda(non_blocking=True), stream.record_event()))
        if len(started) == 2:
            yield hand_over()
    if started:
        yield hand_over()
