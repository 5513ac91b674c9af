"""Everything that a file of checks imports. `docs/authoring.md` says how to write one."""

from stridewise._text.evidence import EvidenceError, Table, opening
from stridewise._text.words import count, dtype_name, size
from stridewise._torch.dispatch import TorchDispatchMode
from stridewise.checks.budgets import (
    SLACK,
    allocations,
    assert_allocates_at_most,
    assert_holds_at_most,
)
from stridewise.checks.cases import (
    as_x,
    every_large_layout,
    every_layout,
    every_writable_layout,
    for_each,
    layouts,
    numbered,
    rests_on,
    symptom,
    tensors,
)
from stridewise.checks.draws import DTYPES, FLOATS, INTEGERS, REALS
from stridewise.checks.generated import call_for_its_effect, generator
from stridewise.checks.inventory import assert_unchanged, nothing_else_changes
from stridewise.checks.results import (
    assert_alias,
    assert_in_place,
    assert_items,
    assert_raises,
    assert_tensor,
    assert_type,
    assert_values,
    fail,
)
from stridewise.course.rules import Rule
from stridewise.profiling.report import about_growth, lines_table
from stridewise.testing import assert_freed, assert_independent, assert_shares

__all__ = [
    "DTYPES",
    "FLOATS",
    "INTEGERS",
    "REALS",
    "SLACK",
    "EvidenceError",
    "Rule",
    "Table",
    "TorchDispatchMode",
    "about_growth",
    "allocations",
    "as_x",
    "assert_alias",
    "assert_allocates_at_most",
    "assert_freed",
    "assert_holds_at_most",
    "assert_in_place",
    "assert_independent",
    "assert_items",
    "assert_raises",
    "assert_shares",
    "assert_tensor",
    "assert_type",
    "assert_unchanged",
    "assert_values",
    "call_for_its_effect",
    "count",
    "dtype_name",
    "every_large_layout",
    "every_layout",
    "every_writable_layout",
    "fail",
    "for_each",
    "generator",
    "layouts",
    "lines_table",
    "nothing_else_changes",
    "numbered",
    "opening",
    "rests_on",
    "size",
    "symptom",
    "tensors",
]
