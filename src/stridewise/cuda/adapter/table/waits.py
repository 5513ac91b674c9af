"""Which operators make the host wait on a GPU, and which accept tensors from the host.

Torch's tags name the operators whose result's shape or value the host needs. The rest is from the
calls that torch's CUDA build makes on the null GPU: `trials/waits.py` compares the two.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from stridewise._torch.engine import input_shapes, node_name, saved_dim
from stridewise.cuda.adapter.table.rows import Arguments, OnDevice, Rule, give
from stridewise.cuda.adapter.table.selecting import is_mask

TAGS = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
_LONGEST_FUSED_MODE = 2048


def always(_: Arguments, __: OnDevice) -> bool:
    return True


def _unless_empty(given: Arguments, _: OnDevice) -> bool:
    return next(value for value in given.values() if isinstance(value, Tensor)).numel() > 0


def _reads(*names: str) -> Rule:
    return lambda given, on_device: any(
        on_device(given.get(name)) and given[name].numel() for name in names
    )


def _copies(*names: str) -> Rule:
    """It moves a tensor from the host, with a blocking copy."""
    return lambda given, on_device: any(
        isinstance(given.get(name), Tensor) and not on_device(given[name]) and given[name].numel()
        for name in names
    )


def _indexing(given: Arguments, on_device: OnDevice) -> bool:
    indices = [index for index in given["indices"] if index is not None]
    masks = [index for index in indices if is_mask(index)]
    values = given.get("values")
    if values is not None and not on_device(values):
        is_one_mask = len(masks) == len(indices) == 1 and on_device(masks[0])
        return not is_one_mask or given["accumulate"]  # x[mask] = number is a masked_fill_
    # A mask is counted where it is. Other indices are copied to the device.
    return any(
        on_device(index) if is_mask(index) else not on_device(index) and index.numel()
        for index in indices
    )


def _sorts_to_search(given: Arguments, _: OnDevice) -> bool:
    elements, tests = given.get("elements"), given.get("test_elements")
    if not isinstance(elements, Tensor) or not isinstance(tests, Tensor) or not elements.numel():
        return False
    return tests.numel() >= int(10 * elements.numel() ** 0.145)


def _compares_elements(given: Arguments, _: OnDevice) -> bool:
    a, b = given["self"], given["other"]
    kinds = {(tensor.dtype, tensor.is_conj(), tensor.is_neg()) for tensor in (a, b)}
    is_same = a.is_set_to(b) and len(kinds) == 1
    return bool(a.shape == b.shape and a.numel() and not is_same)


give("index index_put index_put_ _index_put_impl_", waits=_indexing, from_host=("indices",))
give("masked_scatter_backward", waits=always)
give("equal", waits=_compares_elements)
give("_unique _unique2 unique_consecutive bincount", waits=_unless_empty)
give("masked_fill masked_fill_ index_fill index_fill_", waits=_reads("value"))
give("linspace logspace", waits=_reads("start", "end"))
if torch.__version__ < "2.14":  # later, a kernel checks that no deviation is negative
    give("normal", waits=_reads("std"))
give("searchsorted", waits=_reads("sorter"))
give("where", waits=_copies("condition", "self", "other"))
give("bernoulli_", waits=_copies("p"), from_host=("p",))
give(
    "select_scatter slice_scatter diagonal_scatter as_strided_scatter",
    waits=_copies("src"),
    from_host=("src",),
)
give("histc", waits=lambda given, _: given["min"] == given["max"])
give("isin", waits=_sorts_to_search)
give(
    "mode",
    waits=lambda given, _: (
        given["self"].dim() > 0 and given["self"].shape[given["dim"]] > _LONGEST_FUSED_MODE
    ),
)
give(
    "repeat_interleave",
    waits=lambda given, on_device: (
        given.get("output_size") is None and _unless_empty(given, on_device)
    ),
)
give("segment_reduce", waits=lambda given, _: given["lengths"] is not None and not given["unsafe"])
give(
    "_ctc_loss _ctc_loss_backward",
    waits=always,
    from_host=("targets", "input_lengths", "target_lengths"),
)
give("_pack_padded_sequence", from_host=("lengths",), result_on_host=1)
give("_linalg_check_errors linalg_eig _linalg_eigvals", waits=always)
give("linalg_matrix_exp linalg_ldl_solve", waits=_unless_empty)

# The null GPU has no cuSOLVER, so these are from torch's source.
give("_linalg_svd _linalg_eigh linalg_pinv", waits=_unless_empty)
give(
    "linalg_inv_ex linalg_cholesky_ex _linalg_solve_ex linalg_lu_factor_ex",
    waits=lambda given, _: given["check_errors"],
)


def _multiplies_along_a_dim(node: Any) -> bool:
    shape = input_shapes(node)[0]
    return bool(shape and prod(shape) > 1 and shape[saved_dim(node)] > 1)


# Under a dispatch mode, these nodes take another path, which reads no value.
_WAITING_NODES: dict[str, Callable[[Any], bool]] = {
    "ProdBackward0": lambda node: bool(input_shapes(node)[0]),
    "ProdBackward1": lambda node: bool(input_shapes(node)[0]),
    "CumprodBackward0": _multiplies_along_a_dim,
    "MaskedFillBackward1": lambda node: input_shapes(node)[1] is not None,
}


def node_waits(node: Any) -> bool:
    rule = _WAITING_NODES.get(node_name(node))
    return rule is not None and rule(node)
