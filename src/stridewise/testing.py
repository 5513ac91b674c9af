"""Assertions about memory, for any test suite. A failure says what is wrong, with a figure.

Pass each tensor as a keyword argument. The message uses your keywords as the names of the tensors.
"""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import combinations
from typing import TYPE_CHECKING, Any

import torch

from stridewise._text.evidence import EvidenceError, opening
from stridewise._text.words import listing, parse_size, plain, size
from stridewise.figures import show
from stridewise.memory.holders import holders
from stridewise.memory.lifetime import Watch
from stridewise.memory.pieces import contact, footprints, pieces, touching
from stridewise.memory.placement import is_hollow
from stridewise.memory.state import State
from stridewise.profiling.allocations import allocations
from stridewise.profiling.profile import device_named, profiling, profiling_a_used_device
from stridewise.profiling.report import Profile, about_growth, about_the_peak
from stridewise.profiling.storages import storages_of
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.write_targets import RESIZING
from stridewise.profiling.writes import Writes, writes
from stridewise.trace.growth import FEWEST_STEPS
from stridewise.trace.ids import in_words

if TYPE_CHECKING:
    from stridewise.cuda.adapter.simulation import Simulation

__all__ = [
    "assert_allocates_at_most",
    "assert_freed",
    "assert_independent",
    "assert_no_growth",
    "assert_no_races",
    "assert_no_syncs",
    "assert_peak_at_most",
    "assert_shares",
    "assert_unchanged",
]


def assert_shares(**tensors: Any) -> None:
    """Assert that the first tensor shares memory with each of the other tensors.

    Two tensors share memory if at least one byte belongs to both. Pass each tensor by keyword.

    >>> x = torch.zeros(2, 3)
    >>> assert_shares(x=x, row=x[0], flat=x.view(-1))
    """
    __tracebackhide__ = True
    _need_two("assert_shares", tensors)
    (name, here), *others = ((name, pieces(tensor, name)) for name, tensor in tensors.items())
    for other, there in others:
        if touching(here, there):
            continue
        sides = {name: here, other: there}
        if empty := [it for it in sides if all(each.is_empty for each in footprints(sides[it]))]:
            sentence = f"{opening(empty[0])} has no bytes to share"
        elif here[0].placement.storage_id == there[0].placement.storage_id:
            sentence = f"{opening(name)} and {other} use different parts of one storage"
        else:
            sentence = f"{opening(name)} and {other} are in different storages"
        raise _failure(
            f"{sentence}: a write to one does not change the other", tensors, other, name
        )


def assert_independent(**tensors: Any) -> None:
    """Assert that no two of the tensors are the same object, and that no two share memory.

    Two tensors share memory if at least one byte belongs to both. Pass each tensor by keyword.

    >>> x = torch.zeros(2, 3)
    >>> assert_independent(top=x[0], bottom=x[1], copy=x.clone())
    """
    __tracebackhide__ = True
    _need_two("assert_independent", tensors)
    parts = {name: pieces(tensor, name) for name, tensor in tensors.items()}
    for a, b in combinations(tensors, 2):
        same_object = tensors[a] is tensors[b]
        sentence = opening(a) + (f" is {b} itself" if same_object else f" shares memory with {b}")
        if touch := contact(parts[a], parts[b]):
            sentence += ": writing to {} changes {}".format(*touch.spelled(a, b))
        elif not same_object:
            continue
        raise _failure(sentence, tensors, b, a)


@contextmanager
def assert_unchanged(**tensors: Any) -> Iterator[None]:
    """Assert that the code in a `with` block does not change the tensors.

    The code must not write to a tensor, make it use another storage, resize its storage, or change
    its shape, strides or offset. Pass each tensor by keyword. The message names the line that did.

    The assertion compares the bytes, so it notices a write through `.data` that changes a value. It
    also compares the version counter, which is autograd's count of in-place writes. So it notices
    an ordinary in-place write even if the values stay the same.

    While the block runs, the assertion keeps a copy of each tensor.

    >>> x = torch.ones(3)
    >>> with assert_unchanged(x=x):
    ...     y = x - x.mean()
    """
    __tracebackhide__ = True
    if not tensors:
        raise TypeError("assert_unchanged() needs a tensor to watch, as in assert_unchanged(x=x)")
    states = {name: State(tensor, name) for name, tensor in tensors.items()}
    with writes(**tensors) as found:
        yield
    for name, state in states.items():
        its_writes = Writes(write for write in found if write.target == name)
        sentence = state.changed()
        # A run with no values may keep the values of a tensor, and not those of our copy.
        compared = [tensors[name], *state.copies]
        if not sentence and its_writes and any(map(_has_no_values, compared)):
            sentence = f"{opening(name)} has no values to compare, and an operation wrote to it"
        if sentence:
            raise _changed(sentence, its_writes, name, tensors)


def _has_no_values(array: Any) -> bool:
    storages = storages_of(array) if isinstance(array, torch.Tensor) else None
    return any(storage.device.type == "meta" or is_hollow(storage) for storage in storages or ())


def _changed(sentence: str, found: Writes, name: str, tensors: dict[str, Any]) -> EvidenceError:
    figure = show(**{name: tensors[name]})
    if not found:
        unseen = "No PyTorch operation did it, so look for NumPy or an assignment."
        return EvidenceError(f"{sentence}. {unseen}", figure)
    if any(it.operation in RESIZING for it in found):
        sentence += (
            ". resize_ does not move any element to fit the new shape, so the old values can "
            "appear at other indices"
        )
    lines = "This line did it:" if len(found) == 1 else "These lines did it:"
    return EvidenceError(f"{sentence}. {lines}", found.lines_table(), figure)


def assert_freed(**tensors: Any) -> AbstractContextManager[None]:
    """Assert that the memory of each tensor has been freed by the end of a `with` block.

    Pass each tensor by keyword. Inside the block, delete your own names for the tensors.

    The assertion checks whether the storage of each tensor is still alive. So it fails if a view
    still uses that storage, or if an autograd graph has saved the tensor. The message names what
    holds the storage. That may be a variable, or something that is easy to overlook, such as an
    `lru_cache`, a closure, a hook or the traceback of an exception.

    Python's garbage collector is paused during the block. So the assertion also fails if a
    reference cycle (objects that keep each other alive) holds the memory. The message then tells
    you that the cause is a reference cycle.

    >>> hidden = torch.zeros(8, 128)
    >>> with assert_freed(hidden=hidden):
    ...     first = hidden[0].clone()
    ...     del hidden
    """
    if not tensors:
        raise TypeError("assert_freed() needs a tensor to watch, as in assert_freed(x=x)")
    return _watching({name: Watch(tensor, name) for name, tensor in tensors.items()})


@contextmanager
def _watching(watches: dict[str, Watch]) -> Iterator[None]:
    __tracebackhide__ = True
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        for name, watch in watches.items():
            if watch.is_alive:
                raise _still_alive(name, watch)
    finally:
        if was_collecting:
            gc.enable()


def _still_alive(name: str, watch: Watch) -> EvidenceError:
    sentence = f"The storage of {name} ({size(watch.nbytes)}) is still alive"
    gc.collect()
    if not watch.is_alive:
        why = "It is in a reference cycle, so only the garbage collector frees it."
        return EvidenceError(f"{sentence}. {why}")
    users = watch.users()  # before the search, which makes tensors of its own
    paths, fix = holders(watch.is_used_by)
    held = plain(f" It is held by {listing(paths)}. {fix}".rstrip()) if paths else ""
    if users:
        return EvidenceError(
            f"{sentence}, because a tensor still uses it.{held}", show(alive=users)
        )
    why = "No Python tensor uses it, so a graph or a hook has probably saved it."
    return EvidenceError(f"{sentence}. {why}{held}")


@contextmanager
def assert_allocates_at_most(nbytes: int) -> Iterator[None]:
    """Assert that the code in a `with` block allocates at most `nbytes` bytes in total.

    The bytes are counted as `allocations` counts them, so memory that was freed again also counts.

    Set the limit a little higher than the number that you expect. Even `x * 2` allocates a few
    extra bytes to hold the 2.

    >>> x = torch.zeros(1000)
    >>> with assert_allocates_at_most(64):
    ...     _ = x.mul_(2)
    """
    __tracebackhide__ = True
    _need_a_limit(nbytes)
    with allocations() as made:
        yield
    if made.total_bytes > nbytes:
        spent = f"The code allocated {made.spell(made.total_bytes)}"
        raise EvidenceError(f"{spent}; the limit is {size(nbytes)}.", made.lines_table())


@contextmanager
def assert_peak_at_most(
    nbytes: int | str, device: str | torch.device | None = None
) -> Iterator[Profile]:
    """Assert that tensors never use more than `nbytes` bytes at the same time in a `with` block.

    The limit is a number, or text such as `"24GiB"`. The bytes are counted as `profile` counts
    them, so the tensors that existed before the block also count. The message shows what was alive
    at the peak, and the lines that allocated it.

    The limit holds for each device that the block uses. On a device other than the one that
    `profile` reports, only the block's own tensors count. To limit one device alone, pass `device`,
    such as `"cuda"`.

    >>> with sw.simulate_cuda(values=False), assert_peak_at_most("9GiB"):
    ...     x = torch.zeros(2**30, device="cuda")
    ...     y = x + 1
    """
    __tracebackhide__ = True
    limit = parse_size(nbytes) if isinstance(nbytes, str) else _need_a_limit(nbytes)
    tracker = Tracker(None if device is None else device_named(device))
    with (profiling if device is None else profiling_a_used_device)(tracker) as found:
        yield found
    if found.peak_bytes > limit:
        over = f"The peak is {size(found.peak_bytes - limit)} over the limit of {size(limit)}."
        raise EvidenceError(over, *about_the_peak(found.findings), *found.findings.remarks)
    for other, usage in list(tracker.inventory.usages.items()) if device is None else ():
        if (added := usage.peak_bytes - usage.start_bytes) > limit:
            over = (
                f"The block added {size(added)} on {in_words(other)}, and the limit is "
                f'{size(limit)}. To limit one device alone, name it, as in device="cuda".'
            )
            raise EvidenceError(over, *about_the_peak(tracker.findings(other)))
    _require_all_counted("assert_peak_at_most", tracker)


@contextmanager
def assert_no_growth() -> Iterator[Profile]:
    """Assert that the memory of tensors does not grow from step to step in a `with` block.

    Run at least three steps. The steps are found as `profile` finds them, and you can mark the end
    of each step yourself, as the example does. Memory that appears once, such as the state of an
    optimizer, is not growth. The message names the line that allocates, and what holds the memory.

    >>> losses = []
    >>> with assert_no_growth() as run:
    ...     for _ in range(3):
    ...         losses.append(torch.ones(4).sum().item())
    ...         run.step()
    """
    __tracebackhide__ = True
    with profiling(tracker := Tracker()) as found:
        yield found
    if found.findings.steps < FEWEST_STEPS:
        raise ValueError(
            f"assert_no_growth() needs at least {FEWEST_STEPS} steps, and it saw "
            f"{found.findings.steps}. Write `with assert_no_growth() as run:`, and call run.step() "
            "at the end of each step."
        )
    if found.growth:
        raise EvidenceError(*about_growth(found.findings))
    _require_all_counted("assert_no_growth", tracker)


def _require_all_counted(function: str, tracker: Tracker) -> None:
    if tracker.not_counted:
        raise RuntimeError(
            f"{function}() cannot judge this block. {tracker.not_counted} "
            "assert_allocates_at_most() does count them."
        )


@contextmanager
def assert_no_races() -> Iterator["Simulation"]:
    """Run the code in a `with` block under `simulate_cuda`, and assert that the code has no race.

    In a race, two operations use the same memory, at least one of them writes, and nothing decides
    which runs first.

    Put your tensors on the GPU inside the block. If the block does not use the simulated GPU, or
    uses a tensor of a real GPU, the assertion raises a `RuntimeError`.

    >>> with assert_no_races():
    ...     x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    ...     side.wait_stream(torch.cuda.current_stream())
    ...     with torch.cuda.stream(side):
    ...         y = x * 2
    """
    __tracebackhide__ = True
    # Most assertions do not need the simulator, which is slow to import.
    from stridewise.cuda.adapter.gpu_use import requiring_gpu_work
    from stridewise.cuda.adapter.simulation import simulate_cuda

    with simulate_cuda() as gpu, requiring_gpu_work("assert_no_races"):
        yield gpu
    if gpu.races:
        raise EvidenceError(repr(gpu.races), show(gpu.timeline))


@contextmanager
def assert_no_syncs() -> Iterator["Simulation"]:
    """Assert that the CPU never waits for the simulated GPU in a `with` block.

    The CPU waits at `item()`, at `synchronize()`, at a blocking copy and at operations such as
    `nonzero()`. The message lists each line that waited.

    Use it inside `simulate_cuda`, so that you can move your model to the GPU first. That move
    waits too. Outside `simulate_cuda`, the assertion starts a simulation of its own.

    If the block runs only on the CPU, or uses a tensor of a real GPU, the assertion raises a
    `RuntimeError`. On a real GPU, use `torch.cuda.set_sync_debug_mode`.

    >>> with sw.simulate_cuda():
    ...     x = torch.ones(2).cuda()
    ...     with assert_no_syncs():
    ...         total = x.sum()
    """
    __tracebackhide__ = True
    from stridewise.cuda.adapter.gpu_use import requiring_gpu_work
    from stridewise.cuda.adapter.simulation import running_or_new

    with running_or_new() as gpu, requiring_gpu_work("assert_no_syncs"):
        before = [it.count for it in gpu.syncs]
        yield gpu
        if syncs := gpu.syncs.since(before):
            raise EvidenceError(repr(syncs))


def _need_a_limit(nbytes: int) -> int:
    if not isinstance(nbytes, int) or nbytes < 0:
        raise ValueError(f"the limit must be a whole number of bytes, 0 or more, not {nbytes!r}")
    return nbytes


def _need_two(function: str, tensors: dict[str, Any]) -> None:
    if len(tensors) < 2:
        raise TypeError(f"{function}() compares two or more tensors, as in {function}(a=a, b=b)")


def _failure(sentence: str, tensors: dict[str, Any], *drawn: str) -> AssertionError:
    figure = show(**{name: tensors[name] for name in drawn})
    return EvidenceError(f"{sentence}.", figure)
