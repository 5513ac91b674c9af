"""A chain of references in words, with the holders that are easy to overlook, and their fixes."""

import functools
import inspect
from collections import deque
from types import CellType, FrameType, FunctionType, GeneratorType, MethodType, TracebackType
from typing import Any, NamedTuple

import torch

from stridewise._torch.tensors import member_tables
from stridewise.memory.references import Chain
from stridewise.memory.walk import attributes_of

_CACHED_FUNCTION = type(functools.cache(len))
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_LONGEST_KEY = 30


class Holder(NamedTuple):
    words: str
    fix: str  # empty if the chain has only ordinary variables, attributes and items


class _Link(NamedTuple):
    words: str  # empty if the path says it all
    fix: str
    length: int  # how many objects of the chain it passes
    path: str = ""  # of the object that it ends at, if that has a name


def in_words(chain: Chain) -> Holder:
    path, links = chain.root, chain.links
    phrases, fixes = [], []
    while len(links) > 1:
        link = _unusual(path, links) or _ordinary(path, links)
        links = links[link.length :]
        path = link.path or _an_object(links[0])
        if link.words:
            phrases.append(link.words)
            fixes.append(link.fix)
    says_nothing = path.startswith("<") and path.endswith(">")
    if not phrases or not (says_nothing or phrases[-1].endswith(f" {path}")):
        phrases.append(path)
    if chain.saved_by:
        phrases.append(f"a graph ({chain.saved_by} saved it)")
    return Holder(", which holds ".join(phrases), fixes[0] if fixes else "")


def _ordinary(path: str, links: list[Any]) -> _Link:
    """An item or an attribute."""
    owner, (name, length) = links[0], _attribute(links)
    if not name:
        return _Link("", "", 1, path + _item(owner, links[1]))
    if isinstance(owner, type):
        path = f"{owner.__qualname__}.{name}"
        if isinstance(links[length], (FunctionType, _CACHED_FUNCTION)):
            return _Link("", "", length, path)
        fix = "It lives as long as its class. Store the value on the object instead."
        return _Link(f"the class attribute {path}", fix, length, path)
    path += f".{name}"
    if isinstance(inspect.getattr_static(type(owner), name, None), functools.cached_property):
        fix = f"It keeps its first result. To drop the result, write `del {path}`."
        return _Link(f"the functools.cached_property {path}", fix, length, path)
    return _Link("", "", length, path)


def _unusual(path: str, links: list[Any]) -> _Link | None:
    owner, child = links[:2]
    if child is type(owner):
        return None
    if type(owner) is _CACHED_FUNCTION and not _is_an_attribute(owner, child):
        name = getattr(owner, "__qualname__", path)
        has_no_limit = owner.cache_info().maxsize is None
        tool = (
            "functools.cache (an lru_cache with no limit)"
            if has_no_limit
            else "functools.lru_cache"
        )
        fix = (
            "Such a cache keeps the arguments and the result of each call. For a method, that "
            f"includes `self`. Remove the decorator, or call {name}.cache_clear()."
        )
        return _Link(f"the {tool} of {name}", fix, _past_containers(links, 1))
    if isinstance(owner, functools.partial) and child is not owner.func:
        fix = "A partial keeps its arguments. Delete it, or pass the value at each call."
        return _Link(f"the functools.partial {path}", fix, _past_containers(links, 1))
    if isinstance(owner, FunctionType) and child is owner.__closure__:
        name = owner.__code__.co_freevars[_position(child, links[2])]
        fix = (
            "A nested function keeps the variables that it uses. Delete the function, or pass the "
            "value as an argument."
        )
        return _Link(f"the closure of {owner.__qualname__}()", fix, 3, name)
    if isinstance(owner, FunctionType) and (
        child is owner.__defaults__ or child is owner.__kwdefaults__
    ):
        fix = "A default lives as long as its function. Use None as the default."
        parameters = inspect.signature(owner, follow_wrapped=False).parameters.values()
        name = next((each.name for each in parameters if each.default is links[2]), "")
        return _Link(f"a default argument of {owner.__qualname__}()", fix, 2, name)
    if isinstance(owner, MethodType) and child is owner.__self__:
        fix = "A bound method keeps its `self`. Delete it, or use weakref.WeakMethod."
        return _Link(f"the bound method {getattr(owner, '__qualname__', path)}", fix, 1, "self")
    if isinstance(child, TracebackType) or isinstance(owner, TracebackType):
        return _traceback(path, links)
    if isinstance(owner, GeneratorType) and owner.gi_frame:
        fix = "A generator keeps its variables until it ends. Call its close(), or delete it."
        return _Link(f"the generator {path}", fix, *_variable(owner.gi_frame, links, 1))
    return _hook(path, links)


def _traceback(path: str, links: list[Any]) -> _Link | None:
    at = 1
    while any(isinstance(link, TracebackType | FrameType) for link in links[at + 1 : at + 2]):
        at += 1
    if not isinstance(frame := links[at], FrameType):
        return None
    fix = (
        "A traceback keeps the variables of each function that the error left. Leave the `except` "
        "block first, and keep str(error) instead of the error."
    )
    length, name = _variable(frame, links, at + 1)
    return _Link(f"the traceback of {path}", fix, length, name)


def _variable(frame: FrameType, links: list[Any], at: int) -> tuple[int, str]:
    """Where the chain reaches a variable of a frame that is not running, and a name for it."""
    variables = frame.f_locals
    if links[at] is variables:
        at += 1
    if isinstance(links[at], CellType):
        at += 1
    name = next((name for name, value in variables.items() if value is links[at]), "")
    return at, name and f"{frame.f_code.co_name}()'s variable {name}"


def _hook(path: str, links: list[Any]) -> _Link | None:
    owner, (name, length) = links[0], _attribute(links)
    if isinstance(owner, torch.Tensor) and isinstance(links[1], dict) and not name:
        words = f"a hook of {path}"
    elif name.endswith("_hooks") and isinstance(links[length], dict):
        words = f"a {name.strip('_').removesuffix('s').replace('_', ' ')} of {path}"
    elif path.startswith("torch.") and path.endswith("_hooks") and isinstance(owner, dict):
        words, length = f"a global hook in {path}", 0
    else:
        return None
    fix = "Keep the handle that you get when you register the hook, and call handle.remove()."
    return _Link(words, fix, min(length + 1, len(links) - 1))


def _attribute(links: list[Any]) -> tuple[str, int]:
    """The name of the attribute that the chain follows, and how many objects that passes."""
    owner = links[0]
    if type(owner) in _CONTAINERS:
        return "", 1
    own = dict(vars(owner)) if isinstance(owner, type) else attributes_of(owner)
    tables = member_tables(owner)[1:] if isinstance(owner, torch.nn.Module) else []
    # An object refers to its attributes directly, or through a dict.
    for length, link in enumerate(links[1:4], start=1):
        if not any(link is table for table in tables):
            for table in (own, *tables):
                for name, value in table.items():
                    if value is link:
                        return str(name), length
        if not isinstance(link, dict):
            break
    return "", 1


def _is_an_attribute(owner: Any, child: Any) -> bool:
    return child is vars(owner) or child is getattr(owner, "__wrapped__", None)


def _item(owner: Any, child: Any) -> str:
    if isinstance(owner, dict):
        for key, value in dict.items(owner):
            if value is child:
                is_short = isinstance(key, str | int) and len(repr(key)) <= _LONGEST_KEY
                return f"[{key!r}]" if is_short else "[...]"
        return "[...]"
    if isinstance(owner, list | tuple | deque):
        return "[i]"
    return ""


def _position(items: Any, wanted: Any) -> int:
    return next((at for at, item in enumerate(items) if item is wanted), 0)


def _past_containers(links: list[Any], at: int) -> int:
    while at < len(links) - 1 and type(links[at]) in _CONTAINERS:
        at += 1
    return at


def _an_object(thing: Any) -> str:
    if isinstance(thing, FunctionType | MethodType):
        return f"<{getattr(thing, '__qualname__', 'function')}>"
    return f"<{type(thing).__name__} object>"
