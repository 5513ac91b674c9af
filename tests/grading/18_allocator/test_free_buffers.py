import torch

from stridewise.checks import (
    REALS,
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
    name_of,
    new_stream,
    read_back,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "The allocator knows only the stream on which a tensor was allocated. Which other stream still "
    "uses these tensors?",
    "The lesson shows two ways to protect a block: record_stream, or a wait before the free. Both "
    "ways are right here.",
    "Before buffers.clear(), loop over the tensors. Call record_stream on each tensor, and pass "
    "the stream that still reads it.",
]


def callers():
    yield "the caller on the default stream", {"caller": default_stream}
    yield "the caller on its own stream", {"caller": new_stream}


def being_read(n):
    """A list of n tensors, and a stream that has not read them yet."""
    buffers, stream = [numbered(4).cuda() for _ in range(n)], new_stream("`stream`")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        busy(100_000)
        copies = [buffer.clone() for buffer in buffers]
    return buffers, stream, copies


def assert_safe(free_buffers, caller, n):
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        buffers, stream, copies = being_read(n)
        free_buffers(buffers, stream)
        new_tensors = [torch.zeros(4, device="cuda") for _ in range(n)]
        assert_no_race(gpu)
        for copy in copies:
            assert_values(read_back(copy), numbered(4), "what `stream` read")
        del new_tensors


def test_the_tensors_are_freed(free_buffers):
    """The tensors are not freed.

    A tensor is freed when nothing refers to it. Empty the caller's list with buffers.clear(), and
    keep no other reference. `buffers = []` does not change the caller's list.
    """
    with simulate_cuda(), following_the_gpu() as alive_now:
        buffers = [numbered(256).cuda() for _ in range(2)]
        free_buffers(buffers, new_stream("`stream`"))
        if buffers:
            fail(f"After the call, len(buffers) is {len(buffers)}, and should be 0")
        if held := torch.cuda.memory_allocated():
            fail(
                f"The list is empty, but memory_allocated() is {held:,}, and should be 0",
                *alive_now("These GPU tensors are alive:"),
            )


@for_each(callers)
def test_a_new_tensor_does_not_overwrite_the_memory(free_buffers, caller):
    """A new tensor can overwrite a freed tensor before `stream` has read it.

    In this check, `clone` reads a tensor from the list, and `zeros` makes a new tensor after your
    function has returned. Queued work does not keep a tensor alive. So the allocator gives the
    freed block to the new tensor, although `stream` still needs the block.
    """
    assert_safe(free_buffers, caller, 1)


@for_each(callers)
def test_every_tensor_is_protected(free_buffers, caller):
    """Your code is safe for a list of one tensor, but not for a list of three tensors.

    record_stream protects the block of one tensor only. Call it on every tensor in the list.
    """
    assert_safe(free_buffers, caller, 3)


@for_each(callers)
def test_the_cpu_does_not_wait(free_buffers, caller):
    """There is no race, but the CPU waits.

    While the CPU waits, it cannot launch more work. The allocator can delay the reuse of a block,
    and a stream can wait for another stream. Neither of those stops the CPU.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        buffers, stream, _ = being_read(2)
        with assert_host_not_blocked(gpu):
            free_buffers(buffers, stream)


def plain_run(free_buffers):
    buffers, stream = [torch.full((4,), float(i), device="cuda") for i in (1, 2)], new_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        sums = [buffer.sum() for buffer in buffers]
    free_buffers(buffers, stream)
    zeros = [torch.zeros(4, device="cuda") for _ in sums]
    stream.synchronize()
    return [it.item() for it in sums] + [it.sum().item() for it in zeros], [4, 8, 0, 0]


ITEMS = {
    "x": lambda x: [x],
    "x, twice": lambda x: [x, x],
    "x[..., -1]": lambda x: [x[..., -1]],
    "x and x[0]": lambda x: [x, x[0]],
}


def free_while_read(free_buffers, values, items, default_stream_is, caller_is_busy):
    gpu = running_simulation()
    caller = default_stream() if default_stream_is == "the caller's stream" else new_stream()
    stream = default_stream() if default_stream_is == "stream" else new_stream("`stream`")
    torch.cuda.set_stream(caller)
    buffers = []
    for value, item in zip(values, items, strict=True):
        buffers += ITEMS[item](value.to("cuda", non_blocking=True))
    stream.wait_stream(caller)
    with stream:
        busy(100_000)
        copies = [buffer.to("cpu", non_blocking=True) for buffer in buffers]
    if caller_is_busy:
        busy()
    with assert_host_not_blocked(gpu):
        free_buffers(buffers, stream)
    if buffers:
        fail(f"After the call, len(buffers) is {len(buffers)}, and should be 0")
    if held := torch.cuda.memory_allocated():
        fail(f"The list is empty, but memory_allocated() is {held:,}, and should be 0")
    if (after := torch.cuda.current_stream()) != caller:
        fail(f"The current stream changed from {name_of(caller)} to {name_of(after)}")
    new_tensors = [torch.ones_like(value, device="cuda") for value in values]
    return {"what `stream` read": copies, "the caller's new tensors": new_tensors}


@generator(use=free_while_read, runs=12)
def inputs(draw):
    draw.note("Each of `values` is copied to the GPU as x. `items` says what `buffers` holds of x.")
    count = draw.integer(1, 4)
    return {
        "values": [draw.tensor(draw.shape(1, 2), REALS, contiguous=True) for _ in range(count)],
        "items": [draw.choice(*ITEMS) for _ in range(count)],
        "default_stream_is": draw.choice("the caller's stream", "stream", "not used"),
        "caller_is_busy": draw.boolean(),
    }
