"""The engine adds a gradient into an earlier one that nothing else uses, but never under a mode."""

import sys
from functools import cache
from typing import Any

import torch

from stridewise._torch.dispatch import TorchDispatchMode
from stridewise._torch.lookup import SIMULATOR, needed_by
from stridewise._torch.modes import dispatch_mode_on, functions_off, only_dispatch_mode

References = tuple[int, int, int]


def _references(args: tuple[Any, ...]) -> References:
    """To the first argument from Python and from C++, and to its storage."""
    storage = args[0].untyped_storage()
    in_python = sys.getrefcount(args[0])
    return in_python, args[0]._use_count(), torch._C._storage_Use_Count(storage._cdata)


class _Probe(TorchDispatchMode):
    references: References

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.add.Tensor:
            self.references = _references(args)
        return func(*args, **(kwargs or {}))


@cache
@needed_by(SIMULATOR)
def references_when_unused() -> References:
    """The call itself holds some, and how many depends on the versions of torch and Python."""
    with functions_off(), only_dispatch_mode(), torch.inference_mode(False), torch.enable_grad():
        leaf = torch.ones((), device="cpu", requires_grad=True)
        results, gradient = (-leaf, -leaf), torch.ones_like(leaf)
        with dispatch_mode_on(probe := _Probe()):  # type: ignore[no-untyped-call]
            engine = torch.autograd.Variable._execution_engine
            engine.run_backward(results, (gradient, gradient), False, False, (), True, True)
    return probe.references


@needed_by(SIMULATOR)
def may_add_in_place(args: tuple[Any, ...]) -> bool:
    """`args` is what a dispatch mode got for the sum. Call `references_when_unused` beforehand."""
    return (
        not torch.is_grad_enabled()
        and type(args[0]) is type(args[1]) is torch.Tensor
        and args[0].layout is args[1].layout is torch.strided
        and _references(args) == references_when_unused()
        and _is_dense(args[0])
    )


def _is_dense(tensor: torch.Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.is_contiguous() or tensor.permute(order).is_contiguous()
