"""Some backward formulas change their own temporaries in place, but never under a dispatch mode.

Watching them must not make them need more memory, so these operators are changed back.
"""

import weakref
from functools import cache
from typing import Any

import torch

from stridewise._torch.engine import node_number
from stridewise._torch.modes import functions_off, operator_named, operators_named
from stridewise.memory.placement import is_hollow

_PICKING = "Max Min Topk Sort Kthvalue Median Nanmedian Mode"
_COMPARING = "Maximum Minimum Fmax Fmin Clamp ClampMin ClampMax"
_NODES = {  # by operator, and without the word "Backward"
    "scatter_add.default": "Gather Cummax Cummin",
    "index_add.default": "IndexSelect",
    "index_put.default": "Index",
    "index_fill.int_Tensor": "Trace",
    "put.default": "Take",
    "masked_scatter.default": "MaskedSelect",
    "scatter.src": _PICKING,
    "logical_and.default": f"{_PICKING} {_COMPARING}",
    "logical_or.default": f"{_PICKING} {_COMPARING}",
    "masked_fill.Scalar": _COMPARING,
    "sub.Tensor": "BinaryCrossEntropyWithLogits",
    "mul.Tensor": "BinaryCrossEntropyWithLogits BinaryCrossEntropy",
}


def in_place_forms(node: Any) -> dict[Any, Any]:
    """Empty for most nodes."""
    return _forms_for(node.__class__)


@cache
def _forms_for(kind_of_node: Any) -> dict[Any, Any]:
    name = kind_of_node.__name__.partition("Backward")[0]
    return {
        operator_named(operator): operator_named(operator.replace(".", "_."))
        for operator, nodes in _NODES.items()
        if name in nodes.split()
    }


class OwnTemporaries:
    """What the running formula has made, and what we may overwrite.

    The formula may read a temporary again. So these are only its new zeros, which it is about to
    fill, and tensors that have no values to lose.
    """

    def __init__(self) -> None:
        self._node = -1
        self._storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def can_hold_the_result(self, node: Any, func: Any, args: tuple[Any, ...]) -> bool:
        if node_number(node) != self._node:
            self._node, self._storages = node_number(node), weakref.WeakSet()
        if func not in in_place_forms(node) or not _is_plain(first := args[0]):
            return False
        with functions_off():
            if first.untyped_storage() not in self._storages or 0 in first.stride():
                return False
            if torch.Tag.pointwise not in func.tags:
                return True
            operands = [value for value in args if isinstance(value, torch.Tensor)]
            shape = torch.broadcast_shapes(*(operand.shape for operand in operands))
            return (shape, torch.result_type(first, args[1])) == (first.shape, first.dtype)

    def add(self, func: Any, result: Any) -> None:
        # A formula such as `-x * grad` makes a new tensor with no mode too.
        if _is_plain(result) and not func.is_view and func is not operator_named("neg"):
            with functions_off():
                storage = result.untyped_storage()
            if func in operators_named("zeros new_zeros zeros_like") or is_hollow(storage):
                self._storages.add(storage)


def _is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout is torch.strided
