"""Functions that wait on a GPU, and that would reach our dispatch mode as operators that do not."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stridewise._torch.modes import cross_entropy, modes_off
from stridewise.cuda.adapter.devices import CUDA
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.transfers import Transfers
from stridewise.cuda.machine import Machine

_LOSS_ARGUMENTS = ["input", "target", "weight", "reduction", "ignore_index", "label_smoothing"]
_MEAN = 1
_SEQUENCES = (list, range, np.ndarray)


class HiddenWaits:
    def __init__(self, machine: Machine, memory: Memory, transfers: Transfers, mode: Any) -> None:
        self._machine, self._memory, self._transfers, self._mode = machine, memory, transfers, mode

    def handlers(self) -> dict[Any, Any]:
        return {
            **dict.fromkeys([Tensor.__getitem__, Tensor.__setitem__], self._index),
            cross_entropy(): self._cross_entropy,
        }

    def _index(self, func: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
        """Torch copies a list to the tensor's device first, which it takes for the CPU here."""
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, _SEQUENCES) for part in parts) and self._memory.on_device(tensor):
            moved = tuple(map(self._on_device, parts))
            index = moved if isinstance(index, tuple) else moved[0]
        return self._mode.call(func, (tensor, index, *value), {})

    def _on_device(self, part: Any) -> Any:
        if isinstance(part, np.ndarray):
            is_numbers = part.ndim > 0 and part.dtype.kind in "ib"
        else:
            is_numbers = isinstance(part, list | range) and all(
                isinstance(number, int | np.integer | np.bool_) for number in part
            )
        if not is_numbers:
            return part
        array = np.array(part)
        array = array if array.dtype.kind == "b" else array.astype(np.int64)
        with modes_off():
            indices = torch.from_numpy(array)
        return self._mode.to(indices, CUDA)

    def _cross_entropy(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """To sum the weights of the targets that count, it selects them with a mask."""
        result = self._mode.call(func, args, kwargs)
        given = {**dict(zip(_LOSS_ARGUMENTS, args, strict=False)), **kwargs}
        if (
            given.get("label_smoothing", 0) > 0
            and given.get("reduction", _MEAN) == _MEAN
            and self._memory.on_device(given.get("weight"))
            and not given["target"].is_floating_point()
        ):
            with self._machine.lock, modes_off():
                self._transfers.finish_stream("cross_entropy")
        return result
