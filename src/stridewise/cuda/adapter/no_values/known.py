"""Which new tensors are known, so that they hold real values. All the others are unknown.

A result is known if all its operands are, if no weight is among them, and if it is small enough.
The limits keep a large model out of the computer's memory.
"""

import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from stridewise.cuda.adapter.hollow import Layout
from stridewise.cuda.adapter.operators import Traits
from stridewise.trace.settings import MIB

# On the CPU, such a tensor is real whatever made it: a sampler and a schedule need that.
SMALL = MIB
_ON_THE_GPU, _INTEGERS_ON_THE_CPU, _CONSTANTS_ON_THE_CPU = 8 * MIB, 64 * MIB, 16 * MIB
_OF_BYTES = 2**14  # a generator's state; larger tensors of bytes are images and quantized weights
# A checkpoint's weights look like any other data, so the floats also have limits on their total.
_TOTAL, _TOTAL_OF_DATA_ON_THE_CPU = 256 * MIB, 1024 * MIB
_TOO_SMALL_TO_COUNT = 2**14


def is_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_weight(tensor: Tensor) -> bool:
    """Or an activation, which was computed from a weight."""
    return tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)


class Known:
    def __init__(self) -> None:
        self._total = 0  # bytes of the real floats that we let an operator make, and that are alive

    def fits_on_gpu(self, dtype: torch.dtype, nbytes: int) -> bool:
        if dtype.itemsize == 1 and dtype is not torch.bool:
            return nbytes <= _OF_BYTES
        if is_float(dtype) and nbytes > _TOO_SMALL_TO_COUNT and self._total + nbytes > _TOTAL:
            return False
        return nbytes <= _ON_THE_GPU

    def is_result_on_gpu(self, layout: Layout, traits: Traits) -> bool:
        """Its operands are known. Random floats stand for weights, or for noise."""
        if is_float(layout.dtype):
            if traits.is_random or traits.row.has_own_layout or traits.statistics:
                return False
            if traits.is_factory and layout.nbytes > SMALL:  # such as an empty cache
                return False
        return self.fits_on_gpu(layout.dtype, layout.nbytes)

    def is_result_on_cpu(self, layout: Layout, traits: Traits, operands: list[Tensor]) -> bool:
        nbytes = layout.nbytes
        if nbytes <= (SMALL if is_float(layout.dtype) else _INTEGERS_ON_THE_CPU):
            return True
        if traits.is_random or traits.row.is_uninitialised or any(map(is_weight, operands)):
            return False
        if traits.is_factory:
            return nbytes <= _CONSTANTS_ON_THE_CPU and self._total + nbytes <= _TOTAL
        return self._total + nbytes <= _TOTAL_OF_DATA_ON_THE_CPU

    def count(self, made: Iterable[Tensor]) -> None:
        for tensor in made:
            storage = tensor.untyped_storage()
            nbytes = storage.nbytes()
            if nbytes > (_TOO_SMALL_TO_COUNT if is_float(tensor.dtype) else _INTEGERS_ON_THE_CPU):
                self._total += nbytes
                weakref.finalize(storage, self._release, nbytes).atexit = False

    def _release(self, nbytes: int) -> None:
        self._total -= nbytes
