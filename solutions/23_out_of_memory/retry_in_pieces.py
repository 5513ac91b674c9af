"""Run a model on a batch, and use smaller pieces if the GPU runs out of memory.

Return model(batch). Try the whole batch first. After each torch.OutOfMemoryError, try again with
pieces that have half as many rows (round up or down). Join the results of the pieces in order.

>>> def model(rows):
...     if len(rows) > 2:
...         raise torch.OutOfMemoryError("CUDA out of memory.")
...     return rows * 10
>>> retry_in_pieces(model, torch.arange(5, device="cuda")).tolist()
[0, 10, 20, 30, 40]

Also checked:
- Only the piece that failed must become smaller. You may keep the finished pieces, or start again.
- The tensors of a failed call are freed before the next call of the model.
- If even one row does not fit, the caller gets the torch.OutOfMemoryError.
- Any other error reaches the caller at once, with no new try.

You can assume: the batch has at least one row. The model returns one row for each row of its input,
and treats each row separately. Its result may have another dtype and other columns than its input.
The batch and the results are small, and need no gradients.
"""

from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake


def retry_in_pieces(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """The except block only chooses the next size. When that block ends, the exception is freed,
    and so are the tensors of the failed call. The next try starts after that.
    """
    size = len(batch)
    while True:
        try:
            return torch.cat([model(piece) for piece in batch.split(size)])
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


@also_right
def keep_finished_pieces(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """A piece that fails is replaced by its two halves. A piece that succeeded never runs again."""
    waiting, results = [batch], []
    while waiting:
        piece = waiting.pop(0)
        try:
            results.append(model(piece))
        except torch.OutOfMemoryError:
            if len(piece) == 1:
                raise
            waiting[:0] = piece.chunk(2)
    return torch.cat(results)


@also_right
def clear_the_traceback(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """clear_frames deletes the local variables of the calls that failed. So the new try can run
    inside the except block. But a debugger can no longer show those variables.
    """
    import traceback

    def run(piece: torch.Tensor) -> torch.Tensor:
        try:
            return model(piece)
        except torch.OutOfMemoryError as error:
            if len(piece) == 1:
                raise
            traceback.clear_frames(error.__traceback__)
            return torch.cat([run(half) for half in piece.chunk(2)])

    return run(batch)


@mistake(caught_by="test_a_failed_call_is_freed")
def retries_inside_except(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """Inside the except block, the exception keeps the tensors of the failed call alive.
    empty_cache() cannot free a live tensor.
    """

    def run(piece: torch.Tensor) -> torch.Tensor:
        try:
            return model(piece)
        except torch.OutOfMemoryError:
            if len(piece) == 1:
                raise
            torch.cuda.empty_cache()
            return torch.cat([run(half) for half in piece.chunk(2)])

    return run(batch)


@mistake(caught_by="test_a_failed_call_is_freed")
def keeps_the_error(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """The new try is outside the except block, but `last_error` keeps the exception alive."""
    size = len(batch)
    while size:
        try:
            return torch.cat([model(piece) for piece in batch.split(size)])
        except torch.OutOfMemoryError as error:
            last_error = error
            size //= 2
    raise last_error


@mistake(caught_by="test_other_errors_are_not_retried")
def catches_too_much(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """A wrong shape also raises RuntimeError, and smaller pieces do not help with that."""
    size = len(batch)
    while True:
        try:
            return torch.cat([model(piece) for piece in batch.split(size)])
        except RuntimeError:
            if size == 1:
                raise
            size //= 2


@mistake(caught_by="test_a_row_that_does_not_fit_raises")
def gives_up_silently(model: Callable, batch: torch.Tensor) -> torch.Tensor | None:
    """If one row does not fit, this returns None, and the caller never sees the error."""
    size = len(batch)
    while size:
        try:
            return torch.cat([model(piece) for piece in batch.split(size)])
        except torch.OutOfMemoryError:
            size //= 2
    return None


@mistake(caught_by="test_the_pieces_are_not_too_small")
def one_row_at_a_time(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """Single rows fit, but a GPU is slow when each call has so little work."""
    try:
        return model(batch)
    except torch.OutOfMemoryError:
        pass
    return torch.cat([model(row) for row in batch.split(1)])


@mistake(caught_by="test_every_row_appears_once")
def keeps_the_results_of_a_failed_try(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """If a later piece fails, the results of the earlier pieces are in the list twice."""
    size, results = len(batch), []
    while True:
        try:
            for piece in batch.split(size):
                results.append(model(piece))
            return torch.cat(results)
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


@mistake(caught_by="test_the_size_is_halved_down_to_one_row")
def limits_the_tries(model: Callable, batch: torch.Tensor) -> torch.Tensor:
    """A large batch needs more than five halvings, so this gives up before it has tried one row."""
    size, tries = len(batch), 0
    while True:
        try:
            return torch.cat([model(piece) for piece in batch.split(size)])
        except torch.OutOfMemoryError:
            if size == 1 or tries == 5:
                raise
            size, tries = size // 2, tries + 1
