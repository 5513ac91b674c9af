"""The private parts of `torch.distributed` that a job of one process needs."""

from typing import Any

import torch
import torch.distributed as dist

from stridewise._torch.lookup import look_up

# DistributedDataParallel calls them to make all processes agree, and to add work to a reduction.
DDP_CHECKS = (
    "torch.distributed._verify_params_across_processes",
    "torch.distributed._broadcast_coalesced",
    "torch.distributed._register_comm_hook",
    "torch.distributed._register_builtin_comm_hook",
)
REBUILD_BUCKETS = "_rebuild_buckets"


class Idle:
    """Each method does nothing. DistributedDataParallel calls many, only to keep statistics."""

    def __init__(self, *_: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: None

    def _get_ddp_logging_data(self) -> Any:
        return look_up("torch._C._distributed_c10d.DDPLoggingData")()


def assign_buckets(tensors: list[torch.Tensor], limits: list[int]) -> list[list[int]]:
    groups, _ = look_up("torch.distributed._compute_bucket_assignment_by_size")(tensors, limits)
    return list(groups)


def _done(result: Any) -> Any:
    (future := torch.futures.Future[Any]()).set_result(result)
    return look_up("torch._C._distributed_c10d._create_work_from_future")(future)


def _leave(_: Any, tensors: Any = None, *__: Any, **___: Any) -> Any:
    return _done(tensors if isinstance(tensors, list) else [])


def _copy(_: Any, outputs: Any, inputs: Any, *__: Any, **___: Any) -> Any:
    with torch.no_grad():
        for output, source in zip(_flat(outputs), _flat(inputs), strict=True):
            output.copy_(source.reshape(output.shape))
    return _done(_flat(outputs))


def _flat(nested: Any) -> list[torch.Tensor]:
    if isinstance(nested, torch.Tensor):
        return [nested]
    return [tensor for part in nested for tensor in _flat(part)]


# Some have two names, because torch has renamed them.
_LEAVING = "allreduce allreduce_coalesced broadcast reduce barrier monitored_barrier"
_COPYING = (
    "allgather allgather_coalesced _allgather_base all_gather_single gather scatter alltoall "
    "allgather_into_tensor_coalesced all_gather_single_coalesced alltoall_base all_to_all_single "
    "reduce_scatter _reduce_scatter_base reduce_scatter_single reduce_scatter_tensor_coalesced "
    "reduce_scatter_single_coalesced"
)


def group_of_one(*_: Any) -> Any:
    """A process group in Python. Its collectives are plain copies, which the simulator sees."""
    methods: dict[str, Any] = {
        **dict.fromkeys(_LEAVING.split(), _leave),
        **dict.fromkeys(_COPYING.split(), _copy),
        "getBackendName": lambda _: "alone",
        "group_name": property(lambda group: look_up(_NAMES)[group]),
    }
    return type("GroupOfOne", (dist.ProcessGroup,), methods)(0, 1)


_NAMES = "torch.distributed.distributed_c10d._world.pg_names"
