"""What an operator does to memory, read from its schema and tags."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from stridewise._torch.modes import schema_of
from stridewise.cuda.adapter.waits import RULES, TAGS, Rule, always
from stridewise.profiling.watching import Operator, describe, tensors_in

# Their schemas do not say that they touch no element.
_METADATA = {
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "is_same_size",
    "is_set_to",
    "_has_same_storage_numel",
}
_UNINITIALISED = {"empty", "empty_strided", "empty_permuted", "empty_like"}
_UNINITIALISED |= {"new_empty", "new_empty_strided"}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_COPYING = {"copy_", "_to_copy", "cat", "stack", "fill_", "zero_"}


@dataclass(frozen=True, slots=True)
class Traits(Operator):
    is_metadata: bool  # a view, or a change of shape
    is_factory: bool  # any tensor argument gives only a shape, a dtype and a device
    is_uninitialised: bool
    is_random: bool
    waits: Rule | None  # whether the host waits for it, if it ever does
    is_collective: bool
    is_cheap: bool  # it takes about as long as a copy of its result
    widens: bool  # a matrix product with `out_dtype`, which has no kernel for the CPU
    is_foreign: bool  # not one of torch's own kernels
    may_resize: bool
    returns_arguments: bool


@cache
def traits_of(operator: Any) -> Traits:
    schema, tags = schema_of(operator), set(operator.tags)
    described = describe(operator)
    name, written = described.name, described.written
    is_view = not written and any(it.alias_info is not None for it in schema.arguments)
    takes_tensors = any("Tensor" in str(argument.type) for argument in schema.arguments)
    is_like = name.endswith("_like") or name.startswith("new_")
    makes_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    is_cheap = torch.Tag.pointwise in tags or name in _COPYING or name.startswith("_foreach_")
    return Traits(
        name=name,
        written=written,
        is_metadata=is_view
        or name in _METADATA
        or torch.Tag.inplace_view in tags
        or schema.name.startswith(("profiler::", "prim::", "aten::sym_")),
        is_factory=not written and makes_tensors and (is_like or not takes_tensors),
        is_uninitialised=name in _UNINITIALISED,
        is_random=torch.Tag.nondeterministic_seeded in tags,
        waits=RULES.get(name) or (always if tags & TAGS else None),
        is_collective=schema.name.startswith(("c10d", "_c10d", "symm_mem", "_dtensor")),
        is_composite=described.is_composite,
        is_cheap=is_cheap and schema.name.startswith("aten::"),
        widens=name in _PRODUCTS and schema.overload_name.startswith("dtype"),
        is_foreign=not schema.name.startswith("aten::"),
        may_resize=any(argument.is_out for argument in schema.arguments),
        returns_arguments=all(result.alias_info is not None for result in schema.returns),
    )


def by_name(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument, with the defaults."""
    return {
        it.name: args[position] if position < len(args) else kwargs.get(it.name, it.default_value)
        for position, it in enumerate(schema_of(operator).arguments)
    }


def on_meta(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments for a call that computes only the layouts of the results."""

    def layout_of(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    options = {name: map_tensors(layout_of, value) for name, value in kwargs.items()}
    if any(it.name == "device" and it.kwarg_only for it in schema_of(operator).arguments):
        options["device"] = "meta"
    return map_tensors(layout_of, args), options


def result_bytes(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """The size of its largest result, found with no values. 0 if that cannot be done."""
    try:
        operands, options = on_meta(operator, args, kwargs)
        results = tensors_in(operator(*operands, **options))
    except Exception:  # the real call is about to raise any true error
        return 0
    return max((it.untyped_storage().nbytes() for it in results), default=0)


def widened(product: str, /, *args: Any, **kwargs: Any) -> Any:
    *operands, dtype = args
    return getattr(torch, product)(*(it.to(dtype) for it in operands), **kwargs)


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [map_tensors(change, item) for item in value]
    return value
