"""Everything in some tensors, containers, modules and optimizers, to tell later what changed."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from stridewise._text.words import count, listing
from stridewise._torch.tensors import hook_count, module_members
from stridewise.checks.cases import Cases, for_each
from stridewise.checks.results import drawing
from stridewise.course.rules import BrokenRuleError, Rule
from stridewise.memory.pieces import is_array, is_plain
from stridewise.memory.state import State
from stridewise.memory.walk import Position, known_parts

SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.Size)
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def entries(things: Mapping[str, object]) -> dict[str, Any]:
    """Each thing and each of its parts, under the expression that a learner would write for it."""
    found: dict[str, Any] = {}
    for name, thing in things.items():
        _visit(name, thing, (), found)
    return found


def _visit(path: str, thing: object, ancestors: tuple[int, ...], found: dict[str, Any]) -> None:
    """Not a closure: a recursive one is a reference cycle, and would keep the tensors alive."""
    found[path] = thing
    if not isinstance(thing, SCALARS) and id(thing) not in ancestors:
        for suffix, part in _parts(thing):
            _visit(path + suffix, part, (*ancestors, id(thing)), found)


def _parts(thing: Any) -> Iterator[tuple[str, object]]:
    if type(thing) not in _PLAIN_TENSORS:  # most things are, and have no members to look for
        yield from _members(thing)
    if isinstance(thing, torch.Tensor):
        if thing.is_leaf and (thing.requires_grad or thing.grad is not None):
            yield ".grad", thing.grad
        if hooks := hook_count(thing):
            yield "'s hook count", hooks
    elif isinstance(thing, torch.nn.Module | torch.optim.Optimizer):
        yield "'s hook count", hook_count(thing)


def _members(thing: Any) -> Iterator[tuple[str, object]]:
    is_indexed = isinstance(thing, Mapping | list | tuple | deque)
    members = module_members(thing) if isinstance(thing, torch.nn.Module) else {}
    parts = [] if isinstance(thing, Set) else list(known_parts(thing) or ())
    if members:  # the module's own settings first, because they give the simpler diagnosis
        parts.sort(key=lambda pair: pair[0] in members)
    for position, (key, part) in enumerate(parts):
        if is_indexed and not isinstance(thing, Mapping):
            yield f"[{position}]", part
        elif is_indexed:
            yield f"[{key if isinstance(key, SCALARS) else Position(position)!r}]", part
        elif key == "state" and isinstance(thing, torch.optim.Optimizer):
            yield from ((f".state{suffix}", state) for suffix, state in _parts(part))
        elif key in members or not key.startswith("_"):
            yield f".{key}", part


def is_under(path: str, patterns: Sequence[str]) -> bool:
    """A pattern covers what it names and every part of that. `*` stands for any text."""
    return bool(patterns) and _matcher(tuple(patterns)).match(path) is not None


@cache
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    options = "|".join(re.escape(it).replace(r"\*", ".*") for it in patterns)
    return re.compile(rf"({options})($|[.\['])")


def has_bytes(thing: Any) -> bool:
    return (isinstance(thing, np.ndarray) or is_plain(thing)) and 0 not in thing.shape


class Place(NamedTuple):
    """Where a plain tensor's elements are."""

    storage: torch.UntypedStorage
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, x: torch.Tensor) -> "Place":
        return cls(x.untyped_storage(), int(x.storage_offset()), x.shape, x.stride(), x.dtype)


class Inventory:
    """The things as they are now. `except_for` lists the paths that may change."""

    def __init__(self, things: Mapping[str, object], except_for: Sequence[str] = ()) -> None:
        self._things, self._except_for = things, except_for
        self.entries = entries(things)
        # A parameter that may change is also in its optimizer.
        self._free = {
            id(thing)
            for path, thing in self.entries.items()
            if except_for and is_array(thing) and is_under(path, except_for)
        }
        self._states: dict[int, State] = {}
        self._summaries = {}
        for path, thing in self._watched(self.entries).items():
            self._summaries[path] = _summary(thing)
            if is_array(thing) and id(thing) not in self._states and id(thing) not in self._free:
                self._states[id(thing)] = State(thing, path)

    def _watched(self, found: dict[str, Any]) -> dict[str, Any]:
        if not self._except_for:
            return found
        free = {path for path in found if is_under(path, self._except_for)}
        owners = {it: id(found.get(it[: -len(".grad")])) for it in found if it.endswith(".grad")}
        free_owners = {owners[path] for path in owners.keys() & free & self.entries.keys()}
        return {
            path: thing
            for path, thing in found.items()
            if path not in free and owners.get(path) not in free_owners
        }

    def assert_unchanged(self) -> None:
        now = self._watched(entries(self._things))
        for path, summary in self._summaries.items():
            before = self.entries[path]
            if sentence := self._change(path, before, summary, now):
                drawn = drawing({path: before} if is_plain(before) else {})
                raise BrokenRuleError(Rule.NOTHING_ELSE_CHANGES, f"{sentence}.", *drawn)
        for path in now:
            if path not in self._summaries:
                sentence = f"{path} did not exist before the call"
                if path.endswith("hook count"):
                    sentence = f"{path} changed from 0 to {now[path]}"
                raise BrokenRuleError(Rule.NOTHING_ELSE_CHANGES, f"{sentence}.")

    def _change(self, path: str, before: Any, summary: str, now: dict[str, Any]) -> str | None:
        if id(before) in self._states and (sentence := self._states[id(before)].changed()):
            return sentence
        if path not in now:
            return f"{path} no longer exists"
        if (after := _summary(now[path])) != summary:
            return f"{path} changed from {summary} to {after}"
        if now[path] is not before and (is_array(before) or isinstance(before, torch.nn.Module)):
            return f"{path} was replaced by another object"
        return None


def _summary(thing: object) -> str:
    if isinstance(thing, SCALARS):
        return repr(thing)
    if isinstance(thing, Mapping):
        keys = [repr(key) for key in thing if isinstance(key, SCALARS)]
        return f"a dict with the keys {listing(keys)}" if keys else f"a dict of {len(thing)} items"
    if isinstance(thing, list | tuple | deque | set):
        kind = "list" if isinstance(thing, list) else type(thing).__name__
        return f"a {kind} of {count(len(thing), 'item')}"
    if isinstance(thing, np.ndarray):
        return "a writable array" if thing.flags.writeable else "a read-only array"
    return "a tensor" if isinstance(thing, torch.Tensor) else f"a {type(thing).__name__}"


@contextmanager
def assert_unchanged(except_for: Sequence[str] = (), /, **things: Any) -> Iterator[None]:
    """The block changes nothing in these tensors, containers, modules and optimizers."""
    inventory = Inventory(things, except_for)
    yield
    inventory.assert_unchanged()


def nothing_else_changes(
    cases: Cases, idea: str = "", *, except_for: Sequence[str] = ()
) -> Callable[..., None]:
    """The check that an answer leaves its arguments alone. A case lists them in their order."""

    @for_each(cases)
    def check(answer: Any, **arguments: Any) -> None:
        with assert_unchanged(except_for, **arguments):
            answer(*arguments.values())

    check.__doc__ = f"Your code changed something that the caller still needs.\n\n{idea}"
    return check
