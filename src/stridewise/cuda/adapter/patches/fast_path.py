"""In inference, torch's encoder layer and its attention have kernels of their own.

With a mask, those keep the matrix of scores. Any function mode turns them off, and ours must not.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from stridewise.cuda.adapter.patches.making import Patch, around
from stridewise.profiling.module_calls import running

# Each with its name for the mask of the padding.
_ASKING = {
    nn.TransformerEncoderLayer.forward.__code__: "src_key_padding_mask",
    nn.MultiheadAttention.forward.__code__: "key_padding_mask",
}


def _has_torch_function(original: Any, arguments: Iterable[object]) -> Any:
    caller = sys._getframe(2)
    if (padding := _ASKING.get(caller.f_code)) is None:
        return original(arguments)
    # An encoder would drop the padding with nested tensors. The usual kernels are closest to that.
    drops_padding = any(getattr(module, "use_nested_tensor", False) for module in running.modules)
    if drops_padding and caller.f_locals[padding] is not None:
        return True
    return any(type(value) not in (Tensor, nn.Parameter, type(None)) for value in arguments)


def patches() -> Iterator[Patch]:
    yield around("torch.overrides.has_torch_function")(_has_torch_function)
