"""`torch.distributed` for a job of one process. It needs no NCCL, and opens no connection."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qs, urlsplit

import torch
import torch.distributed as dist
from torch import Tensor

from stridewise._torch import distributed as private
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.wrapping import wrapping
from stridewise.cuda.guesses import Assumption
from stridewise.running.inside.launchers import require_one

_BACKEND, _C10D = "alone", "torch.distributed.distributed_c10d"
_NCCL = Assumption(
    "The job has one process, so its collectives only copy. The memory that NCCL takes for itself "
    "on a real GPU is not counted."
)


@contextmanager
def as_the_whole_job() -> Iterator[None]:
    if not dist.is_available():
        yield
        return
    wrappers: dict[str, Callable[..., Any]] = {
        f"{_C10D}.init_process_group": _init_process_group,
        f"{_C10D}.new_group": _new_group,
        f"{_C10D}.is_nccl_available": lambda _: True,
        "torch.distributed.Reducer": partial(_if_alone, _Reducer),
        "torch.distributed.Logger": partial(_if_alone, private.Idle),
        **dict.fromkeys(private.DDP_CHECKS, partial(_if_alone, lambda *_, **__: None)),
    }
    with wrapping(wrappers):
        yield


def _is_alone() -> bool:
    return dist.is_initialized() and dist.get_backend() == _BACKEND


def _if_alone(stand_in: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    return (stand_in if _is_alone() else original)(*args, **kwargs)


def _init_process_group(original: Any, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("backend") == "fake":  # torch's own stand-in for the other processes
        original(*args, **kwargs)
        return
    if (size := given.get("world_size", -1)) < 1:
        in_the_address = parse_qs(urlsplit(given.get("init_method") or "").query).get("world_size")
        size = int(in_the_address[0] if in_the_address else os.environ.get("WORLD_SIZE", 0))
    if size < 1:  # torch's own error says what is missing
        original(*args, **kwargs)
        return
    require_one(size, "torch.distributed", "world_size=1")
    dist.Backend.register_backend(_BACKEND, private.group_of_one, devices=["cpu", "cuda"])
    original(_BACKEND, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    active.require().note(_NCCL)


def _new_group(original: Any, *args: Any, **kwargs: Any) -> Any:
    ranks = args[0] if args else kwargs.get("ranks")
    return original(ranks) if _is_alone() else original(*args, **kwargs)


class _Reducer(private.Idle):
    """The buckets of DistributedDataParallel, which hold one more copy of the gradients.

    Torch's own reducer is in C++, and would make them on the CPU.
    """

    def __init__(self, parameters: list[Tensor], groups: list[list[int]], *more: Any) -> None:
        _, _, _, largest, finds_unused, self._gives_views, _, first, *_ = more
        self._parameters, self._limits = parameters, [first, largest]
        self._views: dict[int, Tensor] = {}
        self._arrived: dict[int, None] = {}  # in the order of the backward pass
        self._will_regroup, self._is_reducing = not finds_unused, False
        self._allocate(groups)
        for index, parameter in enumerate(parameters):
            parameter.register_post_accumulate_grad_hook(partial(self._arrive, index))
        setattr(self, private.REBUILD_BUCKETS, self._regroup)

    def prepare_for_backward(self, _: Any) -> None:
        self._is_reducing = True

    def _allocate(self, groups: list[list[int]]) -> None:
        self._views.clear()
        for group in groups:
            sizes = [self._parameters[index].numel() for index in group]
            like = self._parameters[group[0]]
            bucket = torch.empty(sum(sizes), dtype=like.dtype, device=like.device)
            for index, part in zip(group, bucket.split_with_sizes(sizes), strict=True):
                parameter = self._parameters[index]
                self._views[index] = part.view(parameter.shape)
                if self._gives_views and parameter.grad is not None:
                    parameter.grad = self._views[index]

    def _arrive(self, index: int, parameter: Tensor) -> None:
        if self._is_reducing:
            self._arrived[index] = None
            if self._gives_views:
                parameter.grad = self._views[index]

    def _regroup(self) -> bool:
        """After the first backward pass, in the order in which the gradients were ready."""
        self._is_reducing = False
        if not (self._will_regroup and self._arrived):
            return False
        self._will_regroup = False
        order = list(self._arrived | dict.fromkeys(range(len(self._parameters))))
        groups = private.assign_buckets([self._parameters[index] for index in order], self._limits)
        self._allocate([[order[position] for position in group] for group in groups])
        return True
