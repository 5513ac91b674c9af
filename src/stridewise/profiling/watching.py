"""The base of our dispatch modes, and what they all need to know about an operator."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import FrameType
from typing import Any

import torch

from stridewise._torch.dispatch import TorchDispatchMode
from stridewise._torch.engine import is_called_by_the_engine, running_node
from stridewise._torch.modes import (
    decompose,
    dispatch_mode_on,
    functions_off,
    is_composite,
    operator_named,
    operators_named,
    schema_of,
)
from stridewise.profiling.in_place import OwnTemporaries, in_place_forms

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_NO_TENSORS = frozenset({int, float, bool, str, type(None), torch.dtype})


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    written: frozenset[int | str]  # arguments, by position and by name, as the schema says
    is_composite: bool
    adopts: bool = field(default=False, kw_only=True)  # its result has an argument's memory, as new
    is_like: bool = field(default=False, kw_only=True)  # a tensor gives it only a shape and a dtype
    has_no_bytes: bool = field(default=False, kw_only=True)  # it makes zeros with no memory
    # Running statistics, which it updates although its schema does not say so.
    statistics: frozenset[int | str] = field(default=frozenset(), kw_only=True)

    def written_by(self, args: Args) -> frozenset[int | str]:
        if self.statistics and (
            len(args) < 6 or args[5]
        ):  # batch norm updates them only in training
            return self.statistics
        return self.written

    def written_arguments(self, args: Args, kwargs: Kwargs) -> list[Any]:
        keys = self.written_by(args)
        given = (*enumerate(args), *kwargs.items()) if keys else ()
        return [value for key, value in given if key in keys]


def not_an_operator(name: str = "") -> Operator:
    """For whatever else makes tensors."""
    return Operator(name, frozenset(), False)


@cache
def describe(operator: Any) -> Operator:
    if not hasattr(operator, "overloadpacket"):  # a higher-order operator, such as cond
        return not_an_operator(operator.name())
    schema = schema_of(operator)
    written = frozenset(
        key
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
        for key in (position, argument.name)
    )
    updates = operator in operators_named("native_batch_norm batch_norm_update_stats")
    statistics = frozenset[int | str](
        position
        for position, argument in enumerate(schema.arguments)
        if updates and argument.name in ("running_mean", "running_var")
    )
    name = schema.name.partition("::")[2]
    if operator in operators_named("record_stream"):  # its schema says that it writes
        written = frozenset()
    return Operator(
        name,
        written,
        is_composite(operator),
        adopts=operator in operators_named("lift_fresh set_"),
        has_no_bytes=operator in operators_named("_efficientzerotensor"),
        is_like=name.endswith("_like"),
        statistics=statistics,
    )


def tensors_in(value: Any) -> list[torch.Tensor]:
    if not isinstance(value, (list, tuple)):
        return [value] if isinstance(value, torch.Tensor) else []
    found = []
    for item in value:  # every operator comes here several times, so plain cases make no call
        if (kind := type(item)) is torch.Tensor:
            found.append(item)
        elif kind not in _NO_TENSORS:
            found += tensors_in(item)
    return found


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [map_tensors(change, item) for item in value]
    return value


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def takes_apart(self, composite: Any) -> bool:
        return True

    def with_subclasses(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """For an operator that has an argument with a dispatch of its own."""
        return self.run(func, operator, args, kwargs)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        operator, kwargs = describe(func), kwargs or {}
        if types:
            return self.with_subclasses(func, operator, args, kwargs)
        if operator.is_composite and self.takes_apart(func) and not _has_nested(args):
            with (
                functions_off(),
                dispatch_mode_on(self),
            ):  # under inference_mode, these arrive whole
                return decompose(func, args, kwargs)
        if operator.has_no_bytes:  # its result would crash a mode
            func = operator_named("zeros")
            operator = describe(func)
        node = running_node()
        forms = None if node is None else in_place_forms(node)
        if not forms or torch.is_grad_enabled() or not is_called_by_the_engine(_caller()):
            return self.run(func, operator, args, kwargs)
        if self._temporaries.can_hold_the_result(node, func, args):
            func = forms[func]
        result = self.run(func, describe(func), args, kwargs)
        self._temporaries.add(func, result)
        return result

    @cached_property
    def _temporaries(self) -> OwnTemporaries:
        return OwnTemporaries()


def _caller() -> FrameType | None:
    """The Python code below the dispatch mode, if there is any."""
    return sys._getframe(1).f_back


def _has_nested(args: Args) -> bool:
    return any(it.is_nested or it.layout is not torch.strided for it in tensors_in(args))
