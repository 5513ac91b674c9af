"""Matrix products."""

from functools import partial
from typing import Any

import torch

from stridewise.cuda.adapter.table.rows import give


def _widened(product: Any, /, *args: Any, **kwargs: Any) -> Any:
    *operands, dtype = args
    return product(*(operand.to(dtype) for operand in operands), **kwargs)


give("mm addmm bmm baddbmm mv addmv dot", uses_cublas=True)
for _name in ("mm", "bmm", "addmm", "baddbmm"):
    give(f"{_name}.dtype {_name}.dtype_out", on_cpu=partial(_widened, getattr(torch, _name)))
