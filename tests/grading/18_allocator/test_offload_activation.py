import torch

from stridewise.checks import (
    DTYPES,
    assert_tensor,
    assert_unchanged,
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
    "The caller frees x while the copy is still in the queue. Which tensor gets the block of x "
    "next?",
    "The allocator knows only the stream on which x was allocated. Tell the allocator that "
    "another stream uses x too. Do not add a wait: the caller's kernels must not wait for the "
    "copy.",
    "Keep the wait. Call record_stream on x, and pass the stream that runs the copy.",
]


def callers():
    yield "the caller on the default stream", {"caller": default_stream}
    yield "the caller on its own stream", {"caller": new_stream}


def inputs():
    yield "a matrix", {"source": numbered(2, 3), "rows": slice(None)}
    yield "a slice of a larger tensor", {"source": numbered(3, 2), "rows": slice(1, None)}
    yield "int64 values", {"source": numbered(4, dtype=torch.int64), "rows": slice(None)}


@for_each(inputs)
def test_the_result_is_a_host_copy(offload_activation, source, rows):
    """The result is not a CPU copy of x.

    No other work was running in this check. Return a CPU tensor with the shape, dtype and values of
    x.
    """
    with simulate_cuda():
        x = source.cuda()[rows]
        host = offload_activation(x, new_stream("`stream`"))
        assert_tensor(host, source[rows])
        if host.is_cuda:
            fail("The result is still on the GPU")
        assert_values(read_back(host), source[rows])


@for_each(inputs)
def test_x_is_left_alone(offload_activation, source, rows):
    """The result is right, but x was changed.

    Only read x. The caller decides when x is freed, and may still use x until then.
    """
    with simulate_cuda():
        x = source.cuda()[rows]
        with assert_unchanged(x=x):
            offload_activation(x, new_stream("`stream`"))
            torch.cuda.synchronize()


@for_each(callers)
def test_the_copy_is_on_the_side_stream(offload_activation, caller):
    """The copy does not run on `stream`, or the current stream was changed.

    Make the copy inside `with torch.cuda.stream(stream):`. At the end of the `with` statement, the
    caller's stream becomes current again.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x, stream, before = numbered(4).cuda(), new_stream("`stream`"), torch.cuda.current_stream()
        with launched_during(gpu) as launched:
            offload_activation(x, stream)
        copies = [it for it in launched if it.kind == "download"]
        if stream.lane not in {it.lane for it in copies}:
            fail_with_timeline(gpu, f"No copy to the CPU ran on {name_of(stream)}", *copies[:2])
        if torch.cuda.current_stream() != before:
            fail(f"{name_of(before)} was current before the call, and is not current after it")


@for_each(callers)
def test_the_copy_waits_for_x(offload_activation, caller):
    """The copy can start before x has been computed.

    `stream` must wait for the current stream before the copy. record_stream cannot replace that
    wait. It only delays the reuse of a block, and it makes no stream wait.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x = numbered(4).cuda()
        busy()
        x.mul_(2)
        host = offload_activation(x, new_stream("`stream`"))
        assert_no_race(gpu)
        assert_values(read_back(host), numbered(4) * 2)


@for_each(callers)
def test_x_can_be_freed_at_once(offload_activation, caller):
    """After x is freed, a new tensor can overwrite x before `stream` has read it.

    Queued work does not keep a tensor alive. The allocator can reuse the block of x at once, unless
    you tell it that `stream` reads x. A clone does not help, because making the clone also reads x.
    A print does not help, because it waits for the current stream and not for `stream`.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x, stream = numbered(6).cuda()[2:], new_stream("`stream`")
        with torch.cuda.stream(stream):
            busy(100_000)
        host = offload_activation(x, stream)
        del x
        torch.zeros(6, device="cuda")
        assert_no_race(gpu)
        assert_values(read_back(host), numbered(6)[2:])


def test_each_call_has_its_own_result(offload_activation):
    """One result is right, but a second call overwrites the first result.

    The caller keeps every result. Do not reuse a pinned buffer. A new pinned tensor is cheap,
    because PyTorch reuses the pinned memory that was freed.
    """
    with simulate_cuda():
        stream, results = new_stream("`stream`"), []
        for start in (10, 50):
            results.append(offload_activation(numbered(7, start=start).cuda(), stream))
            torch.cuda.synchronize()
        assert_values(results[0], numbered(7, start=10), "first")


@for_each(callers)
def test_the_host_is_not_blocked(offload_activation, caller):
    """There is no race, but the CPU waits.

    Only the reuse of one block must be delayed, and the allocator can do that without stopping the
    CPU. Also, the copy needs non_blocking=True, and its destination must be pinned.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x = numbered(4).cuda()
        busy()
        with assert_host_not_blocked(gpu):
            offload_activation(x, new_stream("`stream`"))


@for_each(callers)
def test_the_caller_does_not_wait_for_the_copy(offload_activation, caller):
    """There is no race, but the caller's next kernel waits for the copy.

    It is safe to make the current stream wait for `stream`. But then the copy overlaps nothing, and
    the side stream is useless. Do not delay the stream. Ask the allocator to delay the reuse of the
    block.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        x, stream = numbered(4).cuda(), new_stream("`stream`")
        with torch.cuda.stream(stream):
            busy(1000)
        with launched_during(gpu) as launched:
            offload_activation(x, stream)
            torch.ones(4, device="cuda")
        copy = max((it for it in launched if it.kind == "download"), key=lambda it: it.end)
        kernel = launched[-1]
        if kernel.start >= copy.end:
            sentence = "The caller's next kernel does not start until the copy has ended"
            fail_with_timeline(gpu, sentence, copy, kernel)


def test_the_device_memory_is_released(offload_activation):
    """There is no race, but GPU memory stays allocated after the caller deletes x.

    If you keep a reference to x, its block is not reused. But the caller copies x to the CPU in
    order to free that block, so do not keep x alive.
    """
    with simulate_cuda(), following_the_gpu() as alive_now:
        host = offload_activation(numbered(256).cuda(), new_stream("`stream`"))
        if held := torch.cuda.memory_allocated():
            fail(
                f"Only the result is left, but memory_allocated() is {held:,}, and should be 0",
                *alive_now("These GPU tensors are alive:"),
            )
        del host


def plain_run(offload_activation):
    stream, hosts = new_stream(), []
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
    for i in range(4):
        hosts.append(offload_activation(torch.full((4,), float(i), device="cuda"), stream))
    stream.synchronize()
    return [host.tolist() for host in hosts], [[i] * 4 for i in range(4)]


def offload_in_turn(
    offload_activation, sources, first_row, default_stream_is, busy_streams, is_freed
):
    gpu, results, kept, first_copy = running_simulation(), [], [], float("inf")
    caller = default_stream() if default_stream_is == "the caller's stream" else new_stream()
    stream = default_stream() if default_stream_is == "stream" else new_stream("`stream`")
    for name, held in (("stream", stream), ("the caller's stream", caller)):
        torch.cuda.set_stream(held)
        if name in busy_streams:
            busy()
    for k, source in enumerate(sources):
        x = source.to("cuda", non_blocking=True)
        x = x[first_row:] if first_row else x
        with assert_host_not_blocked(gpu), launched_during(gpu) as launched:
            results.append(offload_activation(x, stream))
        copies = [it for it in launched if it.kind == "download" and it.lane == stream.lane]
        if not copies:
            fail(f"In the call for sources[{k}], no copy to the CPU ran on {name_of(stream)}")
        if torch.cuda.current_stream() != caller:
            fail(f"{name_of(caller)} was current before the call, and is not current after it")
        first_copy = min(first_copy, copies[0].launched)
        if not is_freed:
            kept.append(x)
        del x
    for wait in gpu.timeline.waits:
        if (wait.lane, wait.on) == (caller.lane, stream.lane) and wait.launched > first_copy:
            fail(f"`{wait.line.code}` makes the caller's later kernels wait for a copy")
    if is_freed and (held := torch.cuda.memory_allocated()):
        fail(f"Only the results are left, but memory_allocated() is {held:,}, and should be 0")
    torch.ones_like(sources[-1], device="cuda")  # may get the block of the last x
    return {"results": results, "x after each call": kept}


@generator(use=offload_in_turn, runs=12)
def generated_inputs(draw):
    draw.note("There is one call for each source, with x = source.cuda()[first_row:].")
    shape, dtype, count = draw.shape(), draw.choice(*DTYPES), draw.integer(1, 3)
    return {
        "sources": [
            draw.tensor(shape, dtype, infinite=True, nan=True, contiguous=True)
            for _ in range(count)
        ],
        "first_row": draw.choice(0, shape[0] // 2),
        "default_stream_is": draw.choice("the caller's stream", "stream", "not used"),
        "busy_streams": draw.choice(
            [], ["stream"], ["the caller's stream"], ["stream", "the caller's stream"]
        ),
        "is_freed": draw.choice(True, True, False),
    }
