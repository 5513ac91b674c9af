from itertools import pairwise

import torch

from stridewise.checks import (
    Table,
    assert_raises,
    assert_type,
    assert_values,
    fail,
    generator,
    numbered,
)
from stridewise.checks.peaks import following_the_gpu
from stridewise.checks.streams import read_back, simulate_cuda

SIMULATED = True
MIB = 2**20
MOST_CALLS = 200

HINTS = [
    'See the section "Trying again after the error". What keeps the tensors of the failed call '
    "alive, and until when?",
    "Put the try statement in a loop. In the except block, only choose a smaller size. Do not call "
    "the model there, and do not store the exception.",
    "Start with size = len(batch). In the try block, run the model on each piece of "
    "batch.split(size), and return the joined results. In the except block, use `raise` if size is "
    "1. Otherwise, halve the size.",
]


class Model:
    """Each row has a cost, and a call fails if its rows cost more than `room`."""

    def __init__(self, room, cost=len, error=torch.OutOfMemoryError, compute=lambda x: x * 10):
        self.room, self.cost, self.error, self.compute = room, cost, error, compute
        self.sizes = []

    def __call__(self, rows):
        self.sizes.append(len(rows))
        if len(self.sizes) > MOST_CALLS:
            fail(f"Your code called the model over {MOST_CALLS} times, so the check stopped it")
        if self.cost(rows) > self.room:
            raise self.error("The model failed.")
        return self.compute(rows)


def run(retry_in_pieces, model, batch):
    result = retry_in_pieces(model, batch)
    assert_type(result, torch.Tensor)
    return read_back(result)


def assert_right(retry_in_pieces, model, rows):
    with simulate_cuda():
        result = run(retry_in_pieces, model, numbered(rows).cuda())
    if result.dim() == 1 and len(result) != rows:
        fail(
            f"The batch has {rows} rows, but the result has {len(result)} rows",
            Table([["rows in each call of the model", ", ".join(map(str, model.sizes))]]),
        )
    assert_values(result, numbered(rows) * 10)


def test_the_result_is_right(retry_in_pieces):
    """The result is not what model(batch) would return.

    Join the results of the pieces with torch.cat, in order. The last piece may have fewer rows than
    the other pieces.

    If it raises: In this check, a single row always fits. Keep halving the size until the pieces
    fit.
    """
    for rows, room in ((4, 4), (4, 2), (7, 2), (3, 1), (1, 1)):
        assert_right(retry_in_pieces, Model(room), rows)


def test_the_model_chooses_the_shape_and_the_dtype(retry_in_pieces):
    """The result is wrong when the model returns another shape and dtype than its input has.

    Only the number of rows stays the same. torch.cat takes everything else from the results.

    If it raises: Here the model turns rows of 3 integers into rows of 2 floats.
    """
    batch = numbered(5, 3).long()
    for room in (5, 2, 1):
        model = Model(room, compute=lambda rows: rows[:, :2] / 4)
        with simulate_cuda():
            result = run(retry_in_pieces, model, batch.cuda())
        assert_values(result, batch[:, :2] / 4)


def test_every_row_appears_once(retry_in_pieces):
    """The result is wrong when the first piece fits and a later piece does not fit.

    Some rows need more memory than other rows, so any piece can fail. If you then start again from
    the first row, also start again with an empty list of results.

    If it raises: Some rows need more memory than other rows. So a piece can fail, although an
    earlier piece of the same size fitted.
    """
    assert_right(retry_in_pieces, Model(4, lambda rows: len(rows) + 3 * (17 in rows.tolist())), 8)


def test_a_failed_call_is_freed(retry_in_pieces):
    """The tensors of a failed call are still alive during the next call.

    The exception refers to the local variables of the call that failed. So those tensors stay alive
    until the except block ends, or longer if you store the exception. empty_cache() cannot free
    them. Call the model again only after the except block, and do not keep the exception.
    """
    calls = []

    def model(rows):
        held = torch.cuda.memory_allocated() // MIB
        calls.append([f"call {len(calls) + 1}", f"{len(rows)} rows", f"{held} MiB already in use"])
        if held:
            sentence = f"A call started while {held} MiB of an earlier call was alive"
            fail(sentence, Table(calls), *alive_now("This is what was alive then:"))
        hidden = torch.empty(len(rows), 10 * MIB, dtype=torch.uint8, device="cuda")
        _scores = torch.empty_like(hidden)
        if len(calls) == 3 and len(rows) > 1:  # this piece fails after another piece has fitted
            torch.empty(190 * MIB, dtype=torch.uint8, device="cuda")
        return rows * 10

    for count in (16, 32):
        calls.clear()
        with simulate_cuda("190MiB", values=False), following_the_gpu() as alive_now:
            retry_in_pieces(model, torch.ones(count, device="cuda"))


def test_the_pieces_are_not_too_small(retry_in_pieces):
    """Your code does not start with the whole batch and then halve the size.

    A GPU is slow when each call has little work. So use smaller pieces only after an error, and
    make them only half as large.
    """
    for room, expected in ((16, [16]), (5, [16, 8, 4])):
        assert_right(retry_in_pieces, model := Model(room), 16)
        if (sizes := list(dict.fromkeys(model.sizes))) != expected:
            fail(
                f"The batch has 16 rows, and up to {room} rows fit. Your code tried the sizes "
                f"{sizes}, and should try {expected}"
            )
    heavy = numbered(16)[-1].item()
    model = Model(8, lambda rows: len(rows) + 4 * (heavy in rows.tolist()))
    assert_right(retry_in_pieces, model, 16)
    if min(model.sizes) < 4:
        fail(f"Every piece of 4 rows fits, but your code tried the sizes {model.sizes}")


def test_a_row_that_does_not_fit_raises(retry_in_pieces):
    """One row does not fit, but the caller does not get torch.OutOfMemoryError.

    A piece cannot be smaller than one row. In that case, use `raise` in the except block, to pass
    the error on to the caller.

    If it raises: In this check, even one row does not fit. Stop before the size becomes 0, and use
    `raise` in the except block.
    """
    with simulate_cuda(), assert_raises(torch.OutOfMemoryError, "Your function raised no error"):
        retry_in_pieces(Model(0), numbered(5).cuda())
    heavy = numbered(5)[-1].item()
    model = Model(5, lambda rows: len(rows) + 5 * (heavy in rows.tolist()))
    sentence = "Only the last row did not fit, and your function raised no error"
    with simulate_cuda(), assert_raises(torch.OutOfMemoryError, sentence):
        retry_in_pieces(model, numbered(5).cuda())


def test_the_size_is_halved_down_to_one_row(retry_in_pieces):
    """Your code does not halve the number of rows after each error, down to one row.

    The number of rows is len(batch), and it need not be a power of two. Do not limit the number of
    tries. Give up only after a single row has failed.
    """
    batch, failed = torch.zeros(1200, 2), []
    batch[0] = 1

    def model(rows):
        if len(failed) > MOST_CALLS:
            fail(f"Your code called the model over {MOST_CALLS} times, so the check stopped it")
        if rows.any():
            failed.append(len(rows))
            raise torch.OutOfMemoryError("The first row does not fit.")
        return rows * 10

    with simulate_cuda(), assert_raises(torch.OutOfMemoryError, "Your function raised no error"):
        retry_in_pieces(model, batch.cuda())
    halved = all(abs(old - 2 * new) <= 1 for old, new in pairwise(failed))
    if not halved or failed[:1] != [len(batch)] or failed[-1] != 1:
        fail(f"The first of 1200 rows never fits. The pieces with that row had the sizes {failed}")


def test_other_errors_are_not_retried(retry_in_pieces):
    """Your code catches an error that is not about memory.

    Many bugs raise RuntimeError, and smaller pieces do not fix them. Catch only
    torch.OutOfMemoryError.
    """
    model = Model(0, error=RuntimeError)
    with simulate_cuda(), assert_raises(RuntimeError, "Your function hid the model's RuntimeError"):
        retry_in_pieces(model, numbered(4).cuda())
    if len(model.sizes) > 1:
        fail(f"The model raised RuntimeError, and was called {len(model.sizes)} times, not once")

    def cost(rows):
        if len(rows) <= 4:
            raise RuntimeError("The model has a bug.")
        return len(rows)

    model = Model(4, cost)
    with simulate_cuda(), assert_raises(RuntimeError, "Your function hid the model's RuntimeError"):
        retry_in_pieces(model, numbered(8).cuda())
    if len(model.sizes) > 2:
        fail("The second call of the model raised RuntimeError, and your code tried again")


def plain_run(retry_in_pieces):
    return retry_in_pieces(Model(2), torch.arange(5, device="cuda")).tolist(), [0, 10, 20, 30, 40]


def with_room(retry_in_pieces, batch, rows_that_fit):
    return {"result": run(retry_in_pieces, Model(rows_that_fit), batch)}


@generator(use=with_room, runs=12)
def inputs(draw):
    draw.note("The model multiplies its input by 10.")
    batch = draw.tensor((draw.integer(1, 9), *draw.shape(0, 2)))
    return {"batch": batch.cuda(), "rows_that_fit": draw.integer(1, 5)}
