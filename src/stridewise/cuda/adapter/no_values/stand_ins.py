"""The *stand-in* of an unknown tensor: the made-up number that a program reads from any element.

Arithmetic on floats gives 1, which is safe to divide by and to take the logarithm of. Any other
result is what the operator would give for the stand-ins of its operands. So `isnan(loss)` is False,
a `GradScaler` takes its step, and the flags of `generate` say that no row has ended.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, operators_named
from stridewise.cuda.adapter.hollow import Number, as_scalar, has_no_values, stand_in_of
from stridewise.cuda.adapter.no_values.known import is_float
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.profiling.watching import Args, Kwargs, map_tensors, tensors_in


def _for_each(table: dict[str, Any]) -> dict[Any, Any]:
    return {func: entry for names, entry in table.items() for func in operators_named(names)}


# The result is filled with this number, or with this argument. Torch asks `_is_all_true` and
# `_is_any_true` only to check arguments, and these answers pass.
_FILLED_WITH = _for_each(
    {
        "zeros zeros_like new_zeros zero_ _is_any_true": 0,
        "ones ones_like new_ones _is_all_true": 1,
        "full full_like new_full": "fill_value",
        "clone _to_copy any all repeat": "self",
        "fill_": "value",
        "scalar_tensor": "s",
        "copy_": "src",
        "normal_": "mean",
    }
)
# Each element of the result is an element of the first argument.
_MOVING = operators_named(
    "cat stack gather index index_select constant_pad_nd flip roll amax amin "
    "max.default min.default"
)
CHOOSING = operators_named(
    "argmax.default argmin.default max.dim min.dim topk.default sort.default sort.stable "
    "multinomial.default"
)
_SMALLEST_VOCABULARY = 16
_UNIFORM, _SUM, _WHERE = map(operators_named, ("uniform_", "sum", "where.self"))
_EQUAL, _UNEQUAL = operators_named("eq.Tensor"), operators_named("ne.Tensor")


def of_result(func: Any, traits: Traits, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Number:
    if (filling := _FILLED_WITH.get(func)) is not None:
        value = by_name(func, args, kwargs)[filling] if isinstance(filling, str) else filling
        return stand_in_of(value) if isinstance(value, Tensor) else value
    if func in _UNIFORM:
        given = by_name(func, args, kwargs)
        return float(given["from"] + given["to"]) / 2
    if func in _WHERE:
        return stand_in_of(args[1] if stand_in_of(args[0]) else args[2])
    return 1 if is_float(dtype) else _whole_number(func, traits, args, kwargs, dtype)


def _whole_number(
    func: Any, traits: Traits, args: Args, kwargs: Kwargs, dtype: torch.dtype
) -> Number:
    if func in CHOOSING:  # the tokens that end a text are at either end of a vocabulary
        dim = dim_of_choice(func, args, kwargs)
        options = int(args[0].numel() if dim is None else args[0].shape[dim])
        return options // 2 if options >= _SMALLEST_VOCABULARY else int(options > 1)
    if func in _MOVING:
        parts = tensors_in(args[0])
        return stand_in_of(next(filter(has_no_values, reversed(parts)), parts[0]))
    if func in _SUM and args[0].dtype is torch.bool:
        dims = by_name(func, args, kwargs).get("dim") or range(args[0].dim())
        added = torch.Size(args[0].shape[dim] for dim in dims if args[0].dim()).numel()
        return added if stand_in_of(args[0]) else 0
    # Some predictions must be right, or no model would ever be saved as the best so far.
    if compares_with_labels(func, args):
        return func in _EQUAL
    if traits.is_cheap and not traits.may_resize:
        with suppress(RuntimeError, AttributeError), modes_off():
            result: Number = func(*map_tensors(as_scalar, args), **kwargs).item()
            return result
    return dtype is not torch.bool


def dim_of_choice(func: Any, args: Args, kwargs: Kwargs) -> int | None:
    """None if it chooses among all the elements."""
    dim: int | None = by_name(func, args, kwargs).get("dim", -1)
    return dim if args[0].dim() else None


def compares_with_labels(func: Any, args: Args) -> bool:
    if func not in _EQUAL and func not in _UNEQUAL:
        return False
    is_a_batch = isinstance(args[1], Tensor) and args[1].numel() > 1
    return (
        is_a_batch
        and args[0].shape == args[1].shape
        and (func in _EQUAL or not is_float(args[0].dtype))
    )
