"""Finds every tensor in modules, optimizers and containers, with the dotted path to it."""

import dataclasses
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from types import GeneratorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from stridewise._torch.tensors import module_attributes, module_members
from stridewise.memory.pieces import is_array
from stridewise.memory.placement import Array

# A container that is reached by many routes is listed under each. Routes can multiply without
# bound, as in `x = [x, x]` repeated, so this many are followed.
_MOST_ROUTES = 64
# Following every attribute of every object would reach the whole program. So an object is followed
# only if a tensor turns up among this many of the things that it leads to.
_MOST_SEARCHED = 2000
_SEQUENCES = (list, tuple, deque, set, frozenset)
_HOLDERS = (torch.nn.Module, torch.optim.Optimizer)
_TOO_LARGE: list[tuple[object, object]] = []


class Found(NamedTuple):
    path: str
    root: str
    array: Array
    is_optimized: bool  # an entry of an optimizer's param_groups


def walk(
    things: Mapping[str, object],
    skipped: list[str] | None = None,
    *,
    asks_mappings: bool = True,
    once: bool = False,
) -> Iterator[Found]:
    """In the order of the arguments, depth first, and with no recursion: nesting may be deep.

    `skipped` gets the path of each object that might hold a tensor, and was not followed. A mapping
    that is no dict may load its values from a disk. Without `asks_mappings`, it is a plain object.
    With `once`, only the first route to each container is followed.
    """
    routes: Counter[int] = Counter()
    kept: list[object] = []  # so that no id is used twice
    for root, thing in things.items():
        if not is_array(thing) and _children(thing, is_named=True) is None:
            is_lazy = isinstance(thing, Iterable) and not isinstance(thing, str)
            advice = " Wrap it in list()." if is_lazy else ""
            raise TypeError(
                f"{root} must be a tensor, an array, a module, an optimizer or a container of "
                f"them, not {type(thing).__name__}.{advice}"
            )
        ancestors: dict[int, tuple[str, Iterator[tuple[object, object]], bool]] = {
            0: ("", iter([(root, thing)]), False)
        }
        while ancestors:
            prefix, children, in_groups = ancestors[next(reversed(ancestors))]
            for key, child in children:
                path = f"{prefix}{key}"
                if is_array(child):
                    yield Found(path, root, child, in_groups)  # type: ignore[arg-type]
                    continue
                if id(child) in ancestors or routes[id(child)] >= (1 if once else _MOST_ROUTES):
                    continue
                inner = _children(child, is_named=not prefix, asks_mappings=asks_mappings)
                if inner is _TOO_LARGE or isinstance(child, GeneratorType):
                    if skipped is not None:
                        skipped.append(path)
                elif inner is not None:
                    routes[id(child)] += 1
                    kept.append(child)
                    is_groups = in_groups or isinstance(child, _ParamGroups)
                    ancestors[id(child)] = (f"{path}.", iter(inner), is_groups)
                    break
            else:
                ancestors.popitem()


class _ParamGroups(list[Any]):
    pass


def known_parts(thing: Any, *, asks_mappings: bool = True) -> Iterable[tuple[Any, object]] | None:
    """The keys and parts of a container, module, optimizer or record. None for anything else."""
    if isinstance(thing, Mapping if asks_mappings else dict):
        return ((Position(i) if is_array(k) else k, v) for i, (k, v) in enumerate(thing.items()))
    if isinstance(thing, _SEQUENCES):
        return zip(getattr(thing, "_fields", range(len(thing))), thing, strict=True)
    if isinstance(thing, torch.nn.Module):  # named as in its state_dict(), and its other attributes
        return {**module_members(thing), **module_attributes(thing)}.items()
    if isinstance(thing, torch.optim.Optimizer):
        # Numbered as in its state_dict(), which is not called, because that runs hooks.
        params = [param for group in thing.param_groups for param in group["params"]]
        state = {i: thing.state[param] for i, param in enumerate(params) if thing.state.get(param)}
        return [("param_groups", _ParamGroups(thing.param_groups)), ("state", state)]
    if isinstance(thing, SimpleNamespace) or dataclasses.is_dataclass(type(thing)):
        return attributes_of(thing).items()
    return None


class Position(int):
    """Stands for a key that has no short spelling."""

    def __repr__(self) -> str:
        return f"<key {int(self)}>"


def _children(
    thing: Any, *, is_named: bool, asks_mappings: bool = True
) -> Iterable[tuple[object, object]] | None:
    if isinstance(thing, type | ModuleType):
        return None
    if (parts := known_parts(thing, asks_mappings=asks_mappings)) is not None:
        return parts
    attributes = attributes_of(thing)
    if is_named and hasattr(thing, "__dict__") and not callable(thing):
        return attributes.items()
    holds_one = _leads_to_a_tensor(thing, attributes)
    return _TOO_LARGE if holds_one is None else attributes.items() if holds_one else None


def attributes_of(thing: Any) -> dict[str, object]:
    found = getattr(thing, "__dict__", None)
    attributes = dict(found) if isinstance(found, dict) else {}
    for kind in (it for it in type(thing).__mro__ if "__slots__" in vars(it)):
        slots = (name for name, it in vars(kind).items() if isinstance(it, MemberDescriptorType))
        attributes.update({name: getattr(thing, name, None) for name in slots})
    return attributes


def _is_pythons_own(thing: object) -> bool:
    package = str(type(thing).__module__).partition(".")[0]
    return package in sys.stdlib_module_names and not isinstance(thing, SimpleNamespace)


def _leads_to_a_tensor(thing: object, attributes: dict[str, object]) -> bool | None:
    """None if the search was given up. A logger or a function leads to too much to search."""
    pending, seen = deque(attributes.values()), {id(thing)}
    if _is_pythons_own(thing):
        return any(is_array(it) or isinstance(it, _HOLDERS) for it in pending)
    while pending:
        it = pending.popleft()
        if is_array(it) or isinstance(it, _HOLDERS):
            return True
        is_container = isinstance(it, (dict, *_SEQUENCES))
        if id(it) in seen or isinstance(it, type) or (_is_pythons_own(it) and not is_container):
            continue
        if len(seen) > _MOST_SEARCHED:
            return None
        seen.add(id(it))
        if isinstance(it, _SEQUENCES):
            pending += it
        else:
            pending += (it if isinstance(it, dict) else attributes_of(it)).values()
    return False
