import torch

from stridewise.checks import (
    DTYPES,
    assert_items,
    assert_tensor,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)
from stridewise.checks.streams import (
    THROUGH_A_TEMPORARY,
    assert_no_race,
    busy,
    default_stream,
    fail_with_timeline,
    launched_during,
    name_of,
    new_stream,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "When .to('cpu', non_blocking=True) returns, has the copy already filled the new tensor? See "
    "'Copies to the CPU' in the lesson.",
    "The CPU must wait after the copies are queued. A stream runs its work in order, so one wait "
    "after the last copy is enough.",
    "Build the list. Then call synchronize() on torch.cuda.current_stream(). Then return the list.",
]


def cases():
    yield "two tensors", {"values": [numbered(2), numbered(2, start=20)]}
    yield "one tensor", {"values": [numbered(3)]}
    mixed = [numbered(2, 3).T, torch.tensor(2**40 + 1), numbered(3, dtype=torch.bool)]
    yield "tensors of several shapes and dtypes", {"values": mixed}
    yield (
        "a current stream that is not the default stream",
        {"values": [numbered(2), numbered(1)], "elsewhere": True},
    )


def pending(values, elsewhere):
    if elsewhere:
        torch.cuda.set_stream(new_stream())
    busy()
    return [value.to("cuda", non_blocking=True) for value in values]


@for_each(cases)
def test_it_returns_host_tensors(results_to_host, values, elsewhere=False):
    """The result is not a list with one CPU tensor for each GPU tensor."""
    with simulate_cuda():
        results = results_to_host(pending(values, elsewhere))
        assert_items(results, len(values))
        for i, value in enumerate(values):
            assert_tensor(results[i], value, f"result[{i}]")
            if results[i].is_cuda:
                fail(f"result[{i}] is still on the GPU")


@for_each(cases)
def test_the_results_are_ready_to_read(results_to_host, values, elsewhere=False):
    """The caller can read a result before its copy has finished.

    With non_blocking=True, a copy to the CPU returns a tensor that is filled later. Queue the
    copies first, and then make the CPU wait for the current stream. Use synchronize() for that.
    wait(), wait_event() and wait_stream() make a stream wait, not the CPU.
    """
    with simulate_cuda() as gpu:
        for result in results_to_host(pending(values, elsewhere)):
            result.tolist()  # the caller reads
    assert_no_race(gpu)


@for_each(cases)
def test_the_values_are_right(results_to_host, values, elsewhere=False):
    """The results do not have the values of the GPU tensors."""
    with simulate_cuda():
        results = results_to_host(pending(values, elsewhere))
    for i, value in enumerate(values):
        assert_values(results[i], value, f"result[{i}]")


def test_each_call_has_its_own_results(results_to_host):
    """The results of one call are right, but a second call overwrites them.

    The caller may keep the results. Do not reuse a pinned buffer. A new pinned tensor is cheap,
    because PyTorch reuses the pinned memory that was freed.
    """
    with simulate_cuda():
        first = results_to_host([numbered(7).cuda()])
        results_to_host([numbered(7, start=50).cuda()])
        assert_values(first[0], numbered(7), "first[0]")


@for_each(cases)
def test_it_neither_prints_nor_sleeps(results_to_host, values, elsewhere=False):
    """The results are right, but your code prints a tensor or sleeps.

    Printing a GPU tensor makes the CPU wait for the current stream, so the bug returns when someone
    removes the print. A sleep only lets time pass, and does not wait for any work. Use
    synchronize() to wait.
    """
    with simulate_cuda() as gpu:
        results_to_host(pending(values, elsewhere))
    for stall in gpu.timeline.stalls:
        if stall.why in ("print", "time.sleep()"):
            fail(f"The CPU stops at {stall.line.place}, in `{stall.line.code}`")


def test_it_does_not_wait_for_the_whole_device(results_to_host):
    """The results are right, but the CPU also waits for the work of another stream.

    torch.cuda.synchronize() waits for every stream of the GPU. Your copies are all on the current
    stream, and a stream has its own synchronize() method.
    """
    with simulate_cuda() as gpu:
        other = new_stream("another stream")
        with other:
            busy(100_000)
        results_to_host(pending([numbered(2)], elsewhere=False))
    for stall in gpu.timeline.stalls:
        if other.lane in stall.on:
            fail(f"The CPU waits for every stream at {stall.line.place}, in `{stall.line.code}`")


def test_every_copy_is_queued_before_the_wait(results_to_host):
    """The results are right, but the CPU waits before it has queued every copy.

    After each wait the stream is empty, so the GPU has no work. A blocking copy, such as .cpu(),
    makes the CPU wait. A copy into memory that is not pinned may do so too. Queue all the copies
    first, and then wait once.
    """
    with simulate_cuda() as gpu:
        tensors = pending([numbered(2), numbered(3)], elsewhere=False)
        with launched_during(gpu) as operations:
            results_to_host(tensors)
    copies = [it for it in operations if it.kind == "download"]
    for stall in gpu.timeline.stalls:
        earlier = [it for it in gpu.timeline.operations if it.launched < stall.start]
        if later := [it for it in copies if it.launched >= stall.end]:
            sentence = f"The CPU waits at {stall.line.place}, and queues a copy after that wait"
            fail_with_timeline(gpu, sentence, *earlier[-1:], later[0])


def plain_run(results_to_host):
    x = torch.arange(3.0, device="cuda")
    torch.cuda._sleep(20_000_000)
    results = results_to_host([x + 1, x * 2])
    return [result.tolist() for result in results], [[1.0, 2.0, 3.0], [0.0, 2.0, 4.0]]


def read_at_once(results_to_host, tensors, caller_is_on_default, caller_is_busy, is_called_again):
    gpu, other = running_simulation(), new_stream("another stream")
    caller, other = (
        (default_stream(), other) if caller_is_on_default else (new_stream(), default_stream())
    )
    with other:
        busy(100_000)
    torch.cuda.set_stream(caller)
    if caller_is_busy:
        busy(1000)
        tensors[-1].data.copy_(tensors[-1])  # a queued write that changes no value
    before = len(gpu.timeline.stalls)
    with launched_during(gpu) as operations:
        results = results_to_host(tensors)
    assert_items(results, len(tensors))
    for stall in gpu.timeline.stalls[before:]:
        if stall.why == THROUGH_A_TEMPORARY:  # the generated layout causes it
            continue
        if stall.why in ("print", "time.sleep()"):
            fail(f"The CPU stops at {stall.line.place}, in `{stall.line.code}`")
        if other.lane in stall.on:
            fail(f"The CPU waits for {name_of(other)} at {stall.line.place}")
        if any(it.kind == "download" and it.launched >= stall.end for it in operations):
            fail(f"The CPU waits at {stall.line.place}, and queues a copy after that wait")
    for i, result in enumerate(results):
        assert_tensor(result, tensors[i], f"result[{i}]")
        if result.is_cuda:
            fail(f"result[{i}] is still on the GPU")
        result.tolist()  # the caller reads
    if is_called_again:
        results_to_host([torch.zeros_like(tensors[0])])
    return {"result": results}


@generator(use=read_at_once, runs=12)
def inputs(draw):
    tensors = []
    for _ in range(draw.integer(1, 3)):
        kind = draw.choice("new", "the same tensor", "a view") if tensors else "new"
        if kind == "new":
            values = draw.tensor(draw.shape(0, 3), DTYPES, infinite=True, nan=True, contiguous=True)
            tensors.append(draw.layout(values.cuda()))
        else:
            last = tensors[-1]
            tensors.append(last.transpose(0, -1) if kind == "a view" else last)
    if is_called_again := draw.boolean():
        draw.note("Before the result is compared, a second call gets [zeros_like(tensors[0])].")
    return {
        "tensors": tensors,
        "caller_is_on_default": draw.choice(True, False),
        "caller_is_busy": draw.boolean(),
        "is_called_again": is_called_again,
    }
