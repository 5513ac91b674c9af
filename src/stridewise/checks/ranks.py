"""Runs an answer as every rank of a job, so that each collective gets the other ranks' real data.

One simulation is one rank. So each rank runs with what the others gave in the round before, until
that no longer changes.
"""

import pickletools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from stridewise._text.evidence import EvidenceError
from stridewise.cuda.adapter.other_ranks import Exchange
from stridewise.cuda.adapter.simulation import Simulation, simulate_cuda, simulating

Result = TypeVar("Result")
_Given = dict[tuple[tuple[int, ...], int], Exchange]  # by the group, and the number in that group

_MOST_ROUNDS = 12
_HANGS = "Every rank must call the same collectives, in the same order. A real job would hang."


class _Run(NamedTuple, Generic[Result]):
    given: _Given
    results: list[Result]  # empty after an error
    error: Exception | None


@contextmanager
def simulated_job(ranks: int) -> Iterator[Simulation]:
    """A simulation. With several ranks it has a process group, and the other ranks are alike."""
    with simulate_cuda(ranks=ranks) as gpu:
        if ranks > 1:
            _join()
        yield gpu


@contextmanager
def as_the_only_rank() -> Iterator[None]:
    """For an answer that may give each rank different work, so that the ranks are not alike."""
    world, dist.group.WORLD = dist.group.WORLD, dist.new_group([0])
    try:
        yield
    finally:
        dist.group.WORLD = world


def _join() -> None:
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")


def on_every_rank(ranks: int, program: Callable[[int, Simulation], Result]) -> list[Result]:
    """Calls `program(rank, gpu)` with a process group, and returns the results by rank.

    Call it outside any simulation. The program runs several times, so it must make its own inputs.
    It may assert: only an error of the last round counts, in which all the data is right.
    """
    earlier: list[_Given] = [{} for _ in range(ranks)]
    for _ in range(_MOST_ROUNDS):
        runs = []
        is_settled = True
        for rank in range(ranks):
            runs.append(run := _run(ranks, rank, program, earlier))
            is_settled &= _are_alike(run.given, earlier[rank])
            earlier[rank] = run.given
        if is_settled:
            break
    else:
        raise EvidenceError(
            "The values that the ranks send never settled. Do not send memory from torch.empty "
            "that nothing has written, or random numbers with no seed."
        )
    _require_one_order(runs)
    for run in runs:
        if run.error:
            raise run.error
    return [run.results[0] for run in runs]


def _run(
    ranks: int, rank: int, program: Callable[[int, Simulation], Result], earlier: list[_Given]
) -> _Run[Result]:
    given: _Given = {}

    def record(exchange: Exchange) -> None:
        copies = [tensor.clone() for tensor in exchange.given]
        given[exchange.ranks, exchange.number] = exchange._replace(given=copies)

    try:
        with simulating(None, None, has_values=True, ranks=ranks, rank=rank) as gpu:
            gpu.other_ranks, gpu.on_exchange = partial(_supply, earlier), record
            _join()
            result = program(rank, Simulation.of(gpu))
    except Exception as error:
        return _Run(given, [], error)
    return _Run(given, [result], None)


def _supply(earlier: list[_Given], rank: int, exchange: Exchange) -> list[Tensor]:
    theirs = earlier[rank].get((exchange.ranks, exchange.number))
    return theirs.given if theirs and theirs.name == exchange.name else exchange.given


def _are_alike(first: _Given, second: _Given) -> bool:
    def summary(given: _Given) -> list[object]:
        return [
            (key, exchange.name, tensor.shape, _content(tensor, exchange.has_objects))
            for key, exchange in given.items()
            for tensor in exchange.given
        ]

    return summary(first) == summary(second)


def _content(tensor: Tensor, has_objects: bool) -> bytes:
    """A pickled object is followed by bytes that nothing has written."""
    content = tensor.flatten().view(torch.uint8).numpy().tobytes()
    if not has_objects or tensor.dtype is not torch.uint8:
        return content
    try:
        *_, (_, _, end) = pickletools.genops(content)
    except ValueError:  # a receiver's buffer
        return b""
    return content[:end]


def _require_one_order(runs: list[_Run[Result]]) -> None:
    for rank, run in enumerate(runs):
        for key, exchange in run.given.items():
            for other in exchange.ranks:
                theirs = runs[other].given.get(key)
                if (theirs and theirs.name != exchange.name) or not (theirs or runs[other].error):
                    call = f"calls {theirs.name}" if theirs else "calls none"
                    raise EvidenceError(
                        f"Collective number {exchange.number + 1} is {exchange.name} on rank "
                        f"{rank}, but rank {other} {call}. {_HANGS}"
                    )
