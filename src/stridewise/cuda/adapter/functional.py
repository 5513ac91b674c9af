"""The operators behind DTensor and FSDP, done with plain operators and a group's own methods.

A functional collective returns new tensors at once. `wait_tensor` later waits for it.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.distributed import group_named
from stridewise._torch.modes import run_body
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.profiling.watching import Args, Kwargs

_WRITTEN_IN_PYTHON = ("fsdp::", "_c10d_functional::_wrap_tensor_autograd")
_FUNCTIONAL = ("_c10d_functional::", "_dtensor::")


def _reducing(name: str) -> Any:
    return SimpleNamespace(reduceOp=getattr(torch.distributed.ReduceOp, name.upper()))


def _with_rows(like: Tensor, rows: int) -> Tensor:
    return like.new_empty((rows, *like.shape[1:]))


class Functional:
    """Each method has the name and the arguments of its operator."""

    def __init__(self) -> None:
        # By the storage of a result. As in torch, a result that nobody waits for is never freed.
        self._works: defaultdict[int, list[Any]] = defaultdict(list)

    def find(self, func: Any, args: Args, kwargs: Kwargs) -> Callable[[], Any] | None:
        """None if it is not simulated."""
        if (name := func.name()).startswith(_WRITTEN_IN_PYTHON):
            return partial(run_body, func, args, kwargs)
        method = getattr(self, name.partition("::")[2], None)
        if method is None or not name.startswith(_FUNCTIONAL):
            return None
        given = dict(by_name(func, args, kwargs))
        if "group_name" not in given:
            is_ours = id(args[0].untyped_storage()) in self._works
            return partial(method, **given) if is_ours else partial(run_body, func, args, kwargs)
        group = given["group"] = group_named(given.pop("group_name"))
        given.pop("group_size", None)
        return partial(method, **given) if hasattr(group, "is_simulated") else None

    def _pending(self, result: Tensor, work: Any) -> Tensor:
        self._works[id(result.untyped_storage())].append(work)
        return result

    def wait_tensor(self, tensor: Tensor) -> Tensor:
        for work in self._works.pop(id(tensor.untyped_storage()), ()):
            work.wait()
        return tensor

    def all_reduce_(self, input: Tensor, reduce_op: str, group: Any) -> Tensor:
        return self._pending(input, group.allreduce([input], _reducing(reduce_op)))

    def all_reduce(self, input: Tensor, reduce_op: str, group: Any) -> Tensor:
        copy = input.clone(memory_format=torch.contiguous_format)
        return self.all_reduce_(copy, reduce_op, group)

    def broadcast_(self, input: Tensor, src: int, group: Any) -> Tensor:
        return self._pending(input, group.broadcast([input], SimpleNamespace(rootRank=src)))

    def broadcast(self, input: Tensor, src: int, group: Any) -> Tensor:
        return self.broadcast_(input.clone(memory_format=torch.contiguous_format), src, group)

    def all_gather_into_tensor_out(self, input: Tensor, group: Any, out: Tensor) -> Tensor:
        return self._pending(out, group.all_gather_single(out, input.contiguous()))

    def all_gather_into_tensor(self, input: Tensor, group: Any) -> Tensor:
        source = input.contiguous()
        out = _with_rows(source, group.size() * (source.shape[0] if source.dim() else 1))
        return self.all_gather_into_tensor_out(source, group, out)

    def reduce_scatter_tensor_out(
        self, input: Tensor, reduce_op: str, group: Any, out: Tensor
    ) -> Tensor:
        work = group.reduce_scatter_single(out, input.contiguous(), _reducing(reduce_op))
        return self._pending(out, work)

    def reduce_scatter_tensor(self, input: Tensor, reduce_op: str, group: Any) -> Tensor:
        source = input.contiguous()
        out = _with_rows(source, len(source) // group.size())
        return self.reduce_scatter_tensor_out(source, reduce_op, group, out)

    def all_to_all_single(
        self, input: Tensor, output_split_sizes: list[int], input_split_sizes: list[int], group: Any
    ) -> Tensor:
        source, out = input.contiguous(), _with_rows(input, sum(output_split_sizes))
        work = group.all_to_all_single(out, source, output_split_sizes, input_split_sizes)
        return self._pending(out, work)

    def all_reduce_coalesced(self, inputs: list[Tensor], **rest: Any) -> list[Tensor]:
        return [self.all_reduce(tensor, **rest) for tensor in inputs]

    def all_reduce_coalesced_(self, inputs: list[Tensor], **rest: Any) -> list[Tensor]:
        return [self.all_reduce_(tensor, **rest) for tensor in inputs]

    def all_gather_into_tensor_coalesced(self, inputs: list[Tensor], group: Any) -> list[Tensor]:
        return [self.all_gather_into_tensor(tensor, group) for tensor in inputs]

    def reduce_scatter_tensor_coalesced(self, inputs: list[Tensor], **rest: Any) -> list[Tensor]:
        return [self.reduce_scatter_tensor(tensor, **rest) for tensor in inputs]

    def shard_dim_alltoall(
        self, input: Tensor, gather_dim: int, shard_dim: int, group: Any
    ) -> Tensor:
        shard_dim, gather_dim = shard_dim % input.dim(), gather_dim % input.dim()
        sent = input.unflatten(shard_dim, (group.size(), -1)).movedim(shard_dim, 0).contiguous()
        group.all_to_all_single(received := torch.empty_like(sent), sent, [], []).wait()
        return received.movedim(0, gather_dim).contiguous().flatten(gather_dim, gather_dim + 1)
