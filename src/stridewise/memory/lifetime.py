"""Whether a tensor's memory has been freed, and who still uses it if not."""

import gc
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from stridewise.memory.pieces import pieces
from stridewise.memory.placement import owner_of
from stridewise.memory.solver import UndecidedError
from stridewise.memory.weak_tensors import WeakTensors


class Watch:
    """Follows the storage, not the tensor: any view keeps the bytes alive after the object goes."""

    def __init__(self, array: Any, name: str) -> None:
        found = pieces(array, name)
        self._owners: list[weakref.ref[Any]] = []
        self._opaque: WeakTensors[None] = WeakTensors()  # an MKL-DNN tensor has no storage
        for owner in (owner_of(piece.array) for piece in found):
            if isinstance(owner, torch.Tensor):
                self._opaque[owner] = None
            else:
                self._owners.append(weakref.ref(owner))
        storages = {piece.placement.storage_id: piece.placement.storage for piece in found}
        self._storage_ids = storages.keys()
        self.nbytes = sum(storage.shape[0] for storage in storages.values())

    @property
    def is_alive(self) -> bool:
        return any(owner() is not None for owner in self._owners) or any(
            self.is_used_by(tensor) for tensor, _ in self._opaque.items()
        )

    def is_used_by(self, array: Any) -> bool:
        with suppress(UndecidedError):
            return any(it.placement.storage_id in self._storage_ids for it in pieces(array, ""))
        return False

    def users(self) -> list[torch.Tensor | np.ndarray[Any, Any]]:
        """The tensors on the storage that Python can see. Autograd may hold others."""
        found: list[Any] = [it for owner in self._owners if isinstance(it := owner(), np.ndarray)]
        for thing in gc.get_objects():
            if type(thing) in (torch.Tensor, torch.nn.Parameter) and self.is_used_by(thing):
                found.append(thing)
        return sorted(found, key=lambda array: (array.nbytes, tuple(array.shape)))
