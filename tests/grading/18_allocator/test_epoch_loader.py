from itertools import islice

import torch

from stridewise.checks import (
    REALS,
    assert_tensor,
    assert_values,
    count,
    fail,
    for_each,
    generator,
    numbered,
)
from stridewise.checks.peaks import following_the_gpu
from stridewise.checks.streams import (
    assert_host_not_blocked,
    assert_no_race,
    busy,
    default_stream,
    fail_with_timeline,
    launched_during,
    new_stream,
    read_back,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "memory_allocated() does not grow, so every tensor is freed. Why can the second epoch not use "
    "the blocks that the first epoch freed?",
    "A freed block is reused only on the stream on which it was allocated. How many streams does "
    "the loader create in five epochs?",
    "Create the stream once, in __init__, and use it in every epoch. Keep the wait_stream and "
    "record_stream calls.",
]


def own_stream():
    return new_stream("the consumer's stream")


def consumers():
    yield "the consumer on the default stream", {"consumer": default_stream}
    yield "the consumer on its own stream", {"consumer": own_stream}


def pinned(n=3, dtype=torch.float32):
    return [numbered(4, start=10 * (i + 1), dtype=dtype).pin_memory() for i in range(n)]


def epoch(loader):
    results = []
    for batch in loader:
        busy(1000)
        results.append(batch * 2)
    return results


@for_each(consumers)
def test_every_epoch_yields_every_batch(loader_class, consumer):
    """An epoch does not yield a GPU copy of each batch, or it changes the current stream.

    Every `for` loop over the loader must yield all the batches, in order.
    """
    with simulate_cuda(), torch.cuda.stream(consumer()):
        hosts, before = pinned(dtype=torch.bfloat16), torch.cuda.current_stream()
        loader = loader_class(hosts)
        for number in (1, 2):
            got = []
            for batch in loader:
                assert_tensor(batch, hosts[0], "a batch")
                if not batch.is_cuda:
                    fail("A batch is still on the CPU")
                if torch.cuda.current_stream() != before:
                    fail("The current stream changed in the loop. Put `yield` outside the `with`")
                got.append(batch)
            if len(got) != len(hosts):
                fail(f"epoch {number} yields {len(got)} of {len(hosts)} batches")
            for i, batch in enumerate(got):
                assert_values(read_back(batch), hosts[i], f"batch{i}")


@for_each(consumers)
def test_there_is_no_race(loader_class, consumer):
    """There is a race between the copies and the consumer's kernels.

    Each batch needs two calls. wait_stream makes the consumer read the batch after the copy has
    finished. record_stream stops the reuse of the block until the consumer has read the batch. Keep
    both calls: they do not cause the growth from epoch to epoch.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        hosts = pinned(4)
        loader = loader_class(hosts)
        for _ in range(2):
            results = epoch(loader)
            assert_no_race(gpu)
            for i, result in enumerate(results):
                assert_values(read_back(result), hosts[i] * 2, f"doubled{i}")


@for_each(lambda: [("a loader that is created on one stream and used on other streams", {})])
def test_the_consumer_may_be_on_any_stream(loader_class):
    """The loader waits or records for a stream that the consumer is not using.

    The consumer may use a different stream in each epoch. Do not save the consumer's stream in
    __init__. Call torch.cuda.current_stream() inside the loop.
    """
    with simulate_cuda() as gpu:
        loader = loader_class(pinned(4))
        for _ in range(2):
            with torch.cuda.stream(own_stream()):
                epoch(loader)
            assert_no_race(gpu)
            torch.cuda.synchronize()


@for_each(consumers)
def test_the_host_is_not_blocked(loader_class, consumer):
    """The loader makes the CPU wait.

    Waiting does not fix the growth, because a wait never moves a block to the pool of another
    stream. empty_cache() only hides the growth: it gives the blocks back to the driver, and the
    next epoch must ask for them again.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()), assert_host_not_blocked(gpu):
        loader = loader_class([*pinned(), numbered(2, 2).T.pin_memory()])
        for _ in range(2):
            epoch(loader)
            torch.cuda.synchronize()


@for_each(consumers)
def test_copies_overlap_the_kernels(loader_class, consumer):
    """The copies do not overlap the consumer's kernels.

    To overlap, the copies need their own stream, and that stream must not wait for the consumer's
    latest kernels. Keep the side stream. One side stream does not make memory grow.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        with launched_during(gpu) as launched:
            epoch(loader_class(pinned()))
        kernels = [it for it in launched if it.name == "busy"]
        copies = [it for it in launched if it.kind == "upload"]
        if not any(copy.overlaps(kernel) for copy in copies for kernel in kernels):
            sentence = "no copy runs during a kernel. Below, `busy` is a kernel of the consumer"
            fail_with_timeline(gpu, sentence, *kernels[:2], *copies[1:2])


def test_nothing_is_held_between_epochs(loader_class):
    """The loader keeps GPU tensors alive after the epoch has ended.

    A real data set does not fit on the GPU. Let each batch be freed. The allocator keeps the freed
    blocks for the next epoch.
    """
    with simulate_cuda(), following_the_gpu() as alive_now:
        loader = loader_class(pinned())
        epoch(loader)
        if held := torch.cuda.memory_allocated():
            fail(
                f"The consumer keeps no tensor, but memory_allocated() is {held:,}",
                *alive_now("These GPU tensors are alive:"),
            )


@for_each(consumers)
def test_reserved_memory_stops_growing(loader_class, consumer):
    """Reserved memory grows in every epoch.

    A freed block goes to the pool of the stream on which it was allocated. No other stream can use
    that block. Each call of torch.cuda.Stream() gives you another stream, and deleting the Stream
    object does not empty its pool.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(consumer()):
        loader, reserved = loader_class(pinned()), []
        for _ in range(5):
            epoch(loader)
            torch.cuda.synchronize()
            reserved.append(torch.cuda.memory_reserved() // 2**20)
        if max(reserved[2:]) > max(reserved[:2]):
            lanes = {it.lane for it in gpu.timeline.operations if it.kind == "upload"}
            fail(
                f"memory_reserved() after each epoch is {reserved} MiB. "
                f"The copies ran on {count(len(lanes), 'stream')}"
            )


def test_two_loaders_are_independent(loader_class):
    """One loader works, but a second loader changes the first loader.

    A program has one loader for training, and another loader for validation. Keep the batches on
    self, and not on the class or in a global variable.
    """
    with simulate_cuda():
        training = loader_class(pinned(3))
        loader_class(pinned(1))
        if (length := len(epoch(training))) != 3:
            fail(f"The first loader yields {length} of its 3 batches")


def plain_run(loader_class):
    loader, sums = loader_class([torch.full((4,), float(i)).pin_memory() for i in range(4)]), []
    for _ in range(2):
        for batch in loader:
            torch.cuda._sleep(2_000_000)
            sums.append(batch.sum())
    return [it.item() for it in sums], [0, 4, 8, 12] * 2


def run_epochs(loader_class, batches, stream_of_each_epoch, kernels_are_slow, keeps_the_batches):
    gpu, seen = running_simulation(), {}
    streams = {"default": default_stream(), "its own": own_stream()}
    with assert_host_not_blocked(gpu):
        loader = loader_class(batches)
        for number, name in enumerate(stream_of_each_epoch, start=1):
            torch.cuda.set_stream(streams[name])
            seen[f"epoch {number}"], kept = [], []
            for batch in islice(loader, len(batches) + 1):
                if torch.cuda.current_stream() != streams[name]:
                    fail("The current stream changed in the loop. Put `yield` outside the `with`")
                if not batch.is_cuda:
                    fail("A batch is still on the CPU")
                if kernels_are_slow:
                    busy(1000)
                seen[f"epoch {number}"].append(batch.to("cpu", non_blocking=True))
                if keeps_the_batches:
                    kept.append(batch.zero_())
                del batch
            torch.cuda.synchronize()
            del kept
            if held := torch.cuda.memory_allocated():
                fail(f"After epoch {number}, memory_allocated() is {held:,}, and should be 0")
    return seen


@generator(use=run_epochs, runs=12)
def inputs(draw):
    draw.note(
        "The consumer reads each batch. If it keeps a batch, it then fills that batch with 0."
    )
    batches = []
    for _ in range(draw.integer(1, 4)):
        if batches and draw.choice("new", "new", "the same tensor") != "new":
            batches.append(batches[-1])
        else:
            batches.append(draw.tensor(draw.shape(1, 2), REALS, infinite=True).pin_memory())
    return {
        "batches": batches,
        "stream_of_each_epoch": [draw.choice("default", "its own") for _ in range(2)],
        "kernels_are_slow": draw.boolean(),
        "keeps_the_batches": draw.boolean(),
    }
