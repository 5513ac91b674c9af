"""Makes `torch.distributed` use simulated groups, and runs a spawned worker in this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import torch.distributed as dist
import torch.nn.functional as F

from stridewise._torch import distributed as private
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.devices import is_cuda
from stridewise.cuda.adapter.patches.making import Patch, around, instead, setting
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.guesses import Assumption
from stridewise.cuda.world import World, environment_of

_PARENT = Assumption(
    "The script used the GPU before it started its workers. On a real GPU, that process then has a "
    "CUDA context of its own, which is not counted."
)
NO_GROUP = Assumption(
    "The script made no process group, so the number of ranks changed nothing. Each GPU would run "
    "the whole job by itself."
)
_SYNC_BATCH_NORM = "SyncBatchNorm used the statistics of this rank's batch alone."


@contextmanager
def as_one_rank(world: World) -> Iterator[None]:
    variables = environment_of(world.size, world.rank) if world.size > 1 else {}
    before, hook = {name: os.environ.get(name) for name in variables}, sys.excepthook
    os.environ |= variables
    try:
        yield
    finally:
        if world.has_a_group:
            sys.excepthook = hook
            if hasattr(dist.group.WORLD, "is_simulated"):
                dist.destroy_process_group()
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ |= {} if value is None else {name: value}


def require_ranks(size: int, what: str) -> None:
    if (ours := active.require().machine.world.size) != size:
        raise refusal(
            f"{what} with {size} processes, in a simulation of {ours}",
            f"Give the command --ranks {size}, or give simulate_cuda ranks={size}.",
        )


def _rendezvous(original: Any, url: str, rank: int = -1, world_size: int = -1, **more: Any) -> Any:
    parts = urlsplit(url)
    known = {"rank": os.environ.get("RANK", ""), "world_size": os.environ.get("WORLD_SIZE", "")}
    known = {**(known if parts.scheme == "env" else {}), **dict(parse_qsl(parts.query))}
    given = {"rank": rank, "world_size": world_size}
    numbers = [int(known.get(key) or -1) if value < 0 else value for key, value in given.items()]
    if min(numbers) < 0:  # torch's own error says what is missing
        return original(url, rank, world_size, **more)
    # Not at the top: a build of torch with no torch.distributed has no class to derive it from.
    from stridewise.cuda.adapter.ranks.store import empty_store

    return iter([(empty_store(), *numbers)])


def _new_group(
    original: Any,
    size: int,
    own: int,
    ranks: list[int],
    backend: str,
    store: Any,
    name: str,
    **more: Any,
) -> Any:
    from stridewise.cuda.adapter.ranks.group import Group

    gpu = active.require()
    world = gpu.machine.world
    if not gpu.calls.is_watched or (ranks and not hasattr(dist.group.WORLD, "is_simulated")):
        return original(size, own, ranks, backend, store, name, **more)
    if not ranks:
        if backend == "mpi":
            raise refusal("the backend mpi", 'Use "nccl".')
        if (
            backend == "fake" and world.size == 1
        ):  # it is torch's own way to ask for one rank of many
            world.size, world.has_chosen_its_gpu = size, True
        require_ranks(size, "torch.distributed")
        world.rank, world.has_a_group = own, True
    elif world.rank not in ranks:
        return dist.GroupMember.NON_GROUP_MEMBER, None
    chosen = dict(dist.BackendConfig(dist.Backend(backend)).get_device_backend_map())
    backends: dict[str, str] = {
        kind: str(chosen[kind]) for kind in ("cpu", "cuda") if kind in chosen
    }
    group = Group(gpu, tuple(ranks or range(size)), own, name, backends)
    store = dist.PrefixStore(f"{name}/", store)  # type: ignore[attr-defined]
    private.register(group, backend, store, more.get("pg_tag"))
    return group, store


def _if_simulated(position: int, stand_in: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    """The argument at that position is a process group, or a reducer."""
    is_ours = type(args[position]).__module__.startswith("stridewise.")
    return (stand_in if is_ours else original)(*args, **kwargs)


def _objects_device(original: Any, group: Any = None) -> Any:
    """With no values, the GPU would lose the bytes."""
    return "cpu" if hasattr(group or dist.group.WORLD, "is_simulated") else original(group)


def _add_hook(reducer: Any, state: Any, hook: Any) -> None:
    reducer.hook = partial(hook, state)


def _add_builtin_hook(reducer: Any, kind: Any) -> None:
    if kind.name == "FP16_COMPRESS":
        hooks = import_module("torch.distributed.algorithms.ddp_comm_hooks.default_hooks")
        _add_hook(reducer, reducer._group, hooks.fp16_compress_hook)


def _sync_batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """Its kernels exist only for CUDA. It saves what a plain batch norm saves."""
    (gpu := active.require()).note(_SYNC_BATCH_NORM)
    if gpu.other_ranks:
        raise refusal("SyncBatchNorm with the other ranks' data", "Use a plain batch norm.")
    epsilon, momentum, *_ = rest
    return F.batch_norm(x, mean, variance, weight, bias, True, momentum, epsilon)


def _spawn(
    original: Any,
    fn: Any,
    args: Any = (),
    nprocs: int = 1,
    join: bool = True,
    *rest: Any,
    **more: Any,
) -> Any:
    gpu = active.require()
    world = gpu.machine.world
    if world.size == 1 and gpu.memory.has_values and nprocs > 1:
        return original(fn, args, nprocs, join, *rest, **more)
    if nprocs > world.size:  # fewer are the workers of one machine among several
        require_ranks(nprocs, "torch.multiprocessing.spawn")
    if gpu.machine.timeline.operations:
        gpu.note(_PARENT)
    try:
        fn(world.rank % nprocs, *args)
    except SystemExit as error:  # it ends only the worker
        if error.code not in (None, 0):
            raise
    finished = SimpleNamespace(processes=[], join=lambda *_, **__: True, pids=list)
    return None if join else finished


def _make_wrapper(original: Any, kind: type, *args: Any, **kwargs: Any) -> Any:
    """To torch's C++, a tensor on the simulated GPU is on the CPU."""
    if kwargs.get("device") is not None and is_cuda(kwargs["device"]):
        kwargs["device"] = "cpu"
    return original(kind, *args, **kwargs)


def patches() -> Iterator[Patch]:
    owner, name, make_wrapper = around(private.MAKE_WRAPPER)(_make_wrapper)
    yield owner, name, staticmethod(make_wrapper)
    for module in ("torch.multiprocessing.spawn", "torch.multiprocessing"):
        yield around(f"{module}.start_processes")(_spawn)
    if not dist.is_available():
        return
    from stridewise.cuda.adapter.ranks import reducer

    yield around(f"{private.C10D}.rendezvous")(_rendezvous)
    yield around(private.NEW_GROUP)(_new_group)
    yield around(private.OBJECTS_DEVICE)(_objects_device)
    yield setting(f"{private.C10D}.default_pg_nccl_timeout", dist.default_pg_timeout)
    yield instead("torch.distributed.is_nccl_available", lambda: True)
    yield setting(private.SYNC_BATCH_NORM, SimpleNamespace(apply=_sync_batch_norm))
    for dotted, position, stand_in in (
        ("torch.distributed.Reducer", 3, reducer.Reducer),
        ("torch.distributed.Logger", 0, lambda _: reducer.Logger()),
        (private.VERIFY_SHAPES, 0, lambda *_: None),
        (private.BROADCAST_MANY, 0, reducer.broadcast_in_buckets),
        (private.ADD_HOOK, 0, _add_hook),
        (private.ADD_BUILTIN_HOOK, 0, _add_builtin_hook),
    ):
        yield around(dotted)(partial(_if_simulated, position, stand_in))
