"""How two tensors are related: one object, one storage, the same bytes."""

from dataclasses import dataclass
from enum import StrEnum

import torch

from stridewise._torch.tensors import share_version_counter
from stridewise.memory import unions
from stridewise.memory.footprint import Index
from stridewise.memory.mappings import comparable
from stridewise.memory.pieces import (
    Contact,
    contact,
    footprints,
    pieces,
    require_array,
    self_contact,
    touching,
)
from stridewise.memory.placement import Array
from stridewise.memory.solver import UndecidedError


class Overlap(StrEnum):
    """Which bytes two tensors have in common. This is the type of `relate(a, b).overlap`.

    - `none`: no byte belongs to both tensors.
    - `partial`: some bytes belong to both tensors, and some belong to only one.
    - `exact`: both tensors use the same set of bytes, in any order.
    - `unknown`: the library could not find the answer.
    """

    none = "none"
    partial = "partial"
    exact = "exact"
    unknown = "unknown"


@dataclass(frozen=True, repr=False)
class Relation:
    same_object: bool
    same_storage: bool
    overlap: Overlap
    shares_version: bool | None
    reason: str
    _contact: Contact | None

    @property
    def witness(self) -> tuple[Index, Index] | None:
        return self._contact.indices if self._contact else None

    def __repr__(self) -> str:
        if self.same_object:
            owners = "One object"
        else:
            owners = f"Two objects, {'one storage' if self.same_storage else 'two storages'}"
        extent = {
            Overlap.none: "no byte in common",
            Overlap.partial: "some bytes in common",
            Overlap.exact: "exactly the same bytes",
            Overlap.unknown: "overlap unknown",
        }[self.overlap]
        sentence = f"{owners}, {extent}"
        if self._contact and self.witness and not self.same_object:
            sentence += ": {} uses the same memory as {}".format(*self._contact.spelled("a", "b"))
        if self.reason:
            sentence += f" ({self.reason})"
        if self.witness and self.shares_version is False:
            sentence += ". They have separate version counters"
        return sentence + "."


def relate(a: Array, b: Array) -> Relation:
    """Tell whether two tensors are the same object, use the same storage, or share memory.

    `relate` does not read or change the values of either tensor. The result prints as a sentence.
    It has these attributes:

    - `same_object`: True if `a is b`.
    - `same_storage`: True if both tensors use the same storage, even if they use different parts
      of that storage.
    - `overlap`: which bytes the tensors have in common. The value is `"none"`, `"partial"`,
      `"exact"` or `"unknown"`. `"exact"` means the same set of bytes, in any order.
    - `reason`: if `overlap` is `"unknown"`, why the answer could not be found.
    - `shares_version`: True if the tensors share a version counter, which autograd uses to notice
      in-place writes. It is None if `a` or `b` has no version counter.
    - `witness`: an example of the shared memory, as an index into `a` and an index into `b`. The
      elements at these two indices have a byte in common. It is None if no such pair was found.

    `a` and `b` may be NumPy arrays, or tensors on any device. A sparse or jagged tensor keeps its
    numbers in another tensor, `values()`. `relate` compares that tensor, and the index in `witness`
    is then an index into `values()`.

    >>> x = torch.arange(6)
    >>> sw.relate(x[:4], x[2:])
    Two objects, one storage, some bytes in common: a[2] uses the same memory as b[0].
    >>> sw.relate(x[::2], x[1::2]).overlap == "none"
    True
    """
    require_array(a, "a")
    require_array(b, "b")
    same_storage, touch, overlap, reason = a is b, None, Overlap.none, ""
    try:
        of_a, of_b = pieces(a, "a"), pieces(b, "b")
        placed = comparable(of_a + of_b).pieces
        storages_a, storages_b = ({it.placement.storage_id for it in of} for of in (of_a, of_b))
        same_storage |= bool(storages_a & storages_b)
        reason = next(filter(None, (piece.placement.caveat for piece in placed)), "")
        if touch := contact(of_a, of_b):
            exact = unions.same_bytes(
                footprints(placed[: len(of_a)]), footprints(placed[len(of_a) :])
            )
            overlap = Overlap.exact if exact else Overlap.partial
    except UndecidedError as error:
        overlap, reason = Overlap.unknown, str(error)
    shares_version = None
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        shares_version = share_version_counter(a, b)
    return Relation(a is b, same_storage, overlap, shares_version, reason, touch)


def shares_memory(a: Array, b: Array) -> bool:
    """Return True if some byte belongs to both `a` and `b`, so that a write to `a` can change `b`.

    Two tensors also share memory if both map the same bytes of a file, and both mappings are
    shared. If the function cannot find the answer, it raises `UndecidedError`. It never guesses.

    >>> x = torch.zeros(2, 3)
    >>> sw.shares_memory(x, x.T), sw.shares_memory(x[0], x[1])
    (True, False)
    """
    return touching(pieces(a, "a"), pieces(b, "b")) is not None


def overlaps_itself(t: Array) -> bool:
    """Return True if two different elements of `t` have a byte of memory in common.

    A write to one of those elements then changes the other element too. `expand` and `unfold` can
    make such a tensor.

    If the function cannot find the answer, it raises `UndecidedError`. It never guesses.

    >>> x = torch.zeros(4)
    >>> sw.overlaps_itself(x.unfold(0, 2, 1)), sw.overlaps_itself(x.unfold(0, 2, 2))
    (True, False)
    """
    return self_contact(pieces(t, "t"))
