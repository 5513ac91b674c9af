from contextlib import contextmanager
from types import SimpleNamespace

import torch

from stridewise.checks import (
    FLOATS,
    assert_items,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)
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
    "The copy is on one stream, and the layer is on another stream. Which of the two must not "
    "start until the other has finished?",
    "a.wait_stream(b) makes the later work of a wait until b has finished the work that is queued "
    "on b so far.",
    "After the `with` block and before the layer, make torch.cuda.current_stream() wait for "
    "`stream`.",
]


@contextmanager
def model(layers=3, held=None, own_stream=False):
    """A simulation that is ready for `run.call(answer)`, with one stream perhaps held back."""
    with simulate_cuda() as gpu:
        stream = new_stream("`stream`")
        with torch.cuda.stream(new_stream() if own_stream else None):
            weights = [numbered(2, start=2 + 2 * i).pin_memory() for i in range(layers)]
            slots = [torch.empty(2, device="cuda") for _ in weights]
            if held:
                with torch.cuda.stream(stream if held == "stream" else None):
                    busy()
            x = torch.ones(2, device="cuda")
            kernels, given = [], []

            def layer(x, weight):
                output = x * weight
                kernels.append(gpu.timeline.operations[-1])
                given.append(weight)
                return output

            yield SimpleNamespace(
                gpu=gpu,
                stream=stream,
                x=x,
                slots=slots,
                kernels=kernels,
                given=given,
                call=lambda answer: answer(layer, x, weights, slots, stream),
            )


def delays():
    yield "no earlier work on `stream`", {"held": None}
    yield "earlier work still running on `stream`", {"held": "stream"}
    yield "earlier work still running on the caller's stream", {"held": "caller"}


def lengths():
    for description, layers in (("three layers", 3), ("one layer", 1)):
        yield description, {"layers": layers}


def test_the_work_is_where_it_belongs(layer_outputs):
    """The copies must run on `stream`, and the layers must run on the caller's stream.

    Work goes to the stream that is current when you launch the work. If everything is on one
    stream, there is no race, but a copy can never run during a layer.
    """
    with model() as run:
        caller = torch.cuda.current_stream()
        with launched_during(run.gpu) as operations:
            assert_items(run.call(layer_outputs), 3)
        copies = [it for it in operations if it.kind == "upload"]
        for what, done, wanted in (("copy", copies, run.stream), ("layer", run.kernels, caller)):
            if len(done) != 3:
                fail(f"Each of the 3 weights needs one {what}, but your code launched {len(done)}")
            for it in done:
                if it.lane != wanted.lane:
                    fail(f"A {what} runs on {name_of(it)}, and should run on {name_of(wanted)}")


def test_each_layer_is_given_its_slot(layer_outputs):
    """A layer was given a tensor that is not its slot.

    Write each weight into its slot with copy_. .cuda() and .to() make a new tensor instead. If that
    tensor is freed while another stream still reads it, you have another bug, which lesson 18
    explains.
    """
    with model() as run:
        run.call(layer_outputs)
        for i, (given, slot) in enumerate(zip(run.given, run.slots, strict=True)):
            if not given.is_set_to(slot):
                fail(f"The weight that was passed to layer {i} is not slots[{i}]")


@for_each(delays)
def test_each_layer_waits_for_its_weight(layer_outputs, held):
    """Nothing makes a layer wait for the copy of its weight.

    In a.wait_stream(b), stream a waits, and only for the work that is queued on b so far. So the
    caller's stream must wait after you launch the copy, and before you launch the layer. Inside the
    `with` block, current_stream() returns `stream`, not the caller's stream.
    """
    with model(held=held) as run:
        run.call(layer_outputs)
        assert_no_race(run.gpu)


@for_each(delays)
def test_any_stream_may_call(layer_outputs, held):
    """Your code is safe when the caller is on the default stream, but not when the caller is on
    another stream.

    The layers run on the stream that is current when your function is called. To get that stream,
    call torch.cuda.current_stream() inside your function, but outside the `with` block.
    """
    with model(held=held, own_stream=True) as run:
        run.call(layer_outputs)
        assert_no_race(run.gpu)


@for_each(lengths)
def test_the_values(layer_outputs, layers):
    """There is no race, but the values are wrong.

    Copy each weight into its own slot. Give each layer the output of the previous layer.
    """
    with model(layers) as run:
        outputs, expected = run.call(layer_outputs), torch.ones(2)
        assert_items(outputs, layers)
        for i, output in enumerate(outputs):
            weight = numbered(2, start=2 + 2 * i)
            expected = expected * weight
            assert_values(read_back(run.slots[i]), weight, f"slots[{i}]")
            assert_values(read_back(output), expected, f"outputs[{i}]")


def kinds():
    yield "transposed weights and slots", {"weight": numbered(2, 3).T}
    yield "bfloat16 weights", {"weight": numbered(2, dtype=torch.bfloat16)}


@for_each(kinds)
def test_any_slot_is_filled(layer_outputs, weight):
    """A weight does not arrive in its slot.

    Use copy_. It writes into the slot's own memory, for any strides and any dtype.
    """
    with simulate_cuda():
        slot, x = torch.zeros_like(weight).cuda(), torch.ones_like(weight).cuda()
        layer_outputs(torch.mul, x, [weight.pin_memory()], [slot], new_stream("`stream`"))
        assert_values(read_back(slot), weight, "slots[0]")


def test_gradients_reach_x(layer_outputs):
    """The values are right, but no gradient flows from an output back to x.

    You do not need detach() or no_grad to use streams. Keep the tensor that each layer returns.
    """
    with model() as run:
        run.x.requires_grad_()
        for i, output in enumerate(run.call(layer_outputs)):
            if output.requires_grad:
                output.sum().backward(retain_graph=True)
            if run.x.grad is None:
                fail(f"x requires a gradient, but gets no gradient from outputs[{i}]")
            run.x.grad = None


@for_each(delays)
def test_the_host_never_waits(layer_outputs, held):
    """The outputs are right, but the CPU waits.

    Only the layer needs the weight. Make the layer's stream wait, so that the CPU can continue to
    queue work.
    """
    with model(held=held) as run, assert_host_not_blocked(run.gpu):
        run.call(layer_outputs)
        weight = numbered(2, 2).T.pin_memory()  # its contiguous() would not be pinned
        layer_outputs(
            torch.mul, run.x, [weight], [torch.empty_like(weight, device="cuda")], run.stream
        )


def test_the_next_copy_overlaps_the_layer(layer_outputs):
    """The outputs are right, but a copy and a layer do not run at the same time.

    A layer must wait for its own weight, but not for a later weight. A copy does not need to wait
    for a layer of the same call, because each weight has its own slot. So `stream` needs only one
    wait, before the loop.
    """
    with model() as run:
        with launched_during(run.gpu) as operations:
            run.call(layer_outputs)
        copies = [it for it in operations if it.kind == "upload"]
        for i, kernel in enumerate(run.kernels[:-1]):
            if not any(kernel.overlaps(copy) for copy in copies):
                sentence = f"No copy runs during the layer that uses slots[{i}]"
                fail_with_timeline(run.gpu, sentence, kernel, copies[i + 1])


def test_a_second_call_waits_for_the_first(layer_outputs):
    """One call is safe, but a second call can overwrite a slot that the first call still reads.

    A write must wait for earlier reads. The layers of the first call are queued on the caller's
    stream. So make `stream` wait for the caller's stream once, before the first copy.
    """
    with model(layers=1, own_stream=True) as run:
        run.call(layer_outputs)
        run.call(layer_outputs)
        assert_no_race(run.gpu)


def plain_run(layer_outputs):
    weights = [torch.full((2,), value).pin_memory() for value in (2.0, 3.0, 4.0)]
    slots = [torch.zeros(2, device="cuda") for _ in weights]
    x, stream = torch.ones(2, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
    outputs = layer_outputs(torch.mul, x, weights, slots, stream)
    return torch.stack(outputs).tolist(), [[2.0, 2.0], [6.0, 6.0], [24.0, 24.0]]


def run_while_pending(layer_outputs, x, weights, requires_grad, caller_is_on_default, busy_stream):
    gpu, stream, kernels = running_simulation(), new_stream("`stream`"), []
    caller = default_stream() if caller_is_on_default else new_stream()
    torch.cuda.set_stream(caller)
    slots = [
        torch.empty_strided(
            it.shape, [2 * step for step in it.stride()], dtype=it.dtype, device="cuda"
        )
        for it in weights
    ]
    if busy_stream:
        with stream if busy_stream == "stream" else caller:
            busy()
    x = x.to("cuda", non_blocking=True).requires_grad_(requires_grad)
    given = [slot.detach() for slot in slots]  # so that `slots` keeps the original memory

    def layer(x, weight):
        i = len(kernels)
        if i >= len(slots) or not weight.is_set_to(slots[i]):
            fail(f"The weight that was passed to layer {i} is not slots[{i}]")
        if (current := torch.cuda.current_stream()) != caller:
            fail(f"A layer runs on {name_of(current)}, and should run on {name_of(caller)}")
        output = x - weight
        kernels.append(gpu.timeline.operations[-1])
        return output

    with assert_host_not_blocked(gpu), launched_during(gpu) as operations:
        outputs = layer_outputs(layer, x, weights, given, stream)
    assert_items(outputs, len(weights))
    assert_items(given, len(weights), "`slots` after the call")
    if (after := torch.cuda.current_stream()) != caller:
        fail(f"The current stream changed from {name_of(caller)} to {name_of(after)}")
    copies = [it for it in operations if it.kind == "upload"]
    for i, (kernel, copy) in enumerate(zip(kernels, copies[1:], strict=False)):
        if copy.start >= kernel.end or (busy_stream == "stream" and not copy.overlaps(kernel)):
            sentence = f"The next copy cannot run during the layer that uses slots[{i}]"
            fail_with_timeline(gpu, sentence, kernel, copy)
    flags = {f"outputs[{i}].requires_grad": it.requires_grad for i, it in enumerate(outputs)}
    return {"outputs": outputs, "slots": slots, "x after the call": x, **flags}


@generator(use=run_while_pending, runs=12)
def inputs(draw):
    draw.note("layer(x, weight) is x - weight. x is copied to the GPU before the call.")
    draw.note("Each slot has the shape and dtype of its weight, and is not contiguous.")
    shape, dtype, weights = draw.shape(1, 2), draw.choice(*FLOATS), []
    for _ in range(draw.integer(1, 4)):
        if weights and draw.choice("new", "new", "tied") == "tied":
            weights.append(weights[-1])
        else:
            weights.append(draw.tensor(draw.choice(shape, shape[-1:]), dtype).pin_memory())
    return {
        "x": draw.tensor(shape, dtype, contiguous=True),
        "weights": weights,
        "requires_grad": draw.boolean(),
        "caller_is_on_default": draw.choice(True, False),
        "busy_stream": draw.choice(None, "stream", "the caller's stream"),
    }
