"""What a row's kernel is given."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import run_body, schema_of
from stridewise.cuda.cards import Chip
from stridewise.profiling.watching import Args, Kwargs, tensors_in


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
