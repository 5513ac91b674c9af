"""The columns of the table, and the way to fill them in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from stridewise._torch.modes import operators_named
from stridewise.cuda.adapter.table.launch import Launch

Arguments = Mapping[str, Any]  # by the names in the schema, with defaults
OnDevice = Callable[[object], bool]
Rule = Callable[[Arguments, OnDevice], bool]
Kernel = Callable[[Launch], Any]
Bound = Callable[[list[Tensor], list[Tensor]], float]  # of the arguments and the results


@dataclass(frozen=True, slots=True)
class Row:
    # What its schema and its tags do not say.
    is_metadata: bool = False  # it touches no element
    is_uninitialised: bool = False
    is_cheap: bool = False  # it takes about as long as a copy of its result
    resizes: bool = False
    is_a_question: bool = False  # it answers with a Python value
    is_fused: bool = False  # one kernel on a GPU, and several operators on the CPU
    # The host.
    waits: Rule | None = None
    from_host: tuple[str, ...] = ()  # arguments that may be on the host, as any scalar tensor may
    is_managed: Callable[[Tensor], bool] | None = None  # on the host, and a kernel can use it there
    result_on_host: int | None = None  # its position
    # Memory. `kernel` does with meta tensors what the CUDA kernel does with real ones.
    kernel: Kernel | None = None
    masks: Callable[[Arguments], list[Tensor]] | None = None  # their true elements decide sizes
    is_bounded: bool = False  # values decide sizes, and `kernel` gives the largest
    has_own_layout: bool = False  # its results have other strides or storages than on the CPU
    uses_cublas: bool = False
    may_take: Bound | None = None  # the most that a library takes, where we cannot know how much
    workspace: Callable[[Launch], int] | None = None  # an estimate, of bytes that it can do without
    # With values, it stands in for a kernel that the CPU does not have.
    on_cpu: Callable[..., Any] | None = None


_DEFAULT = Row()
_ROWS: dict[Any, Row] = {}  # by operator; by name for a library, which may not be imported yet


def row_of(operator: Any) -> Row:
    row = _ROWS.get(operator)
    if row is None and operator.namespace != "aten":
        row = _ROWS.get(operator.name())
    return row or _DEFAULT


def give(names: str, **columns: Any) -> None:
    """A name stands for all the overloads, unless it has a dot. An unknown name is an error.

    Names such as `library::operator` stand for one overload each, and are not checked.
    """
    for operator in names.split() if "::" in names else operators_named(names):
        row = _ROWS.get(operator, _DEFAULT)
        if taken := [name for name in columns if getattr(row, name) != getattr(_DEFAULT, name)]:
            raise ValueError(f"{operator} already has {taken[0]}")
        _ROWS[operator] = replace(row, **columns)


def kernel_of(names: str) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        give(names, kernel=kernel)
        return kernel

    return register


def temporaries(names: str, make: Callable[[Launch], object]) -> None:
    """The kernel makes its results, and then these tensors, which it frees when it returns."""

    def kernel(launch: Launch) -> Any:
        results = launch.results()
        make(launch)
        return results

    give(names, kernel=kernel)


def copies_first(names: str, make: Callable[[Launch], object] = Launch.contiguous) -> None:
    """The same, in the other order. By default, it copies each argument that is not contiguous."""

    def kernel(launch: Launch) -> Any:
        _copies = make(launch)
        return launch.results()

    give(names, kernel=kernel)


def made_of_steps(names: str) -> None:
    """Its C++ only calls other operators, on any device. So that very code runs on meta tensors."""
    give(names, kernel=Launch.steps)
