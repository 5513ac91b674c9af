"""The layouts of an operator's results, from its meta kernel, which is slow without a cache."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, schema_of, suggested_format
from stridewise.cuda.adapter.hollow import Layout
from stridewise.cuda.adapter.memory import require_plain
from stridewise.cuda.adapter.operators import Traits, on_meta
from stridewise.cuda.adapter.refusals import refusal
from stridewise.profiling.watching import Args, Kwargs, tensors_in

_MOST_REMEMBERED = 20_000
_WITH_VALUES = "Run it with values=True, on a smaller model if need be."
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_RESULTS = frozenset({"nonzero", "masked_select", "index"})
# These have no meta kernel. Each gives a gradient for its second argument.
_GRADIENTS = frozenset(
    {
        "_ctc_loss_backward",
        "fractional_max_pool3d_backward",
        "multi_margin_loss_backward",
        "multilabel_margin_loss_backward",
    }
)
_UNIQUE = frozenset({"_unique2", "_unique", "unique_consecutive"})


class Argument(NamedTuple):
    """A result that is one of the operator's tensors, with the layout that it has afterwards."""

    position: int  # among the tensors
    layout: Layout


class Shapes:
    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def of(self, func: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
        """What the operator returns, with a `Layout` or an `Argument` in place of each tensor."""
        # A learning rate differs in each step, and cannot change the shape of such a result.
        any_float = traits.is_cheap or traits.name.startswith("_fused_")
        key = (func, torch.get_default_dtype(), _key([args, [*kwargs.items()]], any_float))
        if key not in self._known:
            if len(self._known) > _MOST_REMEMBERED:
                self._known.clear()
            with modes_off():
                self._known[key] = _from_meta(func, traits, args, kwargs)
        return self._known[key]


def _key(value: Any, any_float: bool) -> object:
    if isinstance(value, Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise refusal("sparse, nested or quantized tensors with no values", _WITH_VALUES)
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple([_key(it, any_float) for it in value])
    if isinstance(value, torch.Generator) or (any_float and isinstance(value, float)):
        return type(value)
    return type(value), value  # 1, 1.0 and True are equal, and give different dtypes


def _from_meta(func: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
    operands, options = on_meta(func, args, kwargs)
    given = tensors_in([operands, *options.values()])
    try:
        result = (_largest if is_bounded(traits, args) else _call)(func, traits, operands, options)
    except (NotImplementedError, RuntimeError) as error:
        if isinstance(error, NotImplementedError) or _is_about_values(error):
            if traits.is_foreign:
                what = f"{func.name()} with no values: no fake kernel gives its shape"
                raise refusal(what, "Give it a fixed shape with register_fake.") from None
            why = "its shape depends on values" if traits.waits else "it has no meta kernel"
            raise refusal(f"{traits.name} with no values: {why}", _WITH_VALUES) from None
        raise

    def describe(it: Any) -> Any:
        if not isinstance(it, Tensor):
            return it
        require_plain(it)
        position = next((at for at, operand in enumerate(given) if operand is it), None)
        is_argument = position is not None and traits.written
        return Argument(position or 0, Layout.of(it)) if is_argument else Layout.of(it)

    return map_results(describe, result)


def map_results(change: Callable[[Any], Any], value: Any) -> Any:
    """It makes no closure, because a cycle or a traceback would then keep tensors alive."""
    if isinstance(value, list | tuple) and not isinstance(value, Layout | Argument):
        results = list(map(partial(map_results, change), value))
        return results if isinstance(value, list) else tuple(results)
    return change(value)


def _call(func: Any, traits: Traits, operands: Args, options: Kwargs) -> Any:
    if traits.name in _GRADIENTS and not traits.written:
        return operands[1].new_empty(operands[1].shape)
    result = func(*operands, **options)
    if traits.name == "convolution" and not traits.written:
        return _in_format_of(operands[:2], result)
    if traits.name == "convolution_backward" and not traits.written:
        return (*[_in_format_of(operands[1:3], it) for it in result[:2]], result[2])
    return result


def _in_format_of(input_and_weight: Args, result: Tensor | None) -> Tensor | None:
    """cuDNN answers in channels_last if either is so. The meta kernel knows no device."""
    if result is not None and result.dim() in _CHANNELS_LAST:
        last = _CHANNELS_LAST[result.dim()]
        if any(suggested_format(it) == last for it in input_and_weight):
            return torch.empty_like(result, memory_format=last)
    return result


def _is_about_values(error: Exception) -> bool:
    words = ("meta", "fake", "data-dependent", "data dependent", "output_size", "cpu int64")
    return any(it in str(error).lower() for it in words)


def is_bounded(traits: Traits, args: Args) -> bool:
    """Whether the size of its result depends on values, and has a largest size that we can use."""
    if traits.name == "index":
        return any(_is_mask(it) for it in args[1])
    return not traits.written and traits.name in _MOST_RESULTS | _UNIQUE


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _largest(func: Any, traits: Traits, operands: Args, options: Kwargs) -> Any:
    """As if every element were selected, and no two were equal."""
    x = operands[0]
    if traits.name == "nonzero":
        return x.new_empty(x.dim(), x.numel(), dtype=torch.int64).T
    if traits.name == "masked_select":
        return x.new_empty(torch.broadcast_shapes(x.shape, operands[1].shape).numel())
    if traits.name == "index":
        indices = []
        for it in operands[1]:
            is_mask = _is_mask(it)
            indices += [it.new_empty(it.numel(), dtype=torch.int64)] * it.dim() if is_mask else [it]
        return func(x, indices)
    if traits.name == "unique_consecutive" and len(operands) > 3 and operands[3] is not None:
        raise NotImplementedError
    inverse, counts = (x.new_empty(it, dtype=torch.int64) for it in (x.shape, x.numel()))
    return (x.new_empty(x.numel()), inverse, counts)[: len(schema_of(func).returns)]
