"""The base of our dispatch modes, and what they all need to know about an operator."""

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from stridewise._torch.dispatch import TorchDispatchMode
from stridewise._torch.engine import is_called_by_the_engine, node_name, running_node
from stridewise._torch.modes import (
    decompose,
    dispatch_mode_on,
    functions_off,
    is_composite,
    operator_named,
    schema_of,
)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# These nodes make zeros and fill them in place. Under a mode they would make a second tensor.
_FILLING_ZEROS = {
    "scatter_add": ("GatherBackward",),
    "index_add": ("IndexSelectBackward",),
    "index_put": ("IndexBackward",),
    "scatter": ("MaxBackward", "MinBackward", "TopkBackward", "SortBackward"),
}


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    written: frozenset[int | str]  # arguments, by position and by name, as the schema says
    is_composite: bool

    def written_by(self, args: Args) -> frozenset[int | str]:
        """Some schemas do not say that the operator writes."""
        if self.name == "native_batch_norm" and args[5]:  # in training, it updates its statistics
            return frozenset({3, 4})
        if self.name == "batch_norm_update_stats":
            return frozenset({1, 2})
        return self.written

    def written_arguments(self, args: Args, kwargs: Kwargs) -> list[Any]:
        keys = self.written_by(args)
        given = (*enumerate(args), *kwargs.items()) if keys else ()
        return [value for key, value in given if key in keys]


@cache
def describe(operator: Any) -> Operator:
    if not hasattr(operator, "overloadpacket"):  # a higher-order operator, such as cond
        return Operator(operator.name(), frozenset(), False)
    schema = schema_of(operator)
    written = frozenset(
        key
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
        for key in (position, argument.name)
    )
    return Operator(schema.name.partition("::")[2], written, is_composite(operator))


def _as_with_no_mode(func: Any, name: str) -> Any:
    node, caller = running_node(), sys._getframe(1).f_back
    is_a_formula = node is not None and is_called_by_the_engine(caller)
    if (
        is_a_formula
        and node_name(node).startswith(_FILLING_ZEROS[name])
        and not torch.is_grad_enabled()
    ):
        return operator_named(f"{name}_.{schema_of(func).overload_name}")
    return func


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        operator, kwargs = describe(func), kwargs or {}
        if operator.is_composite and not types and not _has_nested(args):
            with (
                functions_off(),
                dispatch_mode_on(self),
            ):  # under inference_mode, these arrive whole
                return decompose(func, args, kwargs)
        if operator.name == "_efficientzerotensor":  # it has no bytes, and crashes under a mode
            func = torch.ops.aten.zeros.default
        elif operator.name in _FILLING_ZEROS:
            func = _as_with_no_mode(func, operator.name)
        else:
            return self.run(func, operator, args, kwargs)
        return self.run(func, describe(func), args, kwargs)


def _has_nested(args: Args) -> bool:
    return any(it.is_nested or it.layout is not torch.strided for it in tensors_in(args))
