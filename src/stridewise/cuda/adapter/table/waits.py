"""Which operators make the host wait on a GPU, and which accept tensors from the host.

Torch's tags name the operators whose result's shape or value the host needs. The rest is from
reading the CUDA kernels. `tests/support/waiting.py` gives the source file of each case.
"""

import torch
from torch import Tensor

from stridewise.cuda.adapter.table.rows import Arguments, OnDevice, Rule, give
from stridewise.cuda.adapter.table.selecting import is_mask

TAGS = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
# Under a dispatch mode, these nodes take another path, which reads no value.
WAITING_NODES = frozenset({"ProdBackward0", "ProdBackward1", "CumprodBackward0"})
_LONGEST_FUSED_MODE = 2048


def always(_: Arguments, __: OnDevice) -> bool:
    return True


def _reads(*names: str) -> Rule:
    return lambda given, on_device: any(on_device(given.get(name)) for name in names)


def _copies(*names: str) -> Rule:
    """It moves a tensor from the host, with a blocking copy."""
    return lambda given, on_device: any(
        isinstance(given.get(name), Tensor) and not on_device(given[name]) for name in names
    )


def _indexing(given: Arguments, on_device: OnDevice) -> bool:
    indices = [it for it in given["indices"] if it is not None]
    masks = [it for it in indices if is_mask(it)]
    values = given.get("values")
    if values is not None and not on_device(values):
        is_one_mask = len(masks) == len(indices) == 1 and on_device(masks[0])
        return not is_one_mask or given["accumulate"]  # x[mask] = number is a masked_fill_
    # A mask is counted where it is. Other indices are copied to the device.
    return any(on_device(it) == any(it is mask for mask in masks) for it in indices)


def _sorts_to_search(given: Arguments, _: OnDevice) -> bool:
    elements, tests = given.get("elements"), given.get("test_elements")
    if not isinstance(elements, Tensor) or not isinstance(tests, Tensor) or given["assume_unique"]:
        return False
    return tests.numel() >= int(10 * elements.numel() ** 0.145)


give("index index_put index_put_ _index_put_impl_", waits=_indexing, from_host=("indices",))
give("_linalg_check_errors _linalg_svd _linalg_eigh linalg_eig", waits=always)
give("_linalg_eigvals linalg_pinv linalg_matrix_exp masked_scatter_backward", waits=always)
give("masked_fill masked_fill_ index_fill index_fill_", waits=_reads("value"))
give("linspace logspace", waits=_reads("start", "end"))
give(
    "linalg_inv_ex linalg_cholesky_ex _linalg_solve_ex linalg_lu_factor_ex",
    waits=lambda given, _: given["check_errors"],
)
give("normal", waits=_reads("std"))
give("searchsorted", waits=_reads("sorter"))
give("where", waits=_copies("condition", "self", "other"))
give("bernoulli_", waits=_copies("p"), from_host=("p",))
give("histc", waits=lambda given, _: given["min"] == given["max"])
give("isin", waits=_sorts_to_search)
give(
    "mode",
    waits=lambda given, _: (
        given["self"].dim() > 0 and given["self"].shape[given["dim"]] > _LONGEST_FUSED_MODE
    ),
)
give("repeat_interleave", waits=lambda given, _: given.get("output_size") is None)
give(
    "_ctc_loss _ctc_loss_backward",
    waits=always,
    from_host=("targets", "input_lengths", "target_lengths"),
)
give("_pack_padded_sequence", from_host=("lengths",), result_on_host=1)
