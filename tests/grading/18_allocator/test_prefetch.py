from collections.abc import Iterator
from itertools import chain, cycle, islice

import torch

from stridewise.checks import REALS, assert_values, fail, for_each, generator, numbered
from stridewise.checks.peaks import assert_fits_in
from stridewise.checks.streams import (
    assert_host_not_blocked,
    assert_no_race,
    busy,
    default_stream,
    fail_with_timeline,
    name_of,
    new_stream,
    read_back,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "When the consumer calls loss.item(), the CPU waits, so your generator cannot run. Which copy "
    "must already be in the queue at that time?",
    "Use one side stream, and always launch the copy of the next batch before you yield the "
    "current batch. Each batch needs a wait before it is read, and record_stream before it is "
    "freed. Both are for the stream that is current when you yield the batch.",
    "Start the first copy. Then repeat five steps: (1) look up the current stream; (2) make it "
    "wait for the side stream; (3) call record_stream on the batch with the current stream; (4) "
    "start the next copy; (5) yield the batch, outside any `with` statement.",
]


def own_stream():
    return new_stream("the consumer's stream")


def consumers():
    yield "the consumer on the default stream", {"consumer": default_stream}
    yield "the consumer on its own stream", {"consumer": own_stream}


def value(i, size=4):
    return numbered(size, start=10 * (i + 1))


def produced(n, size=4):
    """Pinned batches that the producer drops as it goes."""
    return (value(i, size).pin_memory() for i in range(n))


def transposed(n):
    """Dense but not contiguous, as a channels-last batch is. Each has 1,024 bytes."""
    return (value(i, 256).view(16, 16).T.pin_memory() for i in range(n))


def assert_doubled(results):
    for i, result in enumerate(results):
        assert_values(read_back(result), value(i) * 2, f"doubled{i}")


def iterables():
    three = [value(i) for i in range(3)]
    mixed = [numbered(2, 3), numbered(5, dtype=torch.int64), numbered(1, 3)]
    yield "a list of three batches", {"values": three, "wrap": list}
    yield "an iterator that allows only one pass", {"values": three, "wrap": iter}
    yield "one batch", {"values": three[:1], "wrap": list}
    yield "batches of different shapes and dtypes", {"values": mixed, "wrap": tuple}


@for_each(iterables)
def test_it_yields_every_batch_in_order(prefetch, values, wrap):
    """The iterator does not yield a GPU copy of every batch, in order.

    If the first batch is missing: `batches` may be an iterator, which can be read only once. A call
    such as next(iter(batches)) takes the first batch, and a later loop starts at the second batch.

    If the last batch is missing: check how your loop ends. When the input has no more batches, you
    still have to yield the batch that you copied ahead.

    If it raises: `batches` may have no len() and no indexing. Inside a generator, use
    next(iterator, None). A plain next(iterator) raises StopIteration at the end, and Python turns
    that into a RuntimeError.
    """
    with simulate_cuda():
        batches, seen = prefetch(wrap([it.pin_memory() for it in values])), 0
        if not isinstance(batches, Iterator):
            fail(f"The result has type {type(batches).__name__}, and is not an iterator")
        for i, batch in enumerate(islice(batches, len(values) + 1)):
            if i == len(values):
                fail(f"The iterator yields more batches than the {len(values)} that it was given")
            if not (isinstance(batch, torch.Tensor) and batch.is_cuda):
                fail(f"batch {i} is not a tensor on the GPU")
            assert_values(read_back(batch), values[i], f"batch{i}")
            seen += 1
        if seen < len(values):
            fail(f"The iterator stops after {seen} of {len(values)} batches")


@for_each(consumers)
def test_the_consumers_stream_stays_current(prefetch, consumer):
    """Your iterator changes the current stream of the consumer.

    If a generator yields inside `with torch.cuda.stream(...)`, the side stream stays current. The
    consumer's kernels then run on the side stream too. Put the yield outside the `with` statement.
    """
    with simulate_cuda(), torch.cuda.stream(consumer()):
        before, batches = torch.cuda.current_stream(), prefetch(produced(2))
        after = [torch.cuda.current_stream() for _ in batches] + [torch.cuda.current_stream()]
        for stream in after:
            if stream != before:
                fail(f"{name_of(before)} was current before next(), and is not current after it")


def test_a_yielded_batch_is_never_overwritten(prefetch):
    """A batch is right when you yield it, but it is overwritten later.

    The consumer may keep a batch, so you cannot reuse a fixed set of buffers. Make a new tensor for
    each batch. That is cheap, because the allocator reuses the blocks of the batches that were
    freed.
    """
    with simulate_cuda():
        kept = []
        for batch in prefetch(produced(8)):
            torch.cuda.synchronize()
            kept.append(batch)
        for i, batch in enumerate(kept):
            assert_values(read_back(batch), value(i), f"batch{i}")


@for_each(consumers)
def test_a_batch_is_ready_when_it_is_used(prefetch, consumer):
    """The consumer's kernels can read a batch before its copy has finished.

    The stream that is current during next() must wait for the copy. record_stream cannot replace
    that wait. It only delays the reuse of a block, and it makes no stream wait.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        kept = [(batch, batch * 2) for batch in prefetch(chain(produced(2), transposed(1)))]
        if any(race.owner is None for race in gpu.races):  # reuse has checks of its own
            assert_no_race(gpu)
        del kept


def endings():
    yield "a consumer that makes temporary tensors", {"steps": 4}
    yield "a consumer that stops after one batch", {"steps": 1}


@for_each(endings)
def test_the_consumers_own_tensors_are_safe(prefetch, steps):
    """A copy can write to memory that a tensor of the consumer is using.

    This can happen in two ways if you allocate the batch on the consumer's stream. Queued kernels
    of the consumer may still use the block that you get. And if the consumer stops early, the block
    goes back to the consumer's pool before your copy has finished. To avoid both, allocate the
    batch on the side stream.
    """
    with simulate_cuda() as gpu:
        batches, kept = prefetch(produced(4)), []
        for batch in islice(batches, steps):
            busy(1000)
            kept.append((batch, (batch * 4) / 2))
        del batches
        kept += [(torch.zeros(4, device="cuda"), None) for _ in range(3)]
        if any(race.owner in (None, default_stream().lane) for race in gpu.races):
            assert_no_race(gpu)


def lags():
    for description, arguments in consumers():
        yield f"{description} and very slow kernels", {**arguments, "n": 4, "lag": 100_000}
    yield "a consumer whose kernels are fast", {"consumer": default_stream, "n": 8, "lag": 1}


@for_each(lags)
def test_a_dropped_batch_is_not_reused_too_soon(prefetch, consumer, n, lag):
    """A later copy can overwrite a batch that was freed, but not yet read.

    A batch that was allocated on the side stream goes back to the pool of that stream as soon as it
    is freed. Tell the allocator that the consumer's stream uses the batch too. Without that, the
    values are right only while the consumer's kernels are fast. A clone does not help, because
    making the clone also reads the batch on the consumer's stream.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        results = []
        for batch in prefetch(produced(n)):
            busy(lag)
            results.append(batch * 2)
        assert_no_race(gpu)
        assert_doubled(results)


def test_it_does_not_rest_on_a_print(prefetch):
    """There is no race, but a print makes the CPU wait.

    Printing a GPU tensor waits for the current stream. That can really remove this kind of race,
    because the old batch is read before the next copy is launched. But the CPU can no longer run
    ahead of the GPU, and the race returns when someone deletes the print.
    """
    with simulate_cuda() as gpu:
        list(prefetch(produced(3)))
        for stall in gpu.timeline.stalls:
            if stall.why == "print":
                fail(f"The CPU stops at {stall.line.place}, in `{stall.line.code}`")


@for_each(consumers)
def test_the_host_is_not_blocked(prefetch, consumer):
    """There is no race, but the CPU waits.

    While the CPU waits for any stream, it launches no work. A stream can wait for another stream,
    and the allocator can delay the reuse of a block. Neither of those stops the CPU.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()), assert_host_not_blocked(gpu):
        for _ in prefetch(produced(6)):
            busy()


def use_the_same_streams_again():
    """Streams are handed out in rotation, so the next new one is the last one again."""
    for _ in range(31):
        torch.cuda.Stream()
        new_stream()


def test_stopping_early_leaves_the_last_batch_safe(prefetch):
    """If the consumer stops early, a later call of prefetch can overwrite its last batch.

    If the consumer leaves its loop with `break`, the lines after your yield do not run. Protect
    each batch before you yield it.
    """
    with simulate_cuda() as gpu:
        for _ in range(2):
            batches = prefetch(produced(3))
            batch = next(batches)
            busy(100_000)
            batch.sum()
            del batches, batch
            use_the_same_streams_again()
        assert_no_race(gpu)


def test_the_final_batch_is_protected_too(prefetch):
    """After the input ends, a later call of prefetch can overwrite the final batch.

    Your iterator makes no more copies. But the pool of its stream still exists, and PyTorch will
    give the same stream to other code later. Protect the final batch in the same way as the other
    batches.
    """
    with simulate_cuda() as gpu:
        for n in (1, 3):
            for batch in prefetch(produced(n)):
                busy(100_000)
                batch.sum()
                del batch
            use_the_same_streams_again()
        assert_no_race(gpu)


def rotations():
    yield "a consumer that alternates between two streams", {"n": 2}
    yield "a consumer that takes a new stream for each batch", {"n": 5}


@for_each(rotations)
def test_each_next_may_be_on_another_stream(prefetch, n):
    """Your code is safe on one stream, but not if the consumer changes streams between batches.

    Look up the current stream again for each batch, just before you yield it. Use that stream for
    the wait and for record_stream. A different stream may have been current at the start, or when
    the copy was launched.
    """
    with simulate_cuda() as gpu:
        streams = [default_stream(), *(own_stream() for _ in range(n - 1))]
        batches, results = prefetch(produced(5)), []
        for stream in islice(cycle(streams), 5):
            with torch.cuda.stream(stream):
                batch = next(batches)
                if torch.cuda.current_stream() != stream:
                    fail(f"{name_of(stream)} was current before next(), but not after it")
                busy(2000)
                results.append(batch * 2)
                del batch
            assert_no_race(gpu)
        assert_doubled(results)


def assert_overlap(prefetch, consumer, *, reads):
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        exempt = None
        for batch in prefetch(produced(5)):
            if exempt is None:
                exempt = len(gpu.timeline.operations)
            busy(1000)
            if reads:
                batch[0].item()
        later = gpu.timeline.operations[exempt:]
        kernels = [it for it in later if it.name == "busy"]
        copies = [it for it in later if it.kind == "upload"]
        if alone := [it for it in copies if not any(map(it.overlaps, kernels))]:
            before = [it for it in kernels if it.number < alone[0].number]
            sentence = (
                f"{len(alone)} of the {len(copies)} later copies overlapped no kernel. The "
                "timeline shows one such copy. `busy` is a kernel of the consumer"
            )
            fail_with_timeline(gpu, sentence, *before[-1:], alone[0], *kernels[len(before) :][:1])


@for_each(consumers)
def test_copies_overlap_the_kernels(prefetch, consumer):
    """There is no race and the CPU never waits, but the copies do not overlap the kernels.

    Nothing overlaps if you use only one stream. Nothing overlaps on two streams either, if each
    copy waits for the earlier kernels and the later kernels wait for that copy. A copy into a new
    tensor on the side stream does not need to wait for the consumer.
    """
    assert_overlap(prefetch, consumer, reads=False)


@for_each(consumers)
def test_copies_overlap_when_the_consumer_reads(prefetch, consumer):
    """The copies do not overlap the kernels if the consumer calls item() in every step.

    item() makes the CPU wait until the step has finished. So launch the next copy before you yield
    the current batch. Also, the consumer must not wait for that next copy. wait_stream waits for
    all the work that is on the side stream when you call it.
    """
    assert_overlap(prefetch, consumer, reads=True)


def layouts():
    yield "8 batches of 1,024 bytes", {"make": lambda: produced(8, size=256)}
    yield "8 transposed batches of 1,024 bytes", {"make": lambda: transposed(8)}


@for_each(layouts)
def test_at_most_three_batches_are_allocated(prefetch, make):
    """Too many batches are on the GPU at the same time.

    During next(), three batches may be allocated: the batch that the consumer still has, the batch
    that you are about to yield, and the batch that is being copied. Copy only one batch ahead, and
    keep no reference to an old batch.
    """
    with simulate_cuda():
        for _ in prefetch(make()):
            busy(1000)
        peak = torch.cuda.max_memory_allocated()
    if peak > 3 * 1024:
        # Tracing is slow, so only an answer that fails is run again, to show what was alive.
        with simulate_cuda(), assert_fits_in(3 * 1024, device="cuda"):
            for _ in prefetch(make()):
                busy(1000)
        fail(f"max_memory_allocated() is {peak:,}. Three batches take only 3,072")


def test_the_iterable_may_be_endless(prefetch):
    """Your code reads all of `batches` before it yields the first batch.

    If `batches` is endless, the first step never starts. Use iter() and next() to take each batch
    only when you need it.
    """
    with simulate_cuda():
        hosts = iter([value(0).pin_memory()] * 100)
        next(prefetch(hosts))
        if next(hosts, None) is None:
            fail("The first next() took all 100 batches from the input")


def test_two_iterators_are_independent(prefetch):
    """One iterator works, but two iterators affect each other.

    A program may run validation in the middle of an epoch, and prefetch both data sets. Keep your
    batches in local variables, and not in a global variable or a default argument.
    """
    with simulate_cuda():
        training = prefetch(produced(3))
        batches = [next(training)]
        list(prefetch(produced(2, size=1)))
        batches += training
        if len(batches) != 3:
            fail(f"The first iterator yields {len(batches)} of its 3 batches")
        for i, batch in enumerate(batches):
            assert_values(read_back(batch), value(i), f"batch{i}")


def plain_run(prefetch):
    sums = []
    for batch in prefetch(torch.full((4,), float(i)).pin_memory() for i in range(8)):
        torch.cuda._sleep(2_000_000)
        sums.append(batch.sum())
    return [it.item() for it in sums], [4 * i for i in range(8)]


def consume(prefetch, batches, steps, is_kept):
    streams = {"default": default_stream(), "A": own_stream(), "B": own_stream()}
    with assert_host_not_blocked(running_simulation()):
        iterator, read, kept = prefetch(batches), [], []
        for name, microseconds in steps:
            torch.cuda.set_stream(streams[name])
            if (batch := next(iterator, None)) is None:
                fail(f"The iterator stops after {len(read)} of {len(batches)} batches")
            busy(microseconds)
            read.append(batch.to("cpu", non_blocking=True))
            if is_kept:
                kept.append(batch.fill_(len(read)))
            del batch
            torch.ones(4, device="cuda")
    return {"the yielded batches": read, "the kept batches": kept}


@generator(use=consume, runs=12)
def inputs(draw):
    draw.note("Each step is one next(): the consumer's stream, and how long its kernels take.")
    draw.note("The consumer reads batch k, and then frees it, or keeps it and fills it with k.")
    pool = [draw.tensor(draw.shape(1, 2), REALS).pin_memory() for _ in range(draw.integer(1, 3))]
    batches = [draw.choice(*pool) for _ in range(draw.integer(1, 5))]
    steps = [(draw.choice("default", "A", "B"), draw.choice(1, 5000)) for _ in batches]
    return {"batches": batches, "steps": steps[: draw.choice(5, 5, 2)], "is_kept": draw.boolean()}
