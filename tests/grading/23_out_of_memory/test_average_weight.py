import torch

from stridewise.checks import Table, assert_tensor, assert_values, fail, generator, numbered
from stridewise.checks.peaks import following_the_gpu
from stridewise.checks.streams import read_back, simulate_cuda

SIMULATED = True
MIB = 2**20
WEIGHT, TEMPORARY, CAPACITY = 16, 400, 470  # in MiB

HINTS = [
    "After the first step, the large segment is unused. Which tensor does your code allocate next, "
    "and where does the allocator place that tensor?",
    "A tensor that stays alive between the steps must not be placed in the large segment. When "
    "does that segment not exist yet?",
    "Make `total` before the first step, and fill it with zeros. In the loop, add to `total` in "
    "place: `total = total + weight` would allocate a new tensor.",
]


def train(average_weight, start, steps):
    weight = start.cuda()

    def step():
        weight.mul_(-2).add_(1)

    result = average_weight(step, weight, steps)
    assert_tensor(result, weight)
    if not result.is_cuda:
        fail("The result is on the CPU, and should be on the GPU")
    if result.untyped_storage() is weight.untyped_storage():
        fail("The result uses the storage of `weight`, and should be a new tensor")
    return {"result": read_back(result), "weight after the call": read_back(weight)}


def segments():
    """One row for each segment. The sizes are in whole MiB."""
    rows = []
    for segment in torch.cuda.memory_snapshot():
        blocks = [
            f"{block['size'] // MIB} MiB {'unused' if block['state'] == 'inactive' else 'used'}"
            for block in segment["blocks"]
        ]
        rows.append([f"a segment of {segment['total_size'] // MIB} MiB", " | ".join(blocks)])
    return Table(rows)


def assert_fits(average_weight, steps):
    started = finished = 0

    def step():
        nonlocal started, finished
        started += 1
        _temporary = torch.empty(TEMPORARY * MIB, dtype=torch.uint8, device="cuda")
        weight.add_(1)
        finished += 1

    with simulate_cuda(CAPACITY * MIB, values=False):
        weight = torch.zeros(WEIGHT, MIB // 4, device="cuda")
        with following_the_gpu(weight) as alive_now:
            try:
                average_weight(step, weight, steps)
            except torch.OutOfMemoryError:
                when = f"in step {started}" if started > finished else "outside a step"
                fail(
                    f"The GPU has {CAPACITY} MiB, `weight` takes {WEIGHT} MiB, and a step needs "
                    f"one block of {TEMPORARY} MiB. The memory ran out {when}. This table shows "
                    "the segments at that moment",
                    segments(),
                    *alive_now("This is what was alive then:"),
                )
    if finished != steps:
        fail(f"`steps` is {steps}, but the number of steps that finished is {finished}")


def test_the_mean_is_right(average_weight):
    """The result or the weight has wrong values, or the result is not a new GPU tensor.

    Call step() exactly `steps` times. Average the values that `weight` has after each call. The
    value from before the first call does not count. Only step() may change `weight`.

    If it raises: step() returns None here. Read the new values from `weight`.
    """
    start = numbered(3) / 7
    for steps in (3, 1, 9):
        history = [start]
        for _ in range(steps):
            history.append(history[-1] * -2 + 1)
        with simulate_cuda():
            got = train(average_weight, start, steps)
        assert_values(got["result"], torch.stack(history[1:]).mean(0), close=True)
        assert_values(got["weight after the call"], history[-1], "weight")


def test_the_second_step_fits(average_weight):
    """The GPU runs out of memory with only two steps.

    After a step, the large segment is unused, and a new tensor may be placed there. If that tensor
    stays alive, the rest of the segment is too small for the next step. The segment cannot be given
    back either, even by empty_cache(). Remember that `total + weight` also makes a new tensor.
    """
    assert_fits(average_weight, 2)


def test_many_steps_fit(average_weight):
    """Two steps fit, but eight steps do not.

    The GPU has no room for a copy of `weight` from every step. Keep one sum, and update that sum in
    place, so that no step leaves a new tensor alive.
    """
    assert_fits(average_weight, 8)


def plain_run(average_weight):
    weight = torch.zeros(2, device="cuda")
    return average_weight(lambda: weight.add_(2), weight, 2).tolist(), [3, 3]


@generator(use=train, close=True, runs=10)
def inputs(draw):
    draw.note("`weight` is start.cuda(). Each step multiplies `weight` by -2, and then adds 1.")
    return {"start": draw.tensor(), "steps": draw.integer(1, 4)}
