"""What the other ranks give to a collective. They do not run, so we assume it, or are told it."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from stridewise._text.frames import frames_from
from stridewise.cuda.adapter.refusals import refusal

ALIKE = (
    "Only one rank really runs. In each collective, every other rank was assumed to give the same "
    "values as this rank. So a sum over the ranks is this rank's value times the number of ranks."
)
SHARDS = (
    "The other ranks hold other shards of the model, and their values are not known. So each "
    "collective of FSDP or DTensor gave NaN. The memory and the order of the work are still right."
)
_SUPPLY = "Give the other ranks' tensors with other_ranks_hold(), or run it with no values."
_SHARDING = ("torch.distributed.fsdp", "torch.distributed.tensor", "torch.distributed._composable")


class Exchange(NamedTuple):
    """One collective, as this rank calls it."""

    name: str
    ranks: tuple[int, ...]  # of the group, as the whole job numbers them
    number: int  # how many collectives the group has had before
    given: list[Tensor]
    has_objects: bool  # the tensors are the bytes of Python objects


Supplier = Callable[[int, Exchange], list[Tensor]]  # what that rank gives


def callers() -> tuple[str, bool]:
    """The package of torch that shards, if one is calling; and whether objects are being sent."""
    sharding, has_objects = "", False
    for frame in frames_from(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torch.distributed."):
            has_objects |= frame.f_code.co_name.endswith(("_object", "_object_list"))
            sharding = sharding or next(filter(module.startswith, _SHARDING), "")
    return sharding, has_objects


class Held:
    """The tensors that each rank of a group gives. Call its methods with the modes off."""

    def __init__(
        self, exchange: Exchange, own: int, supply: Supplier | None, sharding: str
    ) -> None:
        self._exchange, self._own, self._supply, self._sharding = exchange, own, supply, sharding
        self._asked: dict[int, list[Tensor]] = {own: exchange.given}
        self.assumption = ""  # that a result rests on

    def of(self, place: int, index: int, like: Tensor) -> Tensor:
        """Tensor `index` of the rank at that place in the group. It must be as large as `like`."""
        theirs = self._all_of(place)[index]
        if (theirs.numel(), theirs.dtype) == (like.numel(), like.dtype):
            return theirs.reshape(-1)
        if self._supply is None:
            raise refusal(f"{self._exchange.name} with sizes that differ between ranks", _SUPPLY)
        raise RuntimeError(
            f"In {self._exchange.name}, rank {self._exchange.ranks[place]} gives "
            f"{theirs.numel():,} elements of {theirs.dtype}, and this rank expects "
            f"{like.numel():,} of {like.dtype}. NCCL does not check that. A real job would hang, "
            "or get wrong values."
        )

    def from_root(self, place: int, index: int, like: Tensor) -> Tensor:
        """A receiver's own tensor says nothing about what the sender has."""
        if place != self._own and self._supply is None:
            what = f"the values of a {self._exchange.name} from rank {self._exchange.ranks[place]}"
            raise refusal(what, _SUPPLY if like.is_floating_point() else "Send them from rank 0.")
        return self.of(place, index, like)

    def rows(self, index: int, like: Tensor) -> Tensor:
        """Tensor `index` of every rank, as the rows of a matrix."""
        size = len(self._exchange.ranks)
        if self._supply is None:
            return self.of((self._own + 1) % size, index, like).expand(size, -1)
        return torch.stack([self.of(place, index, like) for place in range(size)])

    def _all_of(self, place: int) -> list[Tensor]:
        exchange = self._exchange
        if place not in self._asked and self._supply:
            copies = exchange._replace(given=[tensor.clone() for tensor in exchange.given])
            self._asked[place] = self._supply(exchange.ranks[place], copies)
        if place in self._asked:
            return self._asked[place]
        is_float = all(tensor.is_floating_point() for tensor in exchange.given)
        if self._sharding and is_float:
            self.assumption = SHARDS
            return [tensor.new_tensor(torch.nan).expand(tensor.shape) for tensor in exchange.given]
        if self._sharding.endswith("tensor") and not exchange.has_objects:
            raise refusal("the other ranks' shards of a DTensor of whole numbers", _SUPPLY)
        self.assumption = ALIKE
        return exchange.given


def reduced(rows: Tensor, operation: object) -> Tensor:
    """`operation` is a `ReduceOp`."""
    name = getattr(operation, "op", operation).name  # type: ignore[attr-defined]
    if name == "PREMUL_SUM":
        rows = rows * operation.__getstate__()[1]  # type: ignore[index]
    if name in ("BAND", "BOR", "BXOR"):
        total = rows[0].clone()
        for row in rows[1:]:
            getattr(total, f"bitwise_{name[1:].lower()}_")(row)
        return total
    if name in ("MIN", "MAX"):
        return rows.amin(0) if name == "MIN" else rows.amax(0)
    total = rows.prod(0) if name == "PRODUCT" else rows.sum(0)
    return (total / len(rows) if name == "AVG" else total).to(rows.dtype)
