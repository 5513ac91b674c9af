from itertools import pairwise

import torch

from stridewise.checks import SLACK, assert_values, fail, for_each, generator
from stridewise.checks.peaks import alive_at_the_peak, peak_of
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
    "Start from the section 'Weights that do not fit'. How can one buffer hold weights of "
    "different shapes, one after another?",
    "Make two flat buffers, each as large as the largest weight. A view of the start of a buffer "
    "can have the shape of any weight.",
    "Copy weight i into buffers[i % 2][: weight.numel()].view(weight.shape). The copy waits for an "
    "event that you recorded after layer i - 2, or at the start. The layer waits for the copy.",
]

SHAPES = [(2, 3), (6,), (4, 2), (3,), (2, 3)]
LARGE = [(256, 512), (512, 512), (1024, 256), (512, 256)]  # up to 1 MiB


def callers():
    yield "the caller on the default stream", {"caller": default_stream}
    yield "the caller on its own stream", {"caller": new_stream}


def pinned(shapes):
    return [torch.full(shape, i + 1.0).pin_memory() for i, shape in enumerate(shapes)]


def slow_layer(x, weight):
    busy(2000)
    return x * 2 + weight.flatten()[-1]


def start():
    return torch.ones(1, device="cuda")


def assert_right(gpu, result, weights):
    assert_no_race(gpu)
    expected = torch.ones(1)
    for weight in weights:
        expected = expected * 2 + weight.flatten()[-1]
    assert_values(read_back(result), expected)


def run_and_watch(stream_layers, weights, x, stream):
    """Checks what each layer gets, and where each copy and each layer runs."""
    gpu, caller, seen = running_simulation(), torch.cuda.current_stream(), []

    def layer(x, weight):
        if (current := torch.cuda.current_stream()) != caller:
            fail(f"A layer ran on {name_of(current)}, and should run on {name_of(caller)}")
        if not weight.is_cuda:
            fail("A layer got a weight that is still on the CPU")
        seen.append((tuple(weight.shape), weight.dtype))
        busy(500)
        return x * 2 + weight.flatten()[0] - 3 * weight.flatten()[-1]

    with launched_during(gpu) as launched:
        result = stream_layers(layer, weights, x, stream)
    if seen != (wanted := [(tuple(weight.shape), weight.dtype) for weight in weights]):
        fail(f"The layers got weights of {seen}, and should get {wanted}")
    if torch.cuda.current_stream() != caller:
        fail(f"{name_of(caller)} was current before the call, and is not current after it")
    for copy in launched:
        if copy.kind == "upload" and copy.lane != stream.lane:
            fail(f"A copy ran on {name_of(copy.lane)}, and should run on {name_of(stream)}")
    return result


@for_each(callers)
def test_each_part_runs_on_its_stream(stream_layers, caller):
    """The calls or their streams are not what the statement asks for.

    Call `layer` once for each weight, with a GPU tensor of that weight's shape. Put only the copy
    inside `with torch.cuda.stream(stream):`.
    """
    with simulate_cuda(), torch.cuda.stream(caller()):
        run_and_watch(stream_layers, pinned(SHAPES), start(), new_stream("`stream`"))


@for_each(callers)
def test_a_layer_waits_for_its_weight(stream_layers, caller):
    """With one layer and a busy `stream`, the result is not safe or not right.

    The caller's stream must wait for the copy before the layer runs.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        weights, x, stream = pinned(SHAPES[:1]), start(), new_stream("`stream`")
        with torch.cuda.stream(stream):
            busy()
        assert_right(gpu, stream_layers(slow_layer, weights, x, stream), weights)


@for_each(callers)
def test_a_weight_stays_until_its_layer_ends(stream_layers, caller):
    """One layer works, but with several layers the result is not safe or not right.

    Each layer must wait for its own copy. And before a copy reuses the memory of an earlier weight,
    `stream` must wait for the layer that reads that weight. This holds for a buffer, and also for
    the block of a tensor that you have freed.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        weights, x, stream = pinned(SHAPES), start(), new_stream("`stream`")
        torch.cuda.synchronize()
        assert_right(gpu, stream_layers(slow_layer, weights, x, stream), weights)


def fill_free_blocks():
    """Allocates and writes tensors on the current stream, and frees them again."""
    tensors = [torch.empty(8, device="cuda") for _ in range(12)]
    for tensor in tensors:
        tensor.zero_()


@for_each(callers)
def test_older_work_is_not_disturbed(stream_layers, caller):
    """There is a race with work that the caller queued before the call.

    A new tensor may get the block of a freed tensor, whose kernels are still queued. If you
    allocate a buffer on the caller's stream, `stream` must wait before its first copy.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        weights, x, stream = pinned(SHAPES), start(), new_stream("`stream`")
        busy()
        fill_free_blocks()
        assert_right(gpu, stream_layers(slow_layer, weights, x, stream), weights)


@for_each(callers)
def test_later_work_does_not_disturb_the_layers(stream_layers, caller):
    """There is a race with tensors that the caller makes after the call.

    Your GPU tensors are freed when you return, but the last layers are still queued. If you
    allocated those tensors on `stream`, protect their blocks with a wait or with record_stream.
    """
    with simulate_cuda() as gpu, torch.cuda.stream(caller()):
        weights, stream = pinned(SHAPES), new_stream("`stream`")
        result = stream_layers(slow_layer, weights, start(), stream)
        with torch.cuda.stream(stream):
            fill_free_blocks()
        fill_free_blocks()
        assert_right(gpu, result, weights)


def test_the_cpu_does_not_wait(stream_layers):
    """There is no race, but the CPU waits.

    Make a stream wait, with wait_stream or wait_event. Pass non_blocking=True to each copy.
    """
    with simulate_cuda() as gpu:
        weights, x, stream = pinned(SHAPES), start(), new_stream("`stream`")
        with assert_host_not_blocked(gpu):
            stream_layers(slow_layer, weights, x, stream)


def test_the_copies_overlap_the_layers(stream_layers):
    """There is no race, but the caller's stream is idle between two layers.

    The copy of weight i may wait for layer i - 2, but not for layer i - 1. And layer i must not
    wait for the copy of weight i + 1. wait_stream waits for everything that is already queued.
    """
    with simulate_cuda() as gpu:
        layers = []

        def layer(x, weight):
            with launched_during(gpu) as kernels:
                x = slow_layer(x, weight)
            layers.append(kernels)
            return x

        with launched_during(gpu) as launched:
            stream_layers(layer, pinned(LARGE), start(), new_stream("`stream`"))
        copies = [copy for copy in launched if copy.kind == "upload"]
        shortest = min(copy.end - copy.start for copy in copies)
        for i, (earlier, later) in enumerate(pairwise(layers)):
            idle_from, idle_until = earlier[-1].end, later[0].start
            if idle_until - idle_from > shortest / 2:
                late = [copy for copy in copies if idle_from < copy.end <= idle_until]
                sentence = f"Layer {i + 1} does not start when layer {i} ends"
                fail_with_timeline(gpu, sentence, earlier[0], *late[:1], later[0])


def test_two_weights_are_enough(stream_layers):
    """Your GPU tensors take too much memory, or stay alive after the call.

    Only the running layer's weight and the next weight need to be on the GPU. If each weight gets a
    new tensor, free the previous weight before you allocate the next weight.
    """
    with simulate_cuda():
        weights = pinned([*LARGE, (256, 1024), (512, 512), (1024, 256)])
        with peak_of(device="cuda") as profile:
            stream_layers(slow_layer, weights, start(), new_stream("`stream`"))
        if torch.cuda.max_memory_allocated() > 2 * 2**20 + SLACK:
            fail(
                "The largest weight takes 1 MiB, so the budget is 2 MiB",
                *alive_at_the_peak(profile),
            )
        if (held := torch.cuda.memory_allocated()) > SLACK:
            fail(f"After the call, {held:,} bytes are still allocated on the GPU")


def test_reserved_memory_does_not_grow(stream_layers):
    """Few tensors are alive, but reserved memory grows with the number of layers.

    After record_stream, the allocator holds a freed block until the GPU has really run the layer.
    The CPU is far ahead, so each weight needs a new block. Reuse two buffers, or wait, then free.
    """
    reserved = []
    for count in (4, 12):
        with simulate_cuda():
            weights, x = pinned([(512, 512)] * count), start()
            busy(1_000_000)
            stream_layers(slow_layer, weights, x, new_stream("`stream`"))
            reserved.append(torch.cuda.max_memory_reserved() // 2**20)
    if reserved[1] > reserved[0]:
        fail(f"Weights of 1 MiB reserve {reserved[0]} MiB for 4 layers, and {reserved[1]} for 12")


def plain_run(stream_layers):
    def layer(x, weight):
        torch.cuda._sleep(2_000_000)
        return x + weight.sum()

    weights = pinned(SHAPES)
    result = stream_layers(layer, weights, start(), new_stream())
    return result.item(), 1 + sum(weight.sum().item() for weight in weights)


def run_with_pending_work(stream_layers, weights, busy_stream):
    pinned_weights = [weight.pin_memory() for weight in weights]
    torch.cuda.set_stream(new_stream())
    stream = new_stream("`stream`")
    if busy_stream:
        with stream if busy_stream == "stream" else torch.cuda.current_stream():
            busy()
    x = start()
    with assert_host_not_blocked(running_simulation()):
        result = run_and_watch(stream_layers, pinned_weights, x, stream)
    return {"result": result, "x": x, "weights": pinned_weights}


@generator(use=run_with_pending_work, runs=8)
def inputs(draw):
    draw.note("x starts as [1.0]. Each layer uses the first and the last element of its weight.")
    dtype = draw.choice(torch.float32, torch.float16, torch.int64)
    count = draw.integer(1, 4)
    return {
        "weights": [draw.tensor(draw.shape(), dtype, contiguous=True) for _ in range(count)],
        "busy_stream": draw.choice(None, "stream", "the caller's stream"),
    }
