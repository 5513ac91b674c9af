"""The number that a program reads from a tensor that has no values.

It is 1, which is safe to divide by, to take the logarithm of, and to use as a size. Constants and
comparisons are followed, so that `isnan(loss)` is False and a `GradScaler` does not skip the step.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.hollow import Number, as_scalar, stand_in_of
from stridewise.cuda.adapter.operators import Traits, by_name, map_tensors
from stridewise.profiling.watching import Args, Kwargs

_ZEROS = frozenset({"zeros", "zeros_like", "new_zeros", "zero_"})
# torch asks these only to check arguments, as its distributions do. These answers pass.
_CHECKS = {"_is_all_true": True, "_is_any_true": False}
_EXTREMES = frozenset({"max", "min", "amax", "amin"})
_FILLED_WITH = {
    **dict.fromkeys(["full", "full_like", "new_full"], "fill_value"),
    **dict.fromkeys(["clone", "_to_copy", "any", "all", "repeat"], "self"),
    **{"fill_": "value", "scalar_tensor": "s", "copy_": "src", "normal_": "mean"},
}


def of_result(func: Any, traits: Traits, args: Args, kwargs: Kwargs, dtype: torch.dtype) -> Number:
    name = traits.name
    if name in _ZEROS:
        return 0
    if name in _CHECKS:
        return _CHECKS[name]
    if name in _FILLED_WITH or name == "uniform_":
        given = by_name(func, args, kwargs)
        value = (
            (given["from"] + given["to"]) / 2 if name == "uniform_" else given[_FILLED_WITH[name]]
        )
        return stand_in_of(value) if isinstance(value, Tensor) else value
    if name in ("sum", "stack", "cat") and _first(args).dtype is torch.bool:
        return stand_in_of(_first(args))
    # `generate` ends when `(unfinished & ~is_done).max()` is 0, and those flags are integers.
    if name in _EXTREMES and not _first(args).is_floating_point():
        return stand_in_of(_first(args))
    # Some predictions must be right, or no model would ever be saved as the best so far.
    if name == "eq" and _is_a_batch(args[1]) and args[0].shape == args[1].shape:
        return True
    if dtype is not torch.bool and not name.startswith("bitwise_"):
        return 1
    if traits.is_cheap and not traits.may_resize:
        with suppress(RuntimeError, AttributeError), modes_off():
            result: Number = func(*map_tensors(as_scalar, args), **kwargs).item()
            return result
    return name.startswith(("ones", "new_ones"))


def _is_a_batch(labels: Any) -> bool:
    return isinstance(labels, Tensor) and labels.numel() > 1


def _first(args: Args) -> Any:
    return args[0][0] if isinstance(args[0], list | tuple) else args[0]
