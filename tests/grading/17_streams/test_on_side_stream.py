from contextlib import contextmanager

import torch

from stridewise.checks import (
    FLOATS,
    assert_tensor,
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
    name_of,
    new_stream,
    read_back,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "Which stream writes x, and which stream reads x? Which stream writes the result, and which "
    "stream reads the result?",
    "Each wait makes only one stream wait, so you need two waits. Before fn, `stream` waits for "
    "the caller's stream. After fn, the caller's stream waits for `stream`.",
    "First get caller = torch.cuda.current_stream(). Call stream.wait_stream(caller). Run fn "
    "inside `with torch.cuda.stream(stream):`. After the `with` block, make caller wait for "
    "`stream`.",
]


@contextmanager
def device(own_stream=False):
    """A simulation, the side stream, and an x that is ready."""
    with simulate_cuda() as gpu:
        stream = new_stream("`stream`")
        with torch.cuda.stream(new_stream() if own_stream else None):
            x = numbered(3).cuda()
            yield gpu, stream, x


def double(x):
    return x * 2  # in fn


def slow_double(x):
    busy()
    return x * 2  # in fn


def callers():
    yield "a caller on the default stream", {"own_stream": False}
    yield "a caller that is not on the default stream", {"own_stream": True}


def delays():
    yield (
        "earlier work still running on the caller's stream",
        {"is_caller_busy": True, "fn": double},
    )
    yield "a slow fn", {"is_caller_busy": False, "fn": slow_double}


def callers_and_delays():
    for caller, where in callers():
        for delay, when in delays():
            yield f"{caller} and {delay}", where | when


def test_fn_runs_on_the_stream(on_side_stream):
    """fn must run exactly once, on `stream`.

    Work goes to the stream that is current when you launch the work. `with
    torch.cuda.stream(stream):` makes `stream` current inside the block.
    """
    with device() as (_, stream, x):
        seen = []

        def fn(x):
            seen.append(torch.cuda.current_stream().lane)
            return x * 2

        assert_tensor(on_side_stream(fn, x, stream), x)
        if len(seen) != 1:
            fail(f"fn was called {len(seen)} times")
        if seen != [stream.lane]:
            fail(f"fn ran on {name_of(seen[0])}, and should run on `stream`")


@for_each(callers)
def test_the_calling_stream_stays_current(on_side_stream, own_stream):
    """After your function returns, the current stream is no longer the caller's stream.

    set_stream() changes the current stream until someone calls it again. A `with` block restores
    the previous stream when the block ends.
    """
    with device(own_stream) as (_, stream, x):
        before = torch.cuda.current_stream()
        on_side_stream(double, x, stream)
        if (after := torch.cuda.current_stream()) != before:
            fail(f"The current stream changed from {name_of(before)} to {name_of(after)}")


@for_each(lambda: [("an x that the caller's stream is still computing", {})])
def test_fn_waits_for_x(on_side_stream):
    """Nothing makes fn wait for the work that writes x.

    A side stream waits for the caller's stream only if you tell it to wait. Do that before you call
    fn. Call current_stream() outside the `with` block, because inside the block it returns
    `stream`.
    """
    with device() as (gpu, stream, x):
        busy()
        x.add_(1)
        on_side_stream(double, x, stream)
        # A race in which the caller comes second is the next check's.
        if any(race.second.lane == stream.lane for race in gpu.races):
            assert_no_race(gpu)


@for_each(lambda: [("a slow fn", {})])
def test_the_caller_waits_for_the_result(on_side_stream):
    """Nothing makes the caller's stream wait for the work of fn.

    When fn returns, its work is only queued. Each wait makes only one stream wait, so you need a
    second wait. After you call fn, make the caller's stream wait for `stream`.
    """
    with device() as (gpu, stream, x):
        result = on_side_stream(slow_double, x, stream)
        result.sum()
        x.zero_()
        assert_no_race(gpu)


@for_each(delays)
def test_any_stream_may_call(on_side_stream, is_caller_busy, fn):
    """Your code is safe when the caller is on the default stream, but not when the caller is on
    another stream.

    The caller writes x and reads the result on the stream that is current when your function is
    called. Get that stream with torch.cuda.current_stream(), not with default_stream().
    """
    with device(own_stream=True) as (gpu, stream, x):
        if is_caller_busy:
            busy()
        x.add_(1)
        result = on_side_stream(fn, x, stream)
        result.add_(1)
        assert_no_race(gpu)


@for_each(callers_and_delays)
def test_repeated_calls_that_drop_their_tensors(on_side_stream, own_stream, is_caller_busy, fn):
    """One call has no race, but several calls in a loop go wrong.

    A wait covers only the work that is queued so far. So make both waits in every call, and return
    fn(x) in every call. The two waits also make it safe for the caller to drop x and the result.
    """
    with device(own_stream) as (gpu, stream, x):
        total = torch.zeros(3, device="cuda")
        for step in range(2):
            result = on_side_stream(fn, x + step, stream)
            if is_caller_busy:
                busy()
            total += result
            del result
        assert_no_race(gpu)
        assert_values(read_back(total), numbered(3) * 4 + 2, "the sum of the results")


def inputs():
    yield "a 1-D x", {"source": numbered(3)}
    yield "a transposed x", {"source": numbered(2, 3).T}


@for_each(inputs)
def test_fn_is_given_x(on_side_stream, source):
    """fn was given a copy of x, so its write to x is lost.

    In this check, fn calls x.mul_(2). The two waits already make it safe for both streams to use x,
    so pass x itself to fn.
    """
    with device() as (_, stream, _):
        x = source.cuda()
        on_side_stream(lambda x: x.mul_(2), x, stream)
        assert_values(read_back(x), source * 2, "x")


@for_each(delays)
def test_the_host_never_waits(on_side_stream, is_caller_busy, fn):
    """The result is safe to use, but the CPU waits.

    The CPU does not read x or the result, so it does not need to wait. Only the two streams must
    wait for each other.
    """
    with device() as (gpu, stream, x):
        if is_caller_busy:
            busy()
        with assert_host_not_blocked(gpu):
            on_side_stream(fn, x, stream)


def plain_run(on_side_stream):
    def fn(x):
        torch.cuda._sleep(20_000_000)
        return x * 2

    stream = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        total = torch.zeros(2, device="cuda")
        for step in range(3):
            torch.cuda._sleep(20_000_000)
            total += on_side_stream(fn, torch.full((2,), step + 1.0, device="cuda"), stream)
        return total.tolist(), [12.0, 12.0]


FUNCTIONS = {
    "x * 2": double,
    "x * 2, after slow work": slow_double,
    "x.sum()": torch.sum,
    "x.mul_(2)": lambda x: x.mul_(2),
    "(x * 2)[..., ::2]": lambda x: double(x)[..., ::2],
}


def call_while_pending(
    on_side_stream, values, fn, requires_grad, calls, caller_is_on_default, caller_is_busy
):
    gpu, stream, seen, called = running_simulation(), new_stream("`stream`"), {}, []
    caller = default_stream() if caller_is_on_default else new_stream()
    torch.cuda.set_stream(caller)

    def watched(x):
        called.append((x, torch.cuda.current_stream(), FUNCTIONS[fn](x)))
        return called[-1][-1]

    for call in range(1, calls + 1):
        if caller_is_busy:
            busy()
        x = torch.empty_strided(values.shape, values.stride(), dtype=values.dtype, device="cuda")
        x.copy_(values, non_blocking=True).requires_grad_(requires_grad)
        with assert_host_not_blocked(gpu):
            result = on_side_stream(watched, x, stream)
        if len(called) != 1 or called[0][0] is not x or called[0][1] != stream:
            fail(f"In call {call}, fn must be called once, on `stream`, with x itself")
        if result is not called.pop()[-1]:
            fail(f"The result of call {call} is not the tensor that fn returned")
        if (after := torch.cuda.current_stream()) != caller:
            fail(f"The current stream changed from {name_of(caller)} to {name_of(after)}")
        seen["result.requires_grad"] = result.requires_grad
        seen[f"the result of call {call}"] = result.detach().clone()
        seen[f"x after call {call}"] = x.detach().clone()
        x.detach().zero_()
        del x, result
    return seen


@generator(use=call_while_pending, runs=15)
def generated_inputs(draw):
    draw.note("In each call, x is a new GPU copy of `values`, with the same strides.")
    draw.note("After each call, the caller reads the result, overwrites x, and drops both tensors.")
    fn = draw.choice(*FUNCTIONS)
    return {
        "values": draw.tensor(dtype=FLOATS),
        "fn": fn,
        "requires_grad": draw.boolean() and fn != "x.mul_(2)",
        "calls": draw.integer(1, 2),
        "caller_is_on_default": draw.choice(True, False),
        "caller_is_busy": draw.boolean(),
    }
