"""The number that a program reads from a tensor that has no values.

It is 1, which is safe to divide by, to take the logarithm of, and to use as a size. Constants and
comparisons are followed, so that `isnan(loss)` is False and a `GradScaler` does not skip the step.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, operators_named
from stridewise.cuda.adapter.hollow import Number, as_scalar, stand_in_of
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.profiling.watching import Args, Kwargs, map_tensors

_ZEROS = operators_named("zeros zeros_like new_zeros zero_")
# torch asks `_is_all_true` and `_is_any_true` only to check arguments. These answers pass.
_TRUE = operators_named("_is_all_true ones ones_like new_ones")
_FALSE = operators_named("_is_any_true")
_EXTREMES, _JOINING = operators_named("max min amax amin"), operators_named("sum stack cat")
_UNIFORM, _EQUAL = operators_named("uniform_"), operators_named("eq")
_BITWISE = operators_named(
    "bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_and_ bitwise_or_ bitwise_xor_ "
    "bitwise_not_ bitwise_left_shift bitwise_right_shift"
)
_FILLED_WITH = {
    operator: argument
    for names, argument in {
        "full full_like new_full": "fill_value",
        "clone _to_copy any all repeat": "self",
        "fill_": "value",
        "scalar_tensor": "s",
        "copy_": "src",
        "normal_": "mean",
    }.items()
    for operator in operators_named(names)
}


def of_result(func: Any, traits: Traits, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Number:
    if func in _ZEROS or func in _FALSE:
        return 0
    if func in _TRUE:
        return 1
    if func in _FILLED_WITH or func in _UNIFORM:
        given = by_name(func, args, kwargs)
        value = (given["from"] + given["to"]) / 2 if func in _UNIFORM else given[_FILLED_WITH[func]]
        return stand_in_of(value) if isinstance(value, Tensor) else value
    if func in _JOINING and _first(args).dtype is torch.bool:
        return stand_in_of(_first(args))
    # `generate` ends when `(unfinished & ~is_done).max()` is 0, and those flags are integers.
    if func in _EXTREMES and not _first(args).is_floating_point():
        return stand_in_of(_first(args))
    # Some predictions must be right, or no model would ever be saved as the best so far.
    if func in _EQUAL and _is_a_batch(args[1]) and args[0].shape == args[1].shape:
        return True
    if dtype is not torch.bool and func not in _BITWISE:
        return 1
    if traits.is_cheap and not traits.may_resize:
        with suppress(RuntimeError, AttributeError), modes_off():
            result: Number = func(*map_tensors(as_scalar, args), **kwargs).item()
            return result
    return False


def _is_a_batch(labels: Any) -> bool:
    return isinstance(labels, Tensor) and labels.numel() > 1


def _first(args: Args) -> Any:
    return args[0][0] if isinstance(args[0], list | tuple) else args[0]
