"""`simulate_cuda`: sets the simulated device up, and takes it down again."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

import torch

from stridewise._text.words import parse_size
from stridewise._torch.modes import default_device_restored
from stridewise._torch.process import import_compiler, subclasses_allowed
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.no_values.files import protecting_files
from stridewise.cuda.adapter.no_values.older import keeping_older_values
from stridewise.cuda.adapter.other_ranks import Exchange
from stridewise.cuda.adapter.patches import patched
from stridewise.cuda.adapter.patches.distributed import as_one_rank
from stridewise.cuda.adapter.patches.saving import tensor_with_no_values
from stridewise.cuda.cards import Card, card_named
from stridewise.cuda.races import Races
from stridewise.cuda.syncs import Notes, Syncs
from stridewise.cuda.timeline import Timeline
from stridewise.cuda.world import MOST_RANKS
from stridewise.profiling.listeners import without_a_simulator
from stridewise.profiling.module_calls import following_modules
from stridewise.profiling.profile import tracking
from stridewise.profiling.tracker import Tracker

NOT_COUNTED = (
    "A real GPU needs more than this: for the CUDA context, and for the workspaces of NVIDIA's "
    "libraries. `stridewise fit` says whether a job fits on a real card."
)

_WITH_SHARDS = "simulate_cuda() with a sharded model"


@dataclass(frozen=True, repr=False)
class Simulation:
    timeline: Timeline
    syncs: Syncs
    notes: Notes

    @classmethod
    def of(cls, gpu: Device) -> "Simulation":
        return cls(gpu.machine.timeline, gpu.machine.syncs, gpu.machine.notes)

    @property
    def races(self) -> Races:
        return self.timeline.races

    def other_ranks_hold(self, theirs: Callable[[int, torch.Tensor], torch.Tensor]) -> None:
        """From now on, `theirs(rank, tensor)` is what that rank gives where we give `tensor`."""

        def supply(rank: int, exchange: Exchange) -> list[torch.Tensor]:
            if exchange.has_objects:
                return exchange.given
            return [torch.as_tensor(theirs(rank, tensor)) for tensor in exchange.given]

        active.require().other_ranks = supply

    def __repr__(self) -> str:
        return repr(self.races)


@contextmanager
def simulate_cuda(
    memory: int | str | None = None, values: bool = True, gpu: str | None = None, ranks: int = 1
) -> Iterator[Simulation]:
    """Run ordinary `torch.cuda` code on a simulated GPU, and find the races between its streams.

    Put your code in a `with` block. The code runs on the CPU, and no real GPU is used. The work of
    different streams really runs out of order, so a missing wait can give wrong values. Those wrong
    values are the same on every run.

    In a *race*, two operations use the same memory, at least one of them writes, and nothing
    decides which runs first. The simulator finds races by checking which operations must wait for
    which. So it reports a race even if the values are right.

    The result, which is `gpu` in the example, has these attributes:

    - `races`: a list of the races. When you print the list, you get a report for each race. A race
      has a `kind`. For example, `"RAW"` (read after write) means that a read does not wait for the
      write before it. The two operations of a race are `first` and `second`, and each has a
      `filename`, a `lineno` and a `stream`.
    - `syncs`: a list of the places where the CPU waited for the GPU, as it does at `item()`. Each
      has a `filename`, a `lineno`, a `count` and a reason, `why`. Print the list to get a table.
    - `notes`: a list of sentences about what the simulator did differently from a GPU. For example,
      `torch.compile` runs your code without compiling it.
    - `timeline`: a record of when each operation ran. Pass the timeline to `show` to draw it.

    After the block, the tensors of the simulated GPU are plain CPU tensors, and they keep their
    final values. A pinned tensor is still pinned in a later block. If your code uses something that
    the simulator does not support, the simulator raises `NotImplementedError`.

    `memory` is the size of the GPU's memory, in bytes or as text such as `"24GiB"`. When that
    memory is full, you get `torch.OutOfMemoryError`. By default, the memory is never full.
    `torch.cuda.memory_allocated()` and the related functions report what PyTorch's allocator would.
    The traceback of that error also shows what was alive.

    `gpu` names a real card, such as `"t4"`, `"l4"`, `"rtx4090"`, `"a100-80gb"` or `"h100"`. The
    simulated GPU then has the memory that this card really has, less what CUDA needs for itself.
    If you also pass `memory`, that is the room for tensors.

    With `ranks=8`, your code is rank 0 of a job that has one process for each of 8 GPUs. It can
    call `init_process_group("nccl")`, and use collectives, DDP, FSDP and DTensor. The other ranks
    do not run. In each collective, they are assumed to give the same values as rank 0. To give them
    other values, call the result's `other_ranks_hold(function)`. Your function gets another rank's
    number and a CPU copy of rank 0's tensor, and returns that rank's tensor. Without that call, the
    collectives of FSDP and DTensor give NaN, because the other ranks' shards are not known. From
    then on, the block cannot write a file, so that NaN never replaces a real checkpoint.

    With `values=False`, tensors on the GPU have a size but no values. So a model of any size runs
    in seconds, and you can ask whether it would fit. If your code reads a value, as `item()` does,
    it gets a made-up value, which is usually 1. Small tensors on the CPU stay real, and so do token
    ids, masks and lengths on the GPU. Such a block changes nothing of yours:

    - A tensor, a model or an optimizer that existed before the block has its old values after it.
    - A tensor that has no values raises an error if you use it after the block.
    - Writing or deleting a file raises `PermissionError`, and so does starting another program.
      You can still use `tempfile`, download a model, and call `_dump_snapshot`.

    >>> with sw.simulate_cuda() as gpu:
    ...     x = torch.ones(2).pin_memory()
    ...     with torch.cuda.stream(torch.cuda.Stream()):
    ...         x = x.to("cuda", non_blocking=True)
    ...     print((x * 2).tolist())
    [nan, nan]
    >>> [race.kind for race in gpu.races]
    ['RAW']
    """
    card, capacity = (
        card_named(gpu) if gpu else None,
        None if memory is None else parse_size(memory),
    )
    if type(ranks) is not int or not 1 <= ranks <= MOST_RANKS:
        raise ValueError(f"ranks must be a whole number from 1 to {MOST_RANKS:,}, not {ranks!r}.")
    if active.in_progress():
        raise RuntimeError("simulate_cuda() is already running. Use the enclosing one.")
    with ExitStack() as stack:
        before_write = None if values else stack.enter_context(keeping_older_values())
        device = stack.enter_context(simulating(capacity, card, has_values=values, ranks=ranks))
        if before_write:
            device.note(NOT_COUNTED)
            device.memory.before_write = before_write
            device.memory.before_export = stack.enter_context(
                protecting_files(device.machine, device.calls, "simulate_cuda(values=False)")
            )
        else:
            guard = protecting_files(device.machine, device.calls, _WITH_SHARDS)
            device.before_made_up = cache(partial(stack.enter_context, guard))
        if device.machine.has_limit and not device.memory.listeners:
            stack.enter_context(tracking(Tracker(finds_growth=False)))  # for the error's note
        yield Simulation.of(device)


@contextmanager
def simulating(
    capacity: int | None, card: Card | None, *, has_values: bool, ranks: int = 1, rank: int = 0
) -> Iterator[Device]:
    """With no values, the caller must keep the user's files and tensors safe."""
    import_compiler()  # later, it would copy our stand-ins into tables of its own
    gpu = Device(capacity, card, has_values=has_values)
    world = gpu.machine.world
    world.size, world.rank = ranks, rank
    with ExitStack() as stack:
        stack.enter_context(active.running(gpu))
        stack.callback(gpu.close)
        stack.enter_context(default_device_restored())
        stack.enter_context(patched())
        stack.enter_context(as_one_rank(world))
        stack.enter_context(torch.serialization.safe_globals([tensor_with_no_values]))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(subclasses_allowed())
        stack.enter_context(following_modules())
        stack.enter_context(gpu.watching())
        for tracker in list(without_a_simulator):
            stack.enter_context(gpu.memory.listeners.telling(tracker))
        yield gpu


def running_or_new() -> AbstractContextManager[Simulation]:
    gpu = active.in_progress()
    return simulate_cuda() if gpu is None else nullcontext(Simulation.of(gpu))
