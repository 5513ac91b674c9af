"""Reading and writing through indices."""

from typing import Any

from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give, kernel_of
from stridewise.cuda.adapter.table.selecting import masks_among_indices, without_masks


@kernel_of("index.Tensor")
def _index(launch: Launch) -> Any:
    launch.args = (launch.self, without_masks(launch))
    return launch.results()


@kernel_of("index_put_ _index_put_impl_ masked_scatter_")
def _put(launch: Launch) -> Any:
    return launch.self


give("index.Tensor", masks=masks_among_indices)
