import weakref

import torch

from stridewise.checks import (
    FLOATS,
    Table,
    assert_items,
    assert_type,
    assert_unchanged,
    fail,
    for_each,
    generator,
)
from stridewise.checks.streams import (
    assert_no_race,
    busy,
    default_stream,
    new_stream,
    running_simulation,
    simulate_cuda,
)

SIMULATED = True

HINTS = [
    "Which lines of the loop need a value from the GPU before Python can continue? See 'What "
    "makes the CPU wait' in the lesson.",
    "An `if` on a tensor needs a value. So does x[mask], because its length depends on the mask. "
    "Count with only comparisons and sums, and keep the totals on the GPU.",
    "(labels != -100).sum() counts the labels that are not padding. An argmax never equals -100, "
    "so the other count needs no mask. Add up the sums as tensors, and call int() after the loop.",
]

# In every batch, the argmax of row i is i.
LABELS = [[0, 2, -100], [0, 1]]
SELECTS = ("index", "nonzero", "masked_select", "_unique", "bincount", "repeat_interleave")
COPY = "a blocking copy"
PAUSES = ("synchronize()", "sleep()", "polling", "empty_cache")


def cases():
    yield "two batches", {"rows": LABELS}
    yield "a batch that is all padding", {"rows": [[-100, -100], [1, 1, 2]]}
    yield "a current stream that is not the default stream", {"rows": LABELS, "elsewhere": True}


def run(count_correct, rows, elsewhere=False):
    """The simulation, the result, and the CPU's stalls before the batches ran out."""
    early = []

    def batches():
        for row in rows:
            logits = torch.eye(len(row), 3).to("cuda", non_blocking=True)
            labels = torch.tensor(row).to("cuda", non_blocking=True)
            yield logits, labels
        early.extend(gpu.timeline.stalls)

    with simulate_cuda() as gpu:
        if elsewhere:
            torch.cuda.set_stream(new_stream())
        busy()
        result = count_correct(batches())
    return gpu, result, early


def forbid(count_correct, is_forbidden):
    _, _, early = run(count_correct, LABELS)
    for stall in early:
        if is_forbidden(stall.why):
            line = Table([[stall.line.place, stall.line.code]])
            fail("The CPU stops at the line below, before `batches` has ended", line)


@for_each(cases)
def test_there_is_no_race(count_correct, rows, elsewhere=False):
    """Your code uses a value that may not have arrived yet.

    With non_blocking=True, a copy to the CPU does not wait. But the CPU must still wait before it
    reads the result. A sum that stays on the GPU needs no wait, because the stream runs its work in
    order.
    """
    gpu, _, _ = run(count_correct, rows, elsewhere)
    assert_no_race(gpu)


def test_every_batch_is_counted(count_correct):
    """The first batch is not counted.

    `batches` can be read only once. A call such as next(iter(batches)) takes the first batch, and a
    later loop starts at the second batch. Use one loop. The sums can start as the Python number 0.
    """
    _, result, _ = run(count_correct, [[0, 2, -100], [0, 1, 1]])
    assert_items(result, 2)
    if all(type(number) is int for number in result) and tuple(result) == (2, 3):
        fail("The result is (2, 3), which counts only the second batch. It should be (3, 5)")


@for_each(cases)
def test_the_counts_are_right(count_correct, rows, elsewhere=False):
    """The result is not the two counts, as Python ints."""
    _, result, _ = run(count_correct, rows, elsewhere)
    assert_items(result, 2)
    for i in range(2):
        assert_type(result[i], int, name=f"result[{i}]")
    correct = sum(label == i for row in rows for i, label in enumerate(row))
    counted = sum(label != -100 for row in rows for label in row)
    if tuple(result) != (correct, counted):
        fail(f"The result is {tuple(result)}, and should be {(correct, counted)}")


def test_the_batches_are_left_alone(count_correct):
    """The counts are right, but your code changed a batch."""
    with simulate_cuda():
        logits, labels = torch.eye(3).cuda(), torch.tensor(LABELS[0]).cuda()
        with assert_unchanged(logits=logits, labels=labels):
            count_correct(iter([(logits, labels)]))


def test_the_loop_reads_no_value(count_correct):
    """The counts are right, but the loop reads a value from the GPU.

    item(), int(), tolist(), a print and an `if` on a tensor all need the value on the CPU. So each
    of them waits for all the work that is queued on the current stream. Some operations read a
    value for you, such as one_hot without the number of classes. Keep the totals as GPU tensors
    until the loop has ended.
    """
    forbid(
        count_correct, lambda why: not (why.startswith(SELECTS) or why.endswith((COPY, *PAUSES)))
    )


def test_no_shape_depends_on_a_value(count_correct):
    """The counts are right, but the loop waits when it selects elements.

    The length of x[mask] or nonzero() is the number of True values. The CPU must know the shape of
    every tensor, so it waits for the GPU to count them. Comparisons, &, where(mask, a, b) and sum()
    do not wait, because their shapes do not depend on any value.
    """
    forbid(count_correct, lambda why: why.startswith(SELECTS))


def test_no_copy_blocks(count_correct):
    """The counts are right, but a blocking copy makes the CPU wait before the batches have ended.

    .cpu() and .cuda() wait for the current stream. So does torch.tensor(0, device="cuda"), because
    it copies the zero from the CPU. So does x[rows, columns] = 1, because it copies the 1.
    torch.zeros(..., device="cuda") and arithmetic with Python numbers need no such copy.
    """
    forbid(count_correct, lambda why: why == COPY)


def test_nothing_else_stops_the_loop(count_correct):
    """The counts are right, but the CPU stops before the batches have ended.

    You need no synchronize() and no sleep before you use a tensor on the GPU. Your operation is
    queued after the work that computes the tensor, and the stream runs its work in order.
    """
    forbid(count_correct, lambda why: True)


def test_the_waits_do_not_grow_with_the_batches(count_correct):
    """The loop does not wait, but more batches still cause more waits after the loop.

    Each value that you read is a separate copy from the GPU, with its own wait. Add up the counts
    on the GPU, and read only the totals.
    """
    few, many = (len(run(count_correct, LABELS * n)[0].timeline.stalls) for n in (1, 3))
    if many > few:
        fail(f"The CPU waits {few} times for 2 batches, and {many} times for 6 batches")


def test_a_batch_is_freed_after_its_turn(count_correct):
    """Your code keeps the logits of earlier batches on the GPU.

    The logits of a whole data set may not fit in memory. Count each batch inside the loop, and keep
    only the counts. Do not make a list of the batches.
    """
    storages, alive = [], []

    def batches():
        for _ in range(4):
            logits = torch.ones(1, 1, device="cuda")
            storages.append(weakref.ref(logits.untyped_storage()))
            yield logits, torch.zeros(1, dtype=torch.int64, device="cuda")
        alive.extend(k for k, storage in enumerate(storages) if storage() is not None)

    with simulate_cuda():
        count_correct(batches())
    if len(alive) > 2:  # a name may still refer to the first batch, and a name to the last
        fail(f"After the last of 4 batches, the logits of the batches {alive} are still alive")


def plain_run(count_correct):
    batches = [(torch.eye(len(row), 3).cuda(), torch.tensor(row).cuda()) for row in LABELS]
    torch.cuda._sleep(20_000_000)
    return tuple(count_correct(iter(batches))), (3, 4)


def count_while_pending(count_correct, batches, repeats, caller_is_on_default, caller_is_busy):
    gpu = running_simulation()
    torch.cuda.set_stream(default_stream() if caller_is_on_default else new_stream())
    before = len(gpu.timeline.stalls)

    def queued():
        for logits, labels in batches:
            if caller_is_busy:
                busy(1000)
            if repeats > 1:
                logits, labels = logits.repeat(repeats, 1), labels.repeat(repeats)
            yield logits.to("cuda", non_blocking=True), labels.to("cuda", non_blocking=True)
        for stall in gpu.timeline.stalls[before:]:
            fail(f"The CPU waits at {stall.line.place} before `batches` has ended")

    result = count_correct(queued())
    assert_items(result, 2)
    for i in range(2):
        assert_type(result[i], int, name=f"result[{i}]")
    return {"result": result}


@generator(use=count_while_pending, runs=12)
def inputs(draw):
    draw.note("The rows of each pair are repeated `repeats` times, and then copied to the GPU.")
    classes, dtype, batches = draw.integer(1, 4), draw.choice(*FLOATS), []
    smallest = draw.choice(0.0, -8.0, 0.5)
    for _ in range(draw.integer(1, 3)):
        rows = [draw.order(range(classes)) for _ in range(draw.integer(1, 4))]
        logits = [[smallest + i + rank / 8 for rank in row] for i, row in enumerate(rows)]
        best = [row.index(classes - 1) for row in rows]
        labels = [draw.choice(it, -100, draw.integer(0, classes - 1)) for it in best]
        batches.append((draw.layout(torch.tensor(logits, dtype=dtype)), torch.tensor(labels)))
    return {
        "batches": batches,
        "repeats": draw.choice(1, 1, 2049),  # float16 and bfloat16 cannot count so far
        "caller_is_on_default": draw.choice(True, False),
        "caller_is_busy": draw.boolean(),
    }
