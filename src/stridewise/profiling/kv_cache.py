"""Which memory is a KV cache. Transformers' code says so, and other code says so by its names."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from inspect import unwrap
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

from stridewise._torch.tensors import member_tables
from stridewise.memory.walk import walk
from stridewise.profiling.inventory import Inventory
from stridewise.profiling.module_calls import running
from stridewise.profiling.storages import storages_of
from stridewise.trace.ids import DeviceId
from stridewise.trace.usage import Item, Site

_PART = r"(kv|k|v|key|value|key_value)s?"
_CLEAR_NAME = re.compile(
    rf"(^|_)({_PART}_?caches?|cached?_?{_PART}|past_?(?!values?$){_PART}|layer_past)$",
    re.IGNORECASE,  # past_values is the input of a model for time series
)
# A table of rotations may have this name too. It counts for an argument, and in attention.
_VAGUE_NAME = re.compile(r"_?caches?")
_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_FEWEST_DIMENSIONS = 3  # the batch, the position and the features
_CACHE_CODE = ("/transformers/cache_utils.py", "\\transformers\\cache_utils.py")


def is_in_cache_code(site: Site) -> bool:
    return (site.library_file or site.filename).endswith(_CACHE_CODE)


class CacheFinder:
    """Call its methods with function modes off."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._sites: set[Site] = set()  # that have made a cache

    def mark(self, cache: object) -> None:
        for item in self._items_in(cache):
            item.is_kv_cache = True
            self._sites.add(item.site)

    def mark_the_next(self, times: dict[DeviceId, int]) -> None:
        """A model that is given a cache may return a longer one. `times` are from its start."""
        self._inventory.catch_up()
        for device, usage in self._inventory.usages.items():
            for item in reversed(usage.alive):
                if 0 < item.born <= times.get(device, 0):
                    break
                if item.site.module and item.site in self._sites:
                    item.is_kv_cache = True

    def _items_in(self, thing: object) -> Iterator[Item]:
        self._inventory.catch_up()
        for found in walk({"": [thing]}, asks_mappings=False):
            tensor = found.array
            if not isinstance(tensor, Tensor) or isinstance(tensor, Parameter):
                continue
            for storage in storages_of(tensor) or ():
                entry = self._inventory.entries.get(id(storage))
                if entry and tensor.ndim >= _FEWEST_DIMENSIONS:
                    yield entry.item


def caches_kept_by(module: Module) -> list[object]:
    kind = type(module)
    if kind.__module__.startswith("torch."):
        return []
    is_cache = _test_for_names(kind.__name__)
    return [
        table[name]
        for table in member_tables(module)
        for name in filter(is_cache, table)
        if table[name] is not None
    ]


def caches_given_to(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
    kind = type(module)
    if kind.__module__.startswith("torch."):
        return []
    given = [args[at] for at in _positions(getattr(kind, "forward", None)) if at < len(args)]
    given += map(kwargs.get, filter(_may_be_a_cache, kwargs))
    caches = [cache for cache in given if cache is not None and type(cache) is not bool]
    if len(running.modules) == 1:
        return caches
    # Each layer gets the whole cache, whose own code has marked all that it made.
    return [cache for cache in caches if type(cache).__module__ != "transformers.cache_utils"]


@lru_cache(maxsize=4096)
def _is_a_cache(name: str) -> bool:
    return bool(_CLEAR_NAME.search(name))


@lru_cache(maxsize=4096)
def _may_be_a_cache(name: str) -> bool:
    return _is_a_cache(name) or bool(_VAGUE_NAME.fullmatch(name))


@lru_cache(maxsize=1024)
def _test_for_names(class_name: str) -> Callable[[str], bool]:
    return _may_be_a_cache if _ATTENTION.search(class_name) else _is_a_cache


def _positions(forward: Any) -> tuple[int, ...]:
    """Of the arguments that are named like a cache, without `self`."""
    function = unwrap(forward) if hasattr(forward, "__wrapped__") else forward
    return _positions_in(function.__code__) if isinstance(function, FunctionType) else ()


@lru_cache(maxsize=1024)
def _positions_in(code: CodeType) -> tuple[int, ...]:
    names = code.co_varnames[1 : code.co_argcount]
    return tuple(at for at, name in enumerate(names) if _may_be_a_cache(name))
