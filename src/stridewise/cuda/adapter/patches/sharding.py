"""What DTensor, FSDP and their checkpoints need from the ranks that do not run."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from stridewise._torch import distributed as private
from stridewise._torch.modes import functions_off, no_dispatch_modes
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.imports import Patcher
from stridewise.cuda.adapter.patches.making import Patch, around, instead, refuser
from stridewise.cuda.adapter.refusals import refusal

_OTHER_SHARDING = "Use FSDP, which shards the same memory."
_OWN_PIECES = "A distributed checkpoint got only the pieces of this rank, so it cannot be loaded."


def _find_shapes(original: Any, *args: Any) -> Any:
    with functions_off(), no_dispatch_modes():
        return original(*args)


def _fake_operand(spec: Any) -> torch.Tensor:
    """A fake CUDA tensor would start a real GPU."""
    meta = spec.tensor_meta
    return torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="cpu")


def _in_dtensor(_: ModuleType) -> Iterator[Patch]:
    yield around(private.FIND_SHAPES)(_find_shapes)
    yield instead(private.FAKE_OPERAND, _fake_operand)
    yield from (instead(dotted, lambda _: False) for dotted in private.HAS_OWN_GENERATOR)


def _has_other_ranks() -> bool:
    world = active.require().machine.world
    return world.has_a_group and world.size > 1


def _check_all_pieces(original: Any, *args: Any) -> Any:
    verdict = original(*args)
    if not _has_other_ranks():
        return verdict
    active.require().before_made_up()
    active.require().note(_OWN_PIECES)
    return [] if isinstance(verdict, list) else True  # a list of the errors, in a newer torch


def _load_pieces(original: Any, *args: Any, **kwargs: Any) -> Any:
    if _OWN_PIECES in active.require().machine.notes:
        what = "loading a distributed checkpoint after saving one, because only this rank has saved"
        raise refusal(what, "Switch that loading off for this run.")
    return original(*args, **kwargs)


def _in_checkpoints(module: ModuleType) -> Iterator[Patch]:
    yield module.default_planner.logger, "disabled", True  # it would report the missing pieces
    yield around(private.LOAD_PIECES)(_load_pieces)
    yield around(private.CHECK_ALL_PIECES)(_check_all_pieces)


def _state_keys(
    original: Any, saved: Any, group: Any, weights: Any, *args: Any, **more: Any
) -> Any:
    """With `use_orig_params`, a weight that lies in another rank's shard has no state here."""
    keys, own = original(saved, group, weights, *args, **more)
    if _has_other_ranks() and saved["state"]:
        trained = {key: {} for key, weight in weights.items() if weight.requires_grad}  # type: ignore[var-annotated]
        keys, _ = original({"state": trained}, group, weights, *args, **more)
    return keys, own


def _state_shapes(original: Any, *args: Any) -> Any:
    """Another rank has the state that we lack, and it looks like the state that we have."""
    by_rank = original(*args)
    if _has_other_ranks():
        example = next((info for info in by_rank[0].values() if info.tensors), None)
        if example is None:
            what = "saving FSDP's optimizer state for a layer of which this rank trains nothing"
            raise refusal(what, "Switch that saving off for this run, or use FSDP2.")
        by_rank[-1] = {
            name: info if info.tensors else example for name, info in by_rank[-1].items()
        }
    return by_rank


def _in_fsdp(_: ModuleType) -> Iterator[Patch]:
    yield around(private.STATE_KEYS)(_state_keys)
    yield around(private.STATE_SHAPES)(_state_shapes)


def _in_pipelining(module: ModuleType) -> Iterator[Patch]:
    what = "pipeline stages, because each stage needs other memory"
    advice = "To measure one stage, run it as a model of its own."
    yield module.PipelineStage, "__init__", refuser(what, advice)


def _in_deepspeed(module: ModuleType) -> Iterator[Patch]:
    for name in vars(module).keys() & {"initialize", "init_distributed", "init_inference"}:
        yield module, name, refuser("DeepSpeed", _OTHER_SHARDING)


PATCHERS: dict[str, Patcher] = {
    "torch.distributed.tensor": _in_dtensor,
    "torch.distributed.pipelining": _in_pipelining,
    "torch.distributed.checkpoint": _in_checkpoints,
    "torch.distributed.fsdp": _in_fsdp,
    "deepspeed": _in_deepspeed,
}
