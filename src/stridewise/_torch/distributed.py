"""The private parts of `torch.distributed` that the simulator replaces or needs."""

from typing import Any

import torch

from stridewise._torch.lookup import SIMULATOR, look_up, needed_by

C10D = "torch.distributed.distributed_c10d"
NEW_GROUP, OBJECTS_DEVICE = f"{C10D}._new_process_group_helper", f"{C10D}._get_object_coll_device"
VERIFY_SHAPES = "torch.distributed._verify_params_across_processes"
BROADCAST_MANY = "torch.distributed._broadcast_coalesced"
ADD_HOOK = "torch.distributed._register_comm_hook"
ADD_BUILTIN_HOOK = "torch.distributed._register_builtin_comm_hook"
SYNC_BATCH_NORM = "torch.nn.modules.batchnorm.sync_batch_norm"
# DTensor finds the shape of a result with fake tensors, and has a generator of its own.
FIND_SHAPES = (
    "torch.distributed.tensor._sharding_prop.ShardingPropagator._propagate_tensor_meta_non_cached"
)
FAKE_OPERAND = "torch.distributed.tensor._op_schema._rebuild_tensor_from_dtensor_meta"
HAS_OWN_GENERATOR = [
    f"torch.distributed.tensor.{module}.is_rng_supported_mesh"
    for module in ("_random", "_dispatch")
]
# Saving a sharded model asks each rank which pieces it has.
CHECK_ALL_PIECES = "torch.distributed.checkpoint.default_planner._validate_global_plan"
LOAD_PIECES = "torch.distributed.checkpoint.state_dict_loader._load_state_dict"
FSDP_STATE = "torch.distributed.fsdp._optim_utils"
STATE_KEYS = f"{FSDP_STATE}._map_param_key_to_optim_keys"
STATE_SHAPES = f"{FSDP_STATE}._allgather_state_info"
MAKE_WRAPPER = "torch.Tensor._make_wrapper_subclass"


@needed_by(SIMULATOR)
def register(group: Any, backend: str, store: Any, tag: str | None) -> None:
    """Enters a group in the tables that `torch.distributed` keeps."""
    c10d = look_up(C10D)
    world, name = c10d._world, group.group_name
    world.pg_map[group], world.pg_names[group] = (backend, store), name
    world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
    c10d._register_process_group(name, group)
    world.pg_to_tag[group] = f"user:{tag}" if tag else f"ptd:{name}"
    for key in (world.pg_to_tag[group], *([] if tag else [""])):
        world.tags_to_pg.setdefault(key, []).append(group)


def group_named(name: Any) -> Any:
    return look_up(f"{C10D}._resolve_process_group")(name) if isinstance(name, str) else name


def assign_buckets(tensors: list[torch.Tensor], limits: list[int]) -> list[list[int]]:
    groups, _ = look_up("torch.distributed._compute_bucket_assignment_by_size")(tensors, limits)
    return list(groups)


def logging_data() -> Any:
    return look_up("torch._C._distributed_c10d.DDPLoggingData")()


def awaited(tensor: torch.Tensor) -> torch.Tensor:
    """The result of a functional collective is a wrapper, which waits at its first use."""
    is_pending = type(tensor).__name__ == "AsyncCollectiveTensor"
    return tensor.trigger_wait() if is_pending else tensor  # type: ignore[attr-defined]
