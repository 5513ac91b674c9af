from collections.abc import Iterator
from itertools import islice
from types import SimpleNamespace

import torch

from stridewise.checks import (
    assert_type,
    fail,
    for_each,
    generator,
)
from stridewise.checks.streams import (
    assert_no_race,
    busy,
    default_stream,
    fail_with_timeline,
    new_stream,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "A stream runs its work in order. If the copy of loss k must not wait for step k + 1, when "
    "must you queue that copy?",
    "Queue each copy as soon as you have the loss, and read the result one step later, as in the "
    "exercise read_later. Two copies can be unfinished at the same time, so each copy needs its "
    "own CPU tensor and its own event.",
    "For each loss, keep a pair: loss.to('cpu', non_blocking=True), and a new Event recorded "
    "after that copy. When you hold two pairs, synchronize() the older event and yield its value. "
    "After the loop, do the same for the last pair.",
]


def cases():
    yield "two steps", {"count": 2}
    yield "five steps", {"count": 5}
    yield "one step", {"count": 1}
    yield "a current stream that is not the default stream", {"count": 3, "elsewhere": True}


def run(one_step_late, count, elsewhere=False, overwrite=False):
    """Notes each step's long kernel, and how many steps had been taken at each yield."""
    steps, values, taken, stalls_at_the_end = [], [], [], []

    def losses():
        loss = torch.empty((), device="cuda")
        for k in range(count):
            busy()  # a training step
            steps.append(gpu.timeline.operations[-1])
            loss = loss if overwrite else torch.empty_like(loss)
            yield loss.fill_(k + 0.5)
        stalls_at_the_end.extend(gpu.timeline.stalls)

    with simulate_cuda() as gpu:
        if elsewhere:
            torch.cuda.set_stream(new_stream())
        reports = one_step_late(losses())
        assert_type(reports, Iterator)
        for value in reports:
            assert_type(value, float, name="the yielded value")
            values.append(value)
            taken.append(len(steps))
        busy()  # so that a timeline has some work to show after the last wait
    return SimpleNamespace(
        gpu=gpu, steps=steps, values=values, taken=taken, early_stalls=stalls_at_the_end
    )


@for_each(cases)
def test_it_yields_floats(one_step_late, count, elsewhere=False):
    """The function does not yield Python floats."""
    run(one_step_late, count, elsewhere)


@for_each(cases)
def test_no_loss_is_read_too_early(one_step_late, count, elsewhere=False):
    """Your code uses memory while a copy may still be writing to that memory.

    The CPU may have queued another step, but that does not mean that the GPU has finished the copy.
    Before the CPU reads a buffer, it must wait for the last copy into that buffer, on the stream
    that runs the copy. Two unfinished copies need two buffers.
    """
    assert_no_race(run(one_step_late, count, elsewhere).gpu)


@for_each(cases)
def test_every_loss_is_yielded(one_step_late, count, elsewhere=False):
    """The function does not yield every loss, in order.

    If the last loss is missing: when the loop over the steps has ended, you must still yield it.

    If the first loss is missing: `losses` can be read only once. A call such as next(iter(losses))
    takes the first loss, and a later loop starts at the second loss.
    """
    values, expected = run(one_step_late, count, elsewhere).values, [k + 0.5 for k in range(count)]
    if values != expected:
        fail(f"The function yields {values}, and should yield {expected}")


def test_a_loss_may_be_overwritten(one_step_late):
    """The losses are wrong when every step writes to the same tensor.

    If you keep only the tensor, the next step overwrites its value. Queue the copy before you take
    the next step. The stream runs its work in order, so the copy then reads the loss before the
    next step overwrites the loss.
    """
    seen = run(one_step_late, 3, overwrite=True)
    assert_no_race(seen.gpu)
    if seen.values != [0.5, 1.5, 2.5]:
        fail(f"The losses were 0.5, 1.5 and 2.5, but the function yields {seen.values}")


@for_each(cases)
def test_it_runs_one_step_ahead(one_step_late, count, elsewhere=False):
    """The losses are right, but they do not come exactly one step late.

    If you yield a loss before the next step is queued, the GPU has no work while the CPU reports
    that loss. If you queue more than one step first, the reports come later than they need to.
    """
    for k, taken in enumerate(run(one_step_late, count, elsewhere).taken, start=1):
        if taken != (wanted := min(k + 1, count)):
            fail(f"loss {k} is yielded after step {taken}, and should come after step {wanted}")


def test_it_neither_prints_nor_sleeps(one_step_late):
    """The losses are right, but your code prints a tensor or sleeps.

    Printing a GPU tensor makes the CPU wait for the whole stream, including the newest step. A
    sleep only lets time pass, and does not wait for any work. Wait for the one copy that you need.
    """
    gpu = run(one_step_late, 2).gpu
    for stall in gpu.timeline.stalls:
        if stall.why in ("print", "time.sleep()"):
            fail(f"The CPU stops at {stall.line.place}, in `{stall.line.code}`")


def forbid_waiting_for_the_newest(seen, steps):
    for stall in seen.early_stalls:
        newest = [step for step in seen.steps if step.launched <= stall.start][-1:]
        if newest and newest[0] in steps and stall.end >= newest[0].end:
            following = next(it for it in seen.gpu.timeline.operations if it.launched >= stall.end)
            sentence = (
                f"The CPU waits at {stall.line.place} until the newest step has finished. That "
                "step is operation 1 below"
            )
            fail_with_timeline(seen.gpu, sentence, newest[0], following)


@for_each(cases)
def test_it_takes_the_next_step_before_it_waits(one_step_late, count, elsewhere=False):
    """The losses are yielded late, but the CPU waits for the first loss before it takes the second
    step.

    The wait must be late too, so that the GPU has the next step to work on. item(), .cpu() and
    synchronize() all wait at once. When you get a loss, only queue its copy, and then take the next
    step.
    """
    seen = run(one_step_late, count, elsewhere)
    forbid_waiting_for_the_newest(seen, seen.steps[:1])


@for_each(cases)
def test_it_does_not_wait_for_the_next_step(one_step_late, count, elsewhere=False):
    """The losses are right, but the CPU waits for the step that it has just queued.

    item() on a GPU tensor waits for the whole stream, even if the tensor is old. So do
    stream.synchronize(), torch.cuda.synchronize(), and a wait for an event that you have just
    recorded again. Give each loss its own copy and its own event. Queue both before the next step.
    """
    seen = run(one_step_late, count, elsewhere)
    forbid_waiting_for_the_newest(seen, seen.steps[1:])


def test_two_generators_are_independent(one_step_late):
    """One generator works, but two generators affect each other.

    A program may run validation in the middle of training, and report both losses. Keep your
    buffers and events in local variables, and not in a global variable or a default argument.
    """

    def losses(*values):
        return (torch.full((), value, device="cuda") for value in values)

    with simulate_cuda():
        training = one_step_late(losses(1.0, 2.0, 3.0))
        values = [next(training)]
        list(one_step_late(losses(10.0, 20.0)))
        values += training
    if values != [1.0, 2.0, 3.0]:
        fail(f"The first generator yields {values}, and should yield [1.0, 2.0, 3.0]")


def plain_run(one_step_late):
    def losses():
        loss = torch.empty((), device="cuda")
        for k in range(4):
            torch.cuda._sleep(20_000_000)
            yield loss.fill_(k + 0.5)

    return list(one_step_late(losses())), [0.5, 1.5, 2.5, 3.5]


def report_every_loss(
    one_step_late, losses, is_overwritten, caller_is_on_default, caller_synchronizes
):
    gpu, steps, early_stalls, values = running_simulation(), [], [], []
    torch.cuda.set_stream(default_stream() if caller_is_on_default else new_stream())

    def training():
        loss = torch.empty(2, device="cuda")[1]
        for value in losses:
            busy(1000)  # a training step
            steps.append(gpu.timeline.operations[-1])
            yield loss.fill_(value) if is_overwritten else torch.full((), value, device="cuda")
        early_stalls.extend(it for it in gpu.timeline.stalls if not it.line.is_foreign)

    for value in islice(one_step_late(training()), len(losses) + 1):
        assert_type(value, float, name="the yielded value")
        values.append((value, len(steps)))
        if caller_synchronizes:
            torch.cuda.synchronize()
    if len(values) != len(losses):
        fail(f"The function yields {[value for value, _ in values]}, not one value for each step")
    for k, (_, taken) in enumerate(values, start=1):
        if taken != (wanted := min(k + 1, len(losses))):
            fail(f"loss {k} is yielded after step {taken}, and should come after step {wanted}")
    busy()  # so that a timeline has some work to show after the last wait
    seen = SimpleNamespace(gpu=gpu, steps=steps, early_stalls=early_stalls)
    forbid_waiting_for_the_newest(seen, steps)
    return {"the yielded values": [value for value, _ in values]}


@generator(use=report_every_loss, runs=16)
def inputs(draw):
    draw.note("If is_overwritten is True, one GPU tensor holds each loss in turn.")
    draw.note("If caller_synchronizes is True, the caller waits for the GPU after each yield.")
    values = (0.5, 0.0, -2.0, 1 / 3, 1e-9, 1e9, float("inf"), float("nan"))
    earlier = [draw.choice(*values) for _ in range(draw.integer(0, 4))]
    return {
        "losses": [*earlier, draw.choice(*values)],
        "is_overwritten": draw.boolean(),
        "caller_is_on_default": draw.choice(True, False),
        "caller_synchronizes": draw.choice(False, False, True),
    }
