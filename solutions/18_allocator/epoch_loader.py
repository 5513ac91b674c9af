"""Stop a data loader from reserving more GPU memory in every epoch.

`EpochLoader(batches)` takes a list of pinned CPU tensors. Each `for` loop over the loader is one
epoch, and yields a new GPU copy of each batch, in order. With the code below, `memory_allocated()`
is the same after every epoch, but `memory_reserved()` grows. Fix the bug.

>>> loader = EpochLoader([torch.ones(4).pin_memory() for _ in range(3)])
>>> reserved = []
>>> for epoch in range(5):
...     sums = [batch.sum() for batch in loader]
...     torch.cuda.synchronize()
...     del sums
...     reserved.append(torch.cuda.memory_reserved())
>>> reserved[4] > reserved[1]  # no growth after the second epoch
False

Also checked:
- The consumer (the code that loops over the loader) may free a batch while its kernels are queued.
- The consumer's stream is not always the default stream, and it may differ between epochs. It must
  still be current when the consumer gets a batch.
- If the consumer reads no results on the CPU, later batches are copied while its kernels run.
- Between epochs, the loader keeps no GPU memory allocated.
- The CPU never waits: no synchronize, empty_cache, print or sleep.

You can assume: there is at least one batch. The consumer uses each batch on the stream that is
current in its loop. It never leaves the loop early, and it synchronizes at the end of each epoch.
Every epoch does the same work.
"""

from collections.abc import Iterator
from functools import cached_property

import torch

from stridewise.course import also_right, mistake


class EpochLoader:
    """The loader creates its stream once. So all batches come from the pool of that stream, and
    each epoch reuses the blocks of the epoch before.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches
        self.stream = torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch


@also_right
class StreamOnFirstUse:
    """The loader creates its stream when it first needs the stream, and then keeps it for every
    epoch.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch


@mistake(caught_by="test_reserved_memory_stops_growing", starter=True)
class StreamPerEpoch:
    """Each epoch creates a new stream. The freed blocks stay in the pool of the old stream, and the
    next epoch cannot use them.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[torch.Tensor]:
        stream = torch.cuda.Stream()
        for host in self.batches:
            with torch.cuda.stream(stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch


@mistake(caught_by="test_reserved_memory_stops_growing")
class DeletesTheStream:
    """`del` removes only the Python object. The CUDA stream and its pool still exist."""

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[torch.Tensor]:
        stream = torch.cuda.Stream()
        for host in self.batches:
            with torch.cuda.stream(stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch
        del stream


@mistake(caught_by="test_the_host_is_not_blocked")
class EmptiesTheCache:
    """Reserved memory does not grow. But in every epoch, the CPU waits, gives the memory back to
    the driver, and then asks for it again.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[torch.Tensor]:
        torch.cuda.empty_cache()
        stream = torch.cuda.Stream()
        for host in self.batches:
            with torch.cuda.stream(stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch


@mistake(caught_by="test_the_host_is_not_blocked")
class Synchronizes:
    """The blocks become free sooner. But they still go to a pool that the next epoch
    does not use.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[torch.Tensor]:
        stream = torch.cuda.Stream()
        for host in self.batches:
            with torch.cuda.stream(stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
            torch.cuda.synchronize()
            yield batch


@mistake(caught_by="test_there_is_no_race")
class DropsTheRecord:
    """Without record_stream, the loader reserves less memory. But a later copy can overwrite a
    batch that the consumer has not read yet.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches
        self.stream = torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.stream)
            yield batch


@mistake(caught_by="test_the_consumer_may_be_on_any_stream")
class RemembersTheConsumer:
    """This saves the stream that was current when the loader was created. The consumer may read the
    batches on a different stream.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches
        self.stream, self.consumer = torch.cuda.Stream(), torch.cuda.current_stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            self.consumer.wait_stream(self.stream)
            batch.record_stream(self.consumer)
            yield batch


@mistake(caught_by="test_copies_overlap_the_kernels")
class NoSideStream:
    """With one stream there is only one pool, so memory does not grow. But one stream runs its work
    in order, so no copy overlaps a kernel.
    """

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            yield host.to("cuda", non_blocking=True)


@mistake(caught_by="test_nothing_is_held_between_epochs")
class KeepsTheLastEpoch:
    """Reserved memory does not grow, but the whole data set stays on the GPU after each epoch."""

    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches = batches
        self.stream = torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        self.copies = []
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.stream)
            batch.record_stream(torch.cuda.current_stream())
            self.copies.append(batch)
            yield batch


@mistake(caught_by="test_two_loaders_are_independent")
class BatchesOnTheClass:
    """The batches are an attribute of the class. A second loader replaces them for both loaders."""

    def __init__(self, batches: list[torch.Tensor]) -> None:
        type(self).batches = batches
        self.stream = torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        for host in self.batches:
            with torch.cuda.stream(self.stream):
                batch = host.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(self.stream)
            batch.record_stream(torch.cuda.current_stream())
            yield batch
