"""What a row's kernel is given."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import modes_off, run_body, schema_of
from stridewise.cuda.cards import Chip
from stridewise.profiling.watching import Args, Kwargs, map_tensors, tensors_in


class Launch:
    """One call of an operator, on meta tensors. Each argument is an attribute, as in the schema.

    A tensor that the kernel makes has a block until its last name goes, as in C++.
    """

    def __init__(
        self,
        operator: Any,
        args: Args,
        kwargs: Kwargs,
        chip: Chip,
        counts: tuple[int, ...] | None,
        meta: Callable[[Any, Args, Kwargs], Any],
    ) -> None:
        self.operator, self.args, self.kwargs, self.chip = operator, args, kwargs, chip
        self.counts = counts  # of the true elements of each of its masks, if they are known
        self.given, self._meta = by_name(operator, args, kwargs), meta

    def __getattr__(self, name: str) -> Any:
        try:
            return self.given[name]
        except KeyError:
            raise AttributeError(f"{self.operator} has no argument {name}") from None

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in(self.args)

    def results(self) -> Any:
        """As the meta kernel describes them."""
        return self._meta(self.operator, self.args, self.kwargs)

    def shapes(self) -> Any:
        """The same, but they get no blocks."""
        with modes_off():
            return self.operator(*self.args, **self.kwargs)

    def steps(self) -> Any:
        results = run_body(self.operator, self.args, self.kwargs)
        return self.results() if results is NotImplemented else results

    def contiguous(self) -> list[Tensor]:
        return [tensor.contiguous() for tensor in self.tensors]


def scratch(nbytes: float) -> Tensor:
    return torch.empty(int(nbytes), dtype=torch.uint8, device="meta")


def by_name(operator: Any, args: Args, kwargs: Kwargs) -> dict[str, Any]:
    """Every argument, with the defaults."""
    return {
        argument.name: args[position]
        if position < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for position, argument in enumerate(schema_of(operator).arguments)
    }


def on_meta(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments for a call that computes only the layouts of the results."""

    def layout_of(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    options = {name: map_tensors(layout_of, value) for name, value in kwargs.items()}
    if any(it.name == "device" and it.kwarg_only for it in schema_of(operator).arguments):
        options["device"] = "meta"
    return map_tensors(layout_of, args), options


def zeros_for_results(operator: Any, args: Args, kwargs: Kwargs) -> tuple[Any, ...]:
    """Real tensors with the layouts that the meta kernel gives."""

    def real(result: Tensor) -> Tensor:
        return torch.empty_strided(result.shape, result.stride(), dtype=result.dtype).zero_()

    operands, options = on_meta(operator, args, kwargs)
    return tuple(map_tensors(real, operator(*operands, **options)))


def rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple
