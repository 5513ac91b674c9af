"""Gather a frozen weight, use it, and free it although autograd has saved it.

Every rank calls this with its own `x` and `shard`. The whole weight is the shards of all ranks,
joined along dimension 0 in the order of the ranks. Return `function(x, weight)`. Keep no whole
weight between forward and backward: gather it again when backward needs it.

>>> x = torch.ones(1, 64, device="cuda", requires_grad=True)
>>> shard = torch.ones(64, 64, device="cuda")
>>> before = torch.cuda.memory_allocated()
>>> y = call_with_shard(torch.nn.functional.linear, x, shard)
>>> torch.cuda.memory_allocated() - before < shard.nbytes
True
>>> y.sum().backward()
>>> x.grad[0, 0].item()  # there are 2 ranks here, so the weight has 128 rows
128.0

Also checked:
- Backward gives `x` the right gradient. `function` may save the weight, or any views of it.
- `function` runs only once, so you cannot use activation checkpointing.
- `x` may not require grad, and the call may be under `torch.no_grad()`.
- Backward frees the weight again, even if the caller still has the result. With eight calls, in a
  chain or on the same x, at most five whole weights are alive at one time, with all temporaries.

You can assume: the shards are contiguous, have the same shape, and do not change. Only `x` can
require grad. `function` returns a new tensor, which depends on `x`, and which nobody changes in
place. Backward runs at most once.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from stridewise.course import also_right, mistake


def call_with_shard(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """Resizing the storage frees the bytes behind every view that autograd saved.

    A hook on the result runs before the function's backward, and a hook on the input runs after it.
    The second hook is on a new view of x, so that hooks do not pile up on the caller's tensor.
    """
    ranks = dist.get_world_size()
    weight = shard.new_empty(ranks * len(shard), *shard.shape[1:])

    def gather(grad: Tensor | None = None) -> None:
        weight.untyped_storage().resize_(weight.nbytes)
        dist.all_gather(list(weight.data.chunk(ranks)), shard)

    def free(grad: Tensor | None = None) -> None:
        weight.untyped_storage().resize_(0)

    gather()
    x = x.view_as(x)
    result = function(x, weight)
    free()
    if result.requires_grad:
        result.register_hook(gather)
        x.register_hook(free)
    return result


@also_right
def save_a_description(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """Autograd saves only the layout of each view of the weight, so no resizing is needed.

    The cost is one collective for each saved view.
    """

    def gather() -> Tensor:
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return torch.cat(parts)

    def pack(saved: Tensor) -> Tensor | tuple:
        if saved.untyped_storage() is whole[0].untyped_storage():
            return saved.shape, saved.stride(), saved.storage_offset()
        return saved.detach()

    def unpack(packed: Tensor | tuple) -> Tensor:
        return gather().as_strided(*packed) if isinstance(packed, tuple) else packed

    whole = [gather()]
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        result = function(x, whole[0])
    whole.clear()
    return result


@also_right
def let_autograd_free_it(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """The hook gives up its reference. So the storage is freed together with the saved tensors."""

    def gather() -> Tensor:
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return torch.cat(parts)

    def refill(grad: Tensor) -> None:
        weight, values = waiting.pop(), gather()
        weight.untyped_storage().resize_(weight.nbytes)
        weight.data.copy_(values)

    waiting = [gather()]
    result = function(x, waiting[0])
    if result.requires_grad:
        waiting[0].untyped_storage().resize_(0)
        result.register_hook(refill)
    return result


@mistake(caught_by="test_the_weight_is_freed_after_forward")
def delete_the_name(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """Autograd saved a view of the weight, and that view keeps the storage alive."""
    parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, shard)
    weight = torch.cat(parts)
    result = function(x, weight)
    del weight
    return result


@mistake(caught_by="test_every_rank_gets_its_result_and_its_gradient")
def refill_with_a_counted_write(
    function: Callable[..., Tensor], x: Tensor, shard: Tensor
) -> Tensor:
    """copy_ raises the version counter, so backward raises an error."""
    ranks = dist.get_world_size()

    def gather() -> Tensor:
        parts = [torch.empty_like(shard) for _ in range(ranks)]
        dist.all_gather(parts, shard)
        return torch.cat(parts)

    def refill(grad: Tensor) -> None:
        weight.untyped_storage().resize_(weight.nbytes)
        weight.copy_(gather())

    weight = gather()
    result = function(x, weight)
    weight.untyped_storage().resize_(0)
    result.register_hook(refill)
    return result


@mistake(caught_by="test_every_rank_gets_its_result_and_its_gradient")
def repeat_the_own_shard(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """The shape is right, but the other ranks have other rows."""
    return function(x, torch.cat([shard] * dist.get_world_size()))


@mistake(caught_by="test_the_function_runs_once")
def run_it_again(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """Activation checkpointing frees the weight too, but it computes the forward pass twice."""
    from torch.utils.checkpoint import checkpoint

    def run(x: Tensor) -> Tensor:
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return function(x, torch.cat(parts))

    return checkpoint(run, x, use_reentrant=False)


@mistake(caught_by="test_there_may_be_no_backward")
def always_add_a_hook(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """A tensor that does not require grad cannot have a hook."""
    ranks = dist.get_world_size()
    weight = shard.new_empty(ranks * len(shard), *shard.shape[1:])

    def gather(grad: Tensor | None = None) -> None:
        weight.untyped_storage().resize_(weight.nbytes)
        dist.all_gather(list(weight.data.chunk(ranks)), shard)

    gather()
    result = function(x, weight)
    weight.untyped_storage().resize_(0)
    result.register_hook(gather)
    return result


@mistake(caught_by="test_backward_frees_each_weight")
def free_only_after_forward(function: Callable[..., Tensor], x: Tensor, shard: Tensor) -> Tensor:
    """The hook refers to the weight. So each weight stays whole for as long as the graph lives."""
    ranks = dist.get_world_size()
    weight = shard.new_empty(ranks * len(shard), *shard.shape[1:])

    def gather(grad: Tensor | None = None) -> None:
        weight.untyped_storage().resize_(weight.nbytes)
        dist.all_gather(list(weight.data.chunk(ranks)), shard)

    gather()
    result = function(x, weight)
    weight.untyped_storage().resize_(0)
    if result.requires_grad:
        result.register_hook(gather)
    return result
