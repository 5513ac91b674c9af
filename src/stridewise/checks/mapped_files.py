"""Whether a tensor uses a file that `torch.load(mmap=True)` has mapped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch


@contextmanager
def watching_mapped_files() -> Iterator[Callable[[torch.Tensor], bool]]:
    """Gives a function that says whether a tensor uses a file that was mapped in the block."""
    from_file = torch.UntypedStorage.from_file
    mappings: list[Any] = []

    def remember(*arguments: Any, **options: Any) -> Any:
        mappings.append(from_file(*arguments, **options))  # while it lives, so do its addresses
        return mappings[-1]

    def is_mapped(x: torch.Tensor) -> bool:
        return x.is_cpu and any(0 <= x.data_ptr() - it.data_ptr() < it.nbytes() for it in mappings)

    try:
        with patch.object(torch.UntypedStorage, "from_file", remember):
            yield is_mapped
    finally:
        mappings.clear()  # Windows cannot delete a mapped file
