"""One table of operators. A row gives only what differs on a GPU from the default.

By default an operator allocates the results that its meta kernel describes, and nothing else, and
the host does not wait for it. Each module here fills in the rows of one family.
"""

from importlib import import_module
from pkgutil import iter_modules

from stridewise.cuda.adapter.table.rows import Row, row_of

__all__ = ["Row", "row_of"]

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
