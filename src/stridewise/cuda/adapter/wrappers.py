"""Wrapper tensors, such as DTensor. A wrapper has no memory, so only the tensors in it count."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.modes import functions_off, has_own_dispatch, is_fake
from stridewise._torch.tensors import wrapped_tensors
from stridewise.profiling.watching import tensors_in

_PLAIN = (Tensor, torch.nn.Parameter)


def is_wrapper(tensor: object) -> bool:
    if type(tensor) in _PLAIN or not isinstance(tensor, Tensor):
        return False
    return has_own_dispatch(tensor) and not is_fake(tensor)


def parts_of(wrapper: Any) -> Iterator[Tensor]:
    """If it does not say what it is made of, those are the tensors in its attributes."""
    with functions_off():
        named: dict[str, Any] | None = wrapped_tensors(wrapper)
    if named is None:
        slots = (name for kind in type(wrapper).__mro__ for name in vars(kind).get("__slots__", ()))
        named = {**vars(wrapper), **{name: getattr(wrapper, name, None) for name in slots}}
    yield from tensors_in(list(named.values()))
