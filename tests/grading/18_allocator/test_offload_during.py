import torch

from stridewise.checks import (
    DTYPES,
    assert_tensor,
    assert_values,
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
    name_of,
    new_stream,
    read_back,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "After record_stream, the allocator holds the block until the GPU has finished the copy. What "
    "other way to protect a block does the lesson show? See the section 'Another fix: wait, then "
    "free'.",
    "The next tensor that gets the block is written on the caller's stream. If that stream waits "
    "for the copy, the block can be reused at once. Where can you put the wait, so that compute() "
    "does not wait?",
    "Remove record_stream. Keep x alive during compute(). After compute(), make the caller's "
    "stream wait for `stream`. x is then freed when the function returns.",
]


def callers():
    yield "the caller on the default stream", {"caller": default_stream}
    yield "the caller on its own stream", {"caller": new_stream}


def produce():
    busy(500)
    return torch.arange(10.0, 14.0, device="cuda")


def compute():
    busy(1000)
    torch.zeros(4, device="cuda")


@for_each(callers)
def test_each_part_runs_on_its_stream(offload_during, caller):
    """The calls, their streams or the result are not what the statement asks for.

    Call produce() once and then compute() once, both on the caller's stream. Put only the copy
    inside `with torch.cuda.stream(stream):`, and return the CPU tensor.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        stream, before, calls = new_stream("`stream`"), torch.cuda.current_stream(), []

        def note(name):
            calls.append((name, torch.cuda.current_stream()))

        with launched_during(gpu) as launched:
            host = offload_during(
                lambda: note("produce") or produce(), lambda: note("compute"), stream
            )
        assert_tensor(host, numbered(4))
        if host.is_cuda:
            fail("The result is still on the GPU")
        if (names := [name for name, _ in calls]) != ["produce", "compute"]:
            fail(f"The calls were {names}, and should be ['produce', 'compute']")
        for name, current in calls:
            if current != before:
                fail(f"{name}() ran on {name_of(current)}, and should run on {name_of(before)}")
        if torch.cuda.current_stream() != before:
            fail(f"{name_of(before)} was current before the call, and is not current after it")
        copies = [it for it in launched if it.kind == "download"]
        if stream.lane not in {it.lane for it in copies}:
            fail_with_timeline(gpu, f"No copy to the CPU ran on {name_of(stream)}", *copies[:2])


@for_each(callers)
def test_the_copy_waits_for_the_tensor(offload_during, caller):
    """The copy does not always get the values that produce() computes.

    `stream` must wait for the caller's stream. Put that wait after produce(), and before the copy.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x = produce()
        host = offload_during(lambda: x.mul_(2), lambda: None, new_stream("`stream`"))
        assert_no_race(gpu)
        assert_values(read_back(host), numbered(4) * 2)


@for_each(callers)
def test_the_block_is_not_reused_too_soon(offload_during, caller):
    """The block of the GPU tensor can be reused while the copy still reads it.

    Without record_stream, the order matters. First make the caller's stream wait for the copy, and
    then free the tensor. If you free the tensor first, a tensor that is allocated before the wait
    can overwrite the block. A print does not help, because it waits for the caller's stream and not
    for `stream`.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        stream = new_stream("`stream`")
        with torch.cuda.stream(stream):
            busy(100_000)
        host = offload_during(produce, compute, stream)
        torch.ones(4, device="cuda")
        assert_no_race(gpu)
        assert_values(read_back(host), numbered(4))


def test_each_call_has_its_own_result(offload_during):
    """One result is right, but a second call overwrites the first result.

    The caller keeps every result. Do not reuse a pinned buffer. A new pinned tensor is cheap,
    because PyTorch reuses the pinned memory that was freed.
    """
    with simulate_cuda():
        stream, results = new_stream("`stream`"), []
        for start in (10, 50):
            results.append(offload_during(numbered(7, start=start).cuda, compute, stream))
            torch.cuda.synchronize()
        assert_values(results[0], numbered(7, start=10), "first")


@for_each(callers)
def test_the_host_is_not_blocked(offload_during, caller):
    """There is no race, but the CPU waits.

    If the CPU waits in every call, few blocks are needed. But the GPU then has no work between the
    calls. Make a stream wait, and not the CPU.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()), assert_host_not_blocked(gpu):
        stream = new_stream("`stream`")
        for _ in range(2):
            offload_during(produce, compute, stream)


@for_each(callers)
def test_the_copy_overlaps_compute(offload_during, caller):
    """There is no race, but the copy does not overlap the kernels of compute().

    A wait delays only the work that is launched after the wait. It waits only for the work that was
    launched before the wait. So do not put wait_stream between the copy and compute(), in either
    direction.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        with launched_during(gpu) as launched:
            offload_during(produce, compute, new_stream("`stream`"))
        work = [it for it in launched if it.name == "busy"][-1]
        copies = [it for it in launched if it.kind == "download"]
        if not any(copy.overlaps(work) for copy in copies):
            sentence = "The copy does not run during `busy`, which is the slow kernel of compute()"
            fail_with_timeline(gpu, sentence, work, *copies[:2])


@for_each(callers)
def test_reserved_memory_does_not_grow(offload_during, caller):
    """There is no race, but the next call cannot reuse the block.

    A block cannot be reused while something refers to its tensor. After record_stream, the
    allocator also holds the block until the GPU has really finished the copy. It does so even if
    you have added a wait.
    """
    with simulate_cuda(), torch.cuda.stream(caller()), following_the_gpu() as alive_now:
        stream, hosts, reserved = new_stream("`stream`"), [], []
        busy(100_000)
        for _ in range(5):
            # A segment of the allocator has room for only two of these.
            hosts.append(offload_during(lambda: torch.ones(2**18, device="cuda"), compute, stream))
            reserved.append(torch.cuda.memory_reserved() // 2**20)
        if reserved[-1] > reserved[0]:
            sentence = f"For tensors of 1 MiB, memory_reserved() after each call is {reserved} MiB"
            if torch.cuda.memory_allocated():
                fail(sentence, *alive_now("These GPU tensors are alive:"))
            fail(f"{sentence}. No GPU tensor is alive, so all of these blocks are free or held")


def plain_run(offload_during):
    stream = new_stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)

    def step(i):
        return offload_during(
            lambda: torch.full((4,), float(i), device="cuda"),
            lambda: torch.zeros(4, device="cuda"),
            stream,
        )

    hosts = [step(i) for i in range(4)]
    stream.synchronize()
    return [host.tolist() for host in hosts], [[i] * 4 for i in range(4)]


def offload_in_turn(offload_during, values, caller_is_on_default, busy_stream, compute_allocates):
    gpu, stream, results = running_simulation(), new_stream("`stream`"), []
    caller = default_stream() if caller_is_on_default else new_stream()
    torch.cuda.set_stream(caller)
    if busy_stream:
        with stream if busy_stream == "stream" else caller:
            busy()
    calls, kernels = [], []

    def produce():
        calls.append(("produce", torch.cuda.current_stream()))
        return values[len(results)].to("cuda", non_blocking=True)

    def compute():
        calls.append(("compute", torch.cuda.current_stream()))
        busy(1000)
        kernels.append(gpu.timeline.operations[-1])
        if compute_allocates:
            torch.ones_like(values[0], device="cuda")

    for value in values:
        calls.clear()
        with assert_host_not_blocked(gpu), launched_during(gpu) as launched:
            results.append(offload_during(produce, compute, stream))
        if calls != [("produce", caller), ("compute", caller)]:
            fail("produce() and then compute() must each be called once, on the caller's stream")
        if torch.cuda.current_stream() != caller:
            fail(f"{name_of(caller)} was current before the call, and is not current after it")
        copies = [it for it in launched if it.kind == "download" and it.lane == stream.lane]
        if not copies:
            fail(f"No copy to the CPU ran on {name_of(stream)}")
        if busy_stream != "stream" and not any(map(kernels[-1].overlaps, copies)):
            sentence = "The copy does not run during `busy`, which is the slow kernel of compute()"
            fail_with_timeline(gpu, sentence, kernels[-1], copies[0])
        if held := torch.cuda.memory_allocated():
            fail(f"After the call, memory_allocated() is {held:,}, and should be 0")
        reserved = torch.cuda.memory_reserved()
        torch.ones_like(value, device="cuda")
        if torch.cuda.memory_reserved() > reserved:
            fail("After the call, a new tensor of the same size cannot reuse the block")
    return {"results": results}


@generator(use=offload_in_turn, runs=12)
def inputs(draw):
    draw.note("There is one call for each of `values`. produce() copies that tensor to the GPU.")
    shape, dtype, count = draw.shape(), draw.choice(*DTYPES), draw.integer(1, 3)
    return {
        "values": [
            draw.tensor(shape, dtype, infinite=True, nan=True, contiguous=True)
            for _ in range(count)
        ],
        "caller_is_on_default": draw.choice(True, False),
        "busy_stream": draw.choice(None, "stream", "the caller's stream"),
        "compute_allocates": draw.boolean(),
    }
