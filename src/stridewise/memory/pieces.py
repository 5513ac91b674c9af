"""Any tensor as the dense pieces that hold its values, and where two such lists touch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from stridewise._text.words import element
from stridewise._torch.tensors import jagged_parts, sparse_parts, wrapped_tensors
from stridewise.memory import solver, unions
from stridewise.memory.footprint import Footprint, Index
from stridewise.memory.mappings import comparable
from stridewise.memory.placement import Array, Piece, locate
from stridewise.memory.solver import UndecidedError

_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_INDEX_METHODS = {
    torch.sparse_csr: ("crow_indices", "col_indices"),
    torch.sparse_bsr: ("crow_indices", "col_indices"),
    torch.sparse_csc: ("ccol_indices", "row_indices"),
    torch.sparse_bsc: ("ccol_indices", "row_indices"),
    torch.jagged: ("offsets", "lengths"),
}


def is_array(thing: object) -> bool:
    return isinstance(thing, torch.Tensor | np.ndarray)


def require_array(thing: object, name: str) -> None:
    if not is_array(thing):
        raise TypeError(f"{name} must be a tensor or a NumPy array, not {type(thing).__name__}")


def is_dense(array: Array) -> bool:
    """Whether its own shape and strides say where its elements are."""
    if isinstance(array, np.ndarray):
        return True
    if is_lazy(array) or array.is_nested or array.layout != torch.strided:
        return False
    return wrapped_tensors(array) is None


def is_plain(thing: object) -> TypeGuard[torch.Tensor]:
    """An ordinary tensor or Parameter, with strides and values."""
    if not isinstance(thing, torch.Tensor) or type(thing) not in _ORDINARY:
        return False
    return thing.layout == torch.strided and not (thing.is_nested or thing.is_meta)


def pieces(thing: Any, name: str) -> list[Piece]:
    """`name` is what an error calls the argument."""
    require_array(thing, name)
    try:
        return [Piece(array, locate(array), *way) for array, *way in _take_apart(thing)]
    except UndecidedError as error:
        raise UndecidedError(f"{name} cannot be located: {error}") from None


def _take_apart(whole: Any) -> Iterator[tuple[Any, Any, Any]]:
    if is_dense(whole):
        yield whole, "", ()
    elif is_lazy(whole):
        yield torch.empty(0), " (uninitialised)", ()
    elif whole.is_mkldnn:
        yield whole, "", ()
    elif whole.is_sparse:
        yield sparse_parts(whole)[0], ".values()", ()
    elif whole.layout == torch.jagged:
        yield from _jagged_pieces(whole)
    elif whole.is_nested:
        yield from ((part, f"[{i}]", (i,)) for i, part in enumerate(whole.detach().unbind()))
    elif (wrapped := wrapped_tensors(whole)) is not None:
        for name, inner in wrapped.items():
            yield from ((it, f".{name}{suffix}", at) for it, suffix, at in _take_apart(inner))
    else:
        yield whole.detach().values(), ".values()", ()


def _jagged_pieces(whole: Any) -> Iterator[tuple[Any, Any, Any]]:
    values, dim = jagged_parts(whole)
    offsets, lengths = whole.offsets(), whole.lengths()
    if offsets.device.type != "cpu":  # reading them would wait for the device
        if lengths is not None:
            raise UndecidedError("its holes are recorded on its device; ask about its values()")
        yield values, ".values()", ()
        return
    starts = offsets.tolist()
    if lengths is None and (starts[0], starts[-1]) == (0, values.shape[dim]):
        yield values, ".values()", ()
        return
    sizes = offsets.diff() if lengths is None else lengths
    for i, (start, length) in enumerate(zip(starts, sizes.tolist(), strict=False)):
        yield values.detach().narrow(dim, start, length), f"[{i}]", (i,)


def index_pieces(whole: Any) -> list[Piece]:
    """What a sparse or jagged tensor keeps beside its values. It costs bytes, and is no element."""
    if is_dense(whole) or is_lazy(whole):
        return []
    if whole.is_sparse:
        found = {"indices": sparse_parts(whole)[1]}
    else:
        found = {name: getattr(whole, name)() for name in _INDEX_METHODS.get(whole.layout, ())}
    return [Piece(it, locate(it), f".{name}()") for name, it in found.items() if it is not None]


def footprints(of: list[Piece]) -> list[Footprint]:
    return [piece.placement.elements for piece in of]


@dataclass(frozen=True)
class Contact:
    """A place where two tensors touch one byte. It keeps neither alive."""

    indices: tuple[Index, Index] | None  # None if the solver could not find an example
    _subscripts: tuple[str, str]

    def spelled(self, a: str, b: str) -> tuple[str, str]:
        return a + self._subscripts[0], b + self._subscripts[1]


def touching(of_a: list[Piece], of_b: list[Piece]) -> tuple[Piece, Piece] | None:
    both, count = comparable(of_a + of_b), len(of_a)
    for a, b in _candidates(both.pieces[:count], both.pieces[count:]):
        if solver.intersects(a.placement.elements, b.placement.elements):
            return a, b
    if why := both.doubt_between(count):
        raise UndecidedError(why)
    return None


def contact(of_a: list[Piece], of_b: list[Piece]) -> Contact | None:
    if not (pair := touching(of_a, of_b)):
        return None
    a, b = pair
    with suppress(UndecidedError):
        i, j = solver.witness(a.placement.elements, b.placement.elements)
        return Contact((a.prefix + i, b.prefix + j), (element(a.suffix, i), element(b.suffix, j)))
    return Contact(None, (a.suffix, b.suffix))


def _candidates(of_a: list[Piece], of_b: list[Piece]) -> Iterator[tuple[Piece, Piece]]:
    if len(of_a) == 1 or len(of_b) == 1:
        yield from product(of_a, of_b)
        return
    both = of_a + of_b
    found = unions.group(footprints(both))
    for positions in (*found.groups, *found.undecided):
        left = [both[i] for i in positions if i < len(of_a)]
        yield from product(left, (both[i] for i in positions if i >= len(of_a)))


def self_contact(of: list[Piece]) -> bool:
    if any(solver.self_collision(footprint) for footprint in footprints(of)):
        return True
    together = comparable(of)
    if together.doubts:
        raise UndecidedError(together.doubts[0].why)
    if len(of := together.pieces) < 2:
        return False
    found = unions.group(footprints(of))
    if any(len(positions) > 1 for positions in found.groups):
        return True
    return any(touching([of[i]], [of[j]]) for i, j in found.undecided)  # raises, with the reason
