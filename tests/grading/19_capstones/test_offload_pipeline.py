import time
from itertools import islice, pairwise

import torch

from stridewise.checks import (
    Table,
    assert_tensor,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
    symptom,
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
    "Turn one report into a script of about ten lines. Use torch.cuda._sleep(20_000_000) for slow "
    "work, and run the script with the course's `simulate` command. Then ask, for each piece of "
    "memory: what writes it, what reads it, and which wait puts them in order? Remember the CPU, "
    "and any new tensor that reuses a freed block.",
    "Reports 1 and 5 are about lesson 16: what must the CPU not do until a copy has finished? "
    "Report 5 also needs lesson 4. Reports 3 and 4 are about lesson 17. Report 2 is about lesson "
    "18.",
    "Report 1: how does send know that a pinned buffer has been uploaded? Report 2: which stream "
    "does the block of x belong to, and which stream reads x? Report 3: what makes _fetch wait "
    "for the layer that still reads the slot? Report 4: which stream computed y? Report 5: when "
    "does .float() read the values?",
]

SHAPE = (1,)
WAITS_FOR_ONE_STREAM = ("event.synchronize()", "stream.synchronize()", "polling")


def one(value, **options):
    return torch.full(SHAPE, float(value), **options)


def append_digit(x, weight):
    """The output spells out the weights that the layers saw."""
    return torch.add(weight[:1], x, alpha=10)


def heavy(x, weight):
    busy(2000)
    return append_digit(x, weight)


def digits(n):
    return [one(digit) for digit in range(1, n + 1)]


def judge(what, results, intended, races):
    """A symptom lasts as long as its race. The race's own report would name the lines."""
    got = [result.item() for result in results]
    spelled = ", ".join(f"{value:g}" for value in got)
    if got != intended:
        fail(f"{what} {spelled}. That should be {', '.join(map(str, intended))}")
    if races:
        fail(
            f"{what} {spelled}. That is right, but only by luck: the simulator still finds a race. "
            "A print or a sleep that only changes the timing does not remove the race. To see the "
            "two lines of the race, turn the report into a script, and run the script with "
            "`python course.py simulate`"
        )


def trials():
    yield "three batches, of which the last is smaller", {"rows": [2, 2, 1], "layers": 3}
    yield "one batch and one layer", {"rows": [2], "layers": 1}
    yield "no batches", {"rows": [], "layers": 2}


@for_each(trials)
def test_a_small_model_is_scored(program, rows, layers):
    """Scoring a small model gives wrong results. The original program passed this check.

    Undo your last change, or check whether that change removed a wait.
    """
    weights = [numbered(2, 2, start=i) for i in range(layers)]
    batches = [numbered(n, 2, start=10 * i) for i, n in enumerate(rows)]
    with simulate_cuda():
        model = program.OffloadedModel(weights, torch.mm)
        results = list(program.score(model, iter(batches), (2, 2)))
        if len(results) != len(batches):
            fail(f"score yields {len(results)} results, and not {len(batches)}")
        for i, (result, intended) in enumerate(zip(results, batches, strict=True)):
            for weight in weights:
                intended = intended @ weight
            assert_tensor(result, intended, f"result {i}")
            if result.is_cuda:
                fail(f"result {i} is still on the GPU")
            assert_values(result, intended, f"result{i}")


def test_each_part_works_alone(program):
    """One of the three classes does not do what the statement says.

    Other teams use Uploader, OffloadedModel and Downloader separately. This check uses each class
    in a simple way, and waits for the GPU between the calls.
    """
    with simulate_cuda(), torch.cuda.stream(new_stream()):
        stream = torch.cuda.current_stream()
        uploader, downloader = program.Uploader(SHAPE), program.Downloader()
        model = program.OffloadedModel(digits(2), append_digit)
        x = uploader.send(one(7))
        assert_tensor(x, one(7), "the result of send")
        if not x.is_cuda:
            fail("The result of send is still on the CPU")
        assert_values(read_back(x), one(7), "sent")
        y = model(x)
        assert_tensor(y, one(712), "the model's output")
        assert_values(read_back(y), one(712), "output")
        for tensor in (x, y, y.half()):
            torch.cuda.synchronize()
            downloader.put(tensor)
        assert_values(downloader.take(), one(7), "first_taken")
        assert_values(downloader.take(), one(712), "second_taken")
        assert_tensor(downloader.take(), one(712), "the result for a float16 tensor")
        if torch.cuda.current_stream() != stream:
            fail("The caller's stream is no longer current")


def bursts():
    yield "10 batches sent one after another", {"n": 10, "refills": False}
    yield "a loader that refills one pinned tensor", {"n": 3, "refills": True}


@symptom
@for_each(bursts)
def test_batches_sent_in_a_burst_all_arrive(program, n, refills):
    """If batches are sent quickly, some batches can arrive twice, and others never arrive.

    With a slow loader, there is time between two calls of send. What finishes during that time?
    """
    with simulate_cuda() as gpu:
        uploader, pinned = program.Uploader(SHAPE), one(0).pin_memory()
        sent = [uploader.send(pinned.fill_(i) if refills else one(i)) for i in range(n)]
        torch.cuda.synchronize()
        on_the_cpu = [race for race in gpu.races if race.kind.startswith("host")]
        judge("the GPU holds the batches", sent, list(range(n)), on_the_cpu)


def loops():
    yield "slow steps", {"stream": default_stream}
    yield "slow steps on their own stream", {"stream": new_stream}


@symptom
@for_each(loops)
def test_a_step_computes_on_its_own_batch(program, stream):
    """A training step can use the batch of a later step.

    The loop frees each batch as soon as it has launched the step. When the loop logged the loss,
    what did the CPU wait for?
    """
    with simulate_cuda() as gpu:
        uploader, seen = program.Uploader(SHAPE), []
        with torch.cuda.stream(stream()):
            for i in range(4):
                time.sleep(0.001)  # a slow loader, which keeps the first symptom out of the values
                x = uploader.send(one(i))
                busy(100_000)
                seen.append(x.clone())
                del x
        torch.cuda.synchronize()
        if reuses := [race for race in gpu.races if race.owner]:
            judge("the steps read the batches", seen, [0, 1, 2, 3], reuses)


def depths():
    yield "one call through four slow layers", {"layers": 4, "intended": [1234]}
    yield "two calls through three slow layers", {"layers": 3, "intended": [123, 123]}


@symptom
@for_each(depths)
def test_heavy_layers_get_their_own_weights(program, layers, intended):
    """With slow layers, the model's output can be wrong.

    In this check, the weights are 1, 2, 3 and so on. Each layer appends its weight to the output as
    one digit, so the output shows which weights the layers read. What changes when a layer takes
    longer than a copy?
    """
    with simulate_cuda() as gpu:
        model, x = program.OffloadedModel(digits(layers), heavy), one(0, device="cuda")
        outputs = [model(x) for _ in intended]
        torch.cuda.synchronize()
        judge("the model gave", outputs, intended, gpu.races)


@symptom
def test_requests_may_have_their_own_streams(program):
    """A request that runs on its own stream can get a wrong reply.

    Which stream is current at each call in a script? Which stream is current in the server?
    """
    with simulate_cuda() as gpu:
        downloader, outputs = program.Downloader(), []
        for i in range(1, 4):
            with torch.cuda.stream(new_stream()):
                busy(10_000 * i)
                outputs.append(one(i, device="cuda"))
                downloader.put(outputs[-1])
        replies = [downloader.take() for _ in outputs]
        on_the_gpu = [race for race in gpu.races if not race.kind.startswith("host")]
        judge("Three slow requests got the replies", replies, [1, 2, 3], on_the_gpu)


def precisions():
    yield "float16 outputs", {"dtype": torch.float16}
    yield "bfloat16 outputs", {"dtype": torch.bfloat16}


@symptom
@for_each(precisions)
def test_half_precision_results_arrive(program, dtype):
    """Half-precision results can be right on the GPU, but wrong on the CPU.

    The same lines run for float32. Which line does something different for another dtype?
    """
    with simulate_cuda() as gpu:
        downloader = program.Downloader()
        outputs = [one(i, device="cuda", dtype=dtype) for i in (1, 2)]
        torch.cuda.synchronize()  # which keeps the fourth symptom out
        for y in outputs:
            downloader.put(y)
        judge("the CPU got", [downloader.take() for _ in outputs], [1, 2], gpu.races)


def scoring(program):
    model = program.OffloadedModel(digits(3), heavy)
    with torch.cuda.stream(new_stream()):
        return list(program.score(model, digits(3), SHAPE)), [1123, 2123, 3123]


def serving(program):
    uploader, downloader = program.Uploader(SHAPE), program.Downloader()
    model = program.OffloadedModel(digits(3), heavy)
    for batch in digits(3):
        with torch.cuda.stream(new_stream()):
            downloader.put(model(uploader.send(batch)).half())
            one(-1, device="cuda")
    return [downloader.take() for _ in range(3)], [1123, 2124, 3124]  # as float16 rounds them


def replacing(program, was_used_elsewhere=False):
    x = one(0, device="cuda")
    for _ in range(2):
        model = program.OffloadedModel(digits(2), append_digit)
        if was_used_elsewhere:
            with torch.cuda.stream(new_stream()):
                model(one(0, device="cuda"))
        busy(100_000)
        x = model(x + 0)
        del model
        for _ in range(31):  # so that the next model's stream is this one's again
            torch.cuda.Stream()
    return [x.cpu()], [1212]


def transposing(program):
    downloader = program.Downloader()
    downloader.put(numbered(2, 2, start=1).cuda().T)
    return list(downloader.take().flatten()), [1, 3, 2, 4]


def uses():
    yield "slow layers that are scored on their own stream", {"use": scoring}
    yield "a server that frees each tensor as soon as it can", {"use": serving}
    yield "a model that is replaced while its layers are queued", {"use": replacing}
    yield (
        "a model that is used on two streams, and then replaced",
        {"use": lambda program: replacing(program, was_used_elsewhere=True)},
    )
    yield "a result that is not contiguous", {"use": transposing}


@for_each(uses)
def test_there_is_no_race_at_all(program, use):
    """The five symptoms are gone, but there is still a race.

    Your fixes must also work when each call is made on a different stream, and for tensors with any
    strides. Also, some of the waits and record_stream calls in the original program were correct,
    and are still needed.
    """
    with simulate_cuda() as gpu:
        results, intended = use(program)
        assert_no_race(gpu)
        judge("the results are", results, intended, [])


def test_the_host_runs_ahead(program):
    """The symptoms are gone, but the CPU waits at a place where the budget does not allow it.

    While the CPU waits, it launches nothing, so the GPU runs out of work. The CPU needs to wait
    only before it reads or writes memory that a copy uses. Then it is enough to wait for that one
    copy.
    """
    with simulate_cuda() as gpu:
        uploader, downloader = program.Uploader(SHAPE), program.Downloader()
        model = program.OffloadedModel(digits(3), heavy)
        for batch in digits(3):
            with assert_host_not_blocked(gpu, allowing=WAITS_FOR_ONE_STREAM):
                x = uploader.send(batch)
            with assert_host_not_blocked(gpu):
                downloader.put(model(x).half())
        with assert_host_not_blocked(gpu, allowing=WAITS_FOR_ONE_STREAM):
            downloader.take()
        model = program.OffloadedModel([torch.eye(2).T], torch.mul)
        with assert_host_not_blocked(gpu):
            model(x)


def assert_not_waited_for(gpu, operations, what):
    for stall in gpu.timeline.stalls:
        if any(it.launched < stall.end and it.end <= stall.end for it in operations):
            fail(
                f"The CPU waits at this line for {stall.end - stall.start:,.0f} simulated "
                f"microseconds, until {what} has finished",
                Table([[stall.line.place, stall.line.code]]),
            )


def test_the_host_waits_no_longer_than_it_must(program):
    """The symptoms are gone, but the CPU waits for more work than it needs to.

    During that time, the CPU could prepare the next batch. Record an event just after the copy that
    matters. Wait for that event only when you need the memory of that copy.
    """
    with simulate_cuda() as gpu:
        uploader = program.Uploader(SHAPE)
        with launched_during(gpu) as step:
            busy(100_000)
        for batch in digits(4):
            with launched_during(gpu) as operations:
                uploader.send(batch)
            assert_not_waited_for(gpu, step, "an earlier kernel")
            uploads = [it for it in operations if it.kind == "upload"]
            assert_not_waited_for(gpu, uploads, "the upload that it has just launched")
    with simulate_cuda() as gpu:
        downloader = program.Downloader()
        downloader.put(one(1, device="cuda"))
        with launched_during(gpu) as step:
            busy(100_000)
        downloader.put(one(2, device="cuda"))
        downloader.take()
        assert_not_waited_for(gpu, step, "the work for the next result")


def test_score_stays_one_batch_ahead(program):
    """The results are right, but score does not launch exactly one batch ahead.

    If no later batch is launched, the GPU has no work while the caller handles a result. If several
    later batches are launched, the results come late, and they use more pinned memory.
    """
    launched = []

    def counted(x, weight):
        with launched_during(gpu) as operations:
            busy(100_000)
        launched.extend(operations)
        return append_digit(x, weight)

    with simulate_cuda() as gpu:
        results = program.score(program.OffloadedModel(digits(1), counted), digits(4), SHAPE)
        for k, _ in enumerate(results):
            if len(launched) != (intended := min(k + 2, 4)):
                fail(
                    f"When score yielded result {k}, it had launched {len(launched)} of 4 batches, "
                    f"not {intended}"
                )
        for k, (batch, following) in enumerate(pairwise(launched)):
            if following.launched >= batch.end:
                fail(f"score waited for batch {k} to finish before it launched batch {k + 1}")


def send_batches(program):
    uploader = program.Uploader(SHAPE)
    for batch in digits(3):
        busy(2000)
        uploader.send(batch)


def run_layers(program):
    program.OffloadedModel(digits(4), heavy)(one(0, device="cuda"))


def put_results(program):
    downloader = program.Downloader()
    for i in range(2):
        downloader.put(one(i, device="cuda"))
        busy(2000)


def with_neighbours(copy, kernels):
    """The copy, and the kernels that were launched just before it and just after it."""
    before = [it for it in kernels if it.number < copy.number]
    after = [it for it in kernels if it.number > copy.number]
    return [*before[-1:], copy, *after[:1]]


def traffic():
    yield "three batches, each sent after a kernel", {"run": send_batches, "exempt": 0}
    yield "four slow layers", {"run": run_layers, "exempt": 1}
    yield "two results, each put before a kernel", {"run": put_results, "exempt": 0}


@for_each(traffic)
def test_copies_overlap_the_kernels(program, run, exempt):
    """The symptoms are gone, but the copies no longer overlap the kernels.

    The program is now as slow as it would be on one stream. A copy needs to wait only for the work
    that uses the same memory. A kernel needs to wait only for the copy that it reads.
    """
    with simulate_cuda() as gpu:
        run(program)
        kernels = [it for it in gpu.timeline.operations if it.name == "busy"]
        copies = [it for it in gpu.timeline.operations if it.kind != "kernel"]
        alone = [it for it in copies if not any(map(it.overlaps, kernels))]
        if len(alone) > exempt:
            fail_with_timeline(
                gpu,
                f"{len(alone)} of the {len(copies)} copies overlapped no kernel. The timeline "
                "shows one such copy. `busy` is a slow kernel",
                *with_neighbours(alone[-1], kernels),
            )


def test_the_model_has_room_for_two_weights(program):
    """The symptoms are gone, but the model reserves too much GPU memory.

    A clone or an extra buffer takes as much memory as a weight. So does each freed block that the
    allocator holds because of record_stream. A wait takes no memory.
    """
    with simulate_cuda(), following_the_gpu() as alive_now:
        weights = [torch.ones(1024, 2560).T] * 5  # 10 MiB, so that each has a segment of its own
        model = program.OffloadedModel(weights, lambda x, weight: heavy(x, weight[:1, :1]))
        for _ in range(2):
            with torch.cuda.stream(new_stream()):
                model(one(0, device="cuda"))
        reserved = torch.cuda.memory_stats()["reserved_bytes.large_pool.peak"]
        each = weights[0].nbytes
        if reserved >= 3 * each:
            fail(
                f"After two calls with 5 weights of 10 MiB, the allocator has reserved room for "
                f"{reserved // each} weights. The budget is 2",
                *alive_now("These GPU tensors are alive. The other blocks are free or held:"),
            )


def test_dropped_tensors_are_freed(program):
    """The symptoms are gone, but GPU memory stays allocated.

    If you never free a tensor, its block is never reused, but a long run then runs out of memory.
    You can tell the allocator to hold a block only while another stream still needs it.
    """
    with simulate_cuda(), following_the_gpu() as alive_now:
        uploader, downloader = program.Uploader((256,)), program.Downloader()
        for _ in range(3):
            downloader.put(uploader.send(torch.ones(256)))
            downloader.take()
        if held := torch.cuda.memory_allocated():
            fail(
                "After 3 batches of 1,024 bytes were sent, put, freed and taken, "
                f"memory_allocated() is {held:,}, and not 0",
                *alive_now("These GPU tensors are alive:"),
            )


def plain_run(program):
    def layer(x, weight):
        torch.cuda._sleep(2_000_000)
        return append_digit(x, weight)

    uploader, downloader = program.Uploader(SHAPE), program.Downloader()
    model = program.OffloadedModel(digits(3), layer)
    with torch.cuda.stream(new_stream()):
        for batch in digits(4):
            downloader.put(model(uploader.send(batch)).double())
    results = [downloader.take() for _ in range(4)]
    results += program.score(model, digits(4), SHAPE)
    return [result.item() for result in results], [1123, 2123, 3123, 4123] * 2


SHAPES = ((1,), (3,), (2, 2), (3, 2), (2, 1, 3), (3, 2, 1))


def active_simulation():
    """A generated run is already inside a simulation."""
    return running_simulation()


def layer_for(is_slow, dtypes_seen):
    def layer(x, weight):
        dtypes_seen.add(weight.dtype)
        if is_slow:
            busy(2000)
        return torch.add(weight, x, alpha=2)

    return layer


def draw_weights(draw, shape):
    """One row each, so that a weight can be added to a batch with any number of rows."""
    dtype = draw.choice(torch.float32, torch.float64, torch.float16, torch.int64)
    weights = [numbered(1, *shape[1:], start=i).to(dtype) for i in range(draw.integer(1, 4))]
    return [draw.layout(it) for it in weights]


def draw_batch(draw, shape):
    return draw.tensor((shape[0] - draw.integer(0, shape[0] - 1), *shape[1:]))


def taken(result):
    assert_type(result, torch.Tensor)
    if result.is_cuda:
        fail("A result is still on the GPU")
    return result


def make_the_calls(program, shape, layers_are_slow, weights, calls, batches):
    gpu, dtypes_seen, found = active_simulation(), set(), {}
    streams = [default_stream(), new_stream("stream 1"), new_stream("stream 2")]
    with torch.cuda.stream(streams[1]):
        uploader, downloaders = program.Uploader(shape), [program.Downloader() for _ in range(2)]
        model = program.OffloadedModel(weights, layer_for(layers_are_slow, dtypes_seen))
    xs, unsent = {}, iter(batches)
    for number, call in enumerate(calls, 1):
        with torch.cuda.stream(streams[call.stream]):
            if call.is_busy:
                busy(20_000)
            may_wait = WAITS_FOR_ONE_STREAM if call.method in ("send", "take") else ()
            if call.method == "send":
                original = next(unsent)
                batch = torch.empty_strided(
                    original.shape, original.stride(), pin_memory=call.is_pinned
                ).copy_(original)
            with assert_host_not_blocked(gpu, allowing=may_wait):
                if call.method == "send":
                    xs[call.stream] = uploader.send(batch)
                    assert_values(batch, original, "after send, the batch")
                    batch.fill_(-1)
                elif call.method == "model":
                    xs[call.stream] = model(xs[call.stream])
                elif call.method == "put":
                    downloaders[call.downloader].put(call.convert(xs[call.stream]))
                    torch.full_like(xs[call.stream], -1)  # this may reuse the block of y
                else:
                    result = taken(downloaders[call.downloader].take())
                    found[f"in call {number}, result"] = result.clone()
                    found[f"at the end, call {number}'s result"] = result
            if torch.cuda.current_stream() != streams[call.stream]:
                fail(f"After call {number}, the caller's stream is no longer current")
    del model
    for stream in xs:
        with torch.cuda.stream(streams[stream]):
            found[f"at the end, x{stream}"] = xs[stream].cpu()
    return found | {"the dtypes of the weights that the layer got": dtypes_seen}


CONVERSIONS = {
    "{} + 0": lambda x: x + 0,
    "{}": lambda x: x,
    "{}.half()": lambda x: x.half(),
    "{}.bfloat16()": lambda x: x.bfloat16(),
    "{}.double()": lambda x: x.double(),
    "{}.half().transpose(0, -1)": lambda x: x.half().transpose(0, -1),
    "({} + 0)[..., ::2]": lambda x: (x + 0)[..., ::2],
}


class Call:
    """A plain class, so that a failure shows only the note that describes the call."""

    def __init__(self, method, stream, is_busy=False, downloader=0):
        self.method, self.stream, self.is_busy, self.downloader = (
            method,
            stream,
            is_busy,
            downloader,
        )
        self.is_pinned, self.convert = False, None


def draw_calls(draw, shape):
    """Each stream has its own GPU tensor, x0, x1 or x2, so the caller itself has no race."""
    calls, batches, streams_with_x, pending = [], [], [], [0, 0]

    def add(call, words):
        calls.append(call)
        where = f"On stream {call.stream}{', which is busy' if call.is_busy else ''}"
        draw.note(f"Call {len(calls)}. {where}: {words}")

    for _ in range(draw.integer(2, 7)):
        methods = ["put", "model", "send", "put"] if streams_with_x else ["send"]
        method = draw.choice(*methods, *(["take"] if any(pending) else []))
        stream = draw.choice(*(streams_with_x if method in ("put", "model") else range(3)))
        call, x = Call(method, stream, draw.boolean()), f"x{stream}"
        if method == "send":
            call.is_pinned = draw.boolean()
            pinned = ", pinned" if call.is_pinned else ""
            add(call, f"{x} = send(batches[{len(batches)}]{pinned}), then overwrite that batch")
            batches.append(draw_batch(draw, shape))
            streams_with_x.append(stream)
        elif method == "model":
            add(call, f"{x} = model({x})")
        elif method == "put":
            formula, call.downloader = draw.choice(*CONVERSIONS), draw.choice(0, 0, 0, 1)
            call.convert = CONVERSIONS[formula]
            pending[call.downloader] += 1
            add(call, f"downloaders[{call.downloader}].put({formula.format(x)})")
        else:
            call.downloader = 1 if pending[1] else 0
            pending[call.downloader] -= 1
            add(call, f"downloaders[{call.downloader}].take()")
    for downloader in (1, 0):
        for _ in range(pending[downloader]):
            add(Call("take", 0, downloader=downloader), f"downloaders[{downloader}].take()")
    return calls, batches


@generator(use=make_the_calls, runs=12)
def generated_calls(draw):
    draw.note("Stream 0 is the default stream. The objects are made on stream 1.")
    draw.note("Each layer returns 2 * x + weight.")
    shape = draw.choice(*SHAPES)
    calls, batches = draw_calls(draw, shape)
    return {
        "shape": shape,
        "layers_are_slow": draw.boolean(),
        "weights": draw_weights(draw, shape),
        "calls": calls,
        "batches": batches,
    }


def score_the_batches(
    program, shape, layers_are_slow, changes_stream, as_iterator, weights, batches
):
    gpu, results = active_simulation(), []
    model = program.OffloadedModel(weights, layer_for(layers_are_slow, set()))
    streams = [default_stream(), new_stream() if changes_stream else default_stream()]
    with assert_host_not_blocked(gpu, allowing=WAITS_FOR_ONE_STREAM):
        scores = iter(program.score(model, iter(batches) if as_iterator else batches, shape))
        for i in range(len(batches) + 1):
            with torch.cuda.stream(streams[i % 2]):
                results += [taken(it) for it in islice(scores, 1)]
                if torch.cuda.current_stream() != streams[i % 2]:
                    fail("score yielded a result, and the caller's stream is no longer current")
    return {"results": results}


@generator(use=score_the_batches, runs=12)
def generated_scoring(draw):
    draw.note("The check calls score. Each layer returns 2 * x + weight.")
    draw.note("With changes_stream, the caller asks for the results on two streams, in turn.")
    shape = draw.choice(*SHAPES)
    return {
        "shape": shape,
        "layers_are_slow": draw.boolean(),
        "changes_stream": draw.boolean(),
        "as_iterator": draw.boolean(),
        "weights": draw_weights(draw, shape)[:2],
        "batches": [draw_batch(draw, shape) for _ in range(draw.integer(0, 3))],
    }
