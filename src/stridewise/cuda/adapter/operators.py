"""What an operator does to memory, read from its schema, its tags and its row in the table."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import torch

from stridewise._torch.modes import schema_of
from stridewise.cuda.adapter.table import Row, row_of
from stridewise.cuda.adapter.table.launch import on_meta
from stridewise.cuda.adapter.table.rows import Rule
from stridewise.cuda.adapter.table.waits import TAGS, always
from stridewise.profiling.watching import Operator, describe, tensors_in

# Families that torch marks only by their names.
_TOUCHING_NOTHING = ("profiler::", "prim::", "aten::sym_")
_DISTRIBUTED = ("c10d", "_c10d", "symm_mem", "_dtensor", "fsdp::")
_ON_LISTS = ("aten::_foreach_", "aten::_fused_adam", "aten::_fused_sgd", "aten::_fused_adagrad")


@dataclass(frozen=True, slots=True)
class Traits(Operator):
    row: Row
    is_metadata: bool  # a view, or a change of shape
    is_factory: bool  # any tensor argument gives only a shape, a dtype and a device
    is_random: bool
    waits: Rule | None  # whether the host waits for it, if it ever does
    is_distributed: bool  # a collective, or a part of FSDP
    is_cheap: bool  # it takes about as long as a copy of its result
    is_foreign: bool  # not one of torch's own kernels
    may_resize: bool
    returns_arguments: bool


@cache
def traits_of(operator: Any) -> Traits:
    schema, tags, row = schema_of(operator), set(operator.tags), row_of(operator)
    described = describe(operator)
    name, written = described.name, described.written
    is_view = not written and any(it.alias_info is not None for it in schema.arguments)
    takes_tensors = any("Tensor" in str(argument.type) for argument in schema.arguments)
    is_like = described.is_like or name.startswith("new_")
    makes_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    is_cheap = torch.Tag.pointwise in tags or row.is_cheap or schema.name.startswith(_ON_LISTS)
    return Traits(
        **asdict(described),
        row=row,
        is_metadata=is_view
        or row.is_metadata
        or torch.Tag.inplace_view in tags
        or schema.name.startswith(_TOUCHING_NOTHING),
        is_factory=not written and makes_tensors and (is_like or not takes_tensors),
        is_random=torch.Tag.nondeterministic_seeded in tags,
        waits=row.waits or (always if tags & TAGS else None),
        is_distributed=schema.name.startswith(_DISTRIBUTED),
        is_cheap=is_cheap and schema.name.startswith("aten::"),
        is_foreign=not schema.name.startswith("aten::"),
        may_resize=any(argument.is_out for argument in schema.arguments),
        returns_arguments=all(result.alias_info is not None for result in schema.returns),
    )


def result_bytes(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """The size of its largest result, found with no values. 0 if that cannot be done."""
    try:
        operands, options = on_meta(operator, args, kwargs)
        results = tensors_in(operator(*operands, **options))
    except Exception:  # the real call is about to raise any true error
        return 0
    return max((it.untyped_storage().nbytes() for it in results), default=0)
