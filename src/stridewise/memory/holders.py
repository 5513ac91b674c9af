"""Which of the user's variables keep some memory alive."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType
from typing import Any

import torch

from stridewise._text.frames import (
    Author,
    author_of,
    calling_frame,
    running_frames,
    variables_of,
)
from stridewise.memory.graph import saved_arrays
from stridewise.memory.pieces import pieces
from stridewise.memory.placement import Array
from stridewise.memory.reference_words import in_words
from stridewise.memory.references import shortest_chain
from stridewise.memory.solver import UndecidedError
from stridewise.memory.walk import walk

_MOST_NAMED = 3


def holders(uses_it: Callable[[Array], bool]) -> tuple[list[str], str]:
    """What holds the memory, in words, and the fix if a holder is easy to overlook."""
    held = _held_by([variables_of(calling_frame())], set())
    paths = list(islice(_once(path for path, array in held if uses_it(array)), _MOST_NAMED))
    chain = shortest_chain(_users_variables(), uses_it, searches_modules=not paths)
    if chain is None:
        return paths, ""
    words, fix = in_words(chain)
    if not paths:
        return [words], fix
    if not fix:
        return paths, ""
    return [*(path for path in paths if not words.endswith(f" {path}")), words], fix


def _users_variables() -> dict[str, object]:
    """The innermost function hides the names of the others."""
    frames = [frame for frame in running_frames() if author_of(frame) is Author.USER]
    variables: dict[str, object] = {}
    for frame in (*reversed(frames), calling_frame()):
        variables |= variables_of(frame)
    named = {name: value for name, value in variables.items() if name.isidentifier()}
    named.pop("__builtins__", None)
    return {**named, "the exception that is being handled": sys.exception()}


Calls = set[tuple[int, CodeType]]  # each with the id of its frame


def running_calls() -> Calls:
    return {(id(frame), frame.f_code) for frame in running_frames()}


def holders_of_storages(wanted: set[int], older: Calls) -> dict[int, str]:
    """One path for each `id` of a storage, from the variables of the running functions.

    A package's calls among `older` are left out. They are those of a test runner or a notebook,
    whose variables lead to very many objects.
    """
    paths: dict[int, str] = {}
    for path, array in _held_by_running_functions(older):
        with suppress(UndecidedError):
            for key in wanted.intersection(it.placement.storage_id for it in pieces(array, "")):
                paths.setdefault(key, re.sub(r"\.\d+\b", "[i]", path))
        if len(paths) == len(wanted):
            break
    return paths


def _held_by_running_functions(older: Calls) -> Iterator[tuple[str, Array]]:
    """The user's variables come first. A package, such as a trainer, may run the loop itself."""
    authors = [(frame, author_of(frame)) for frame in running_frames()]
    users = (frame for frame, author in authors if author in (Author.USER, Author.CHECK))
    seen: set[Any] = set()
    yield from _held_by([variables_of(frame) for frame in users], seen, once=True)
    for frame in (frame for frame, author in reversed(authors) if author is Author.PACKAGE):
        if (id(frame), frame.f_code) in older:
            continue
        code, variables = frame.f_code, variables_of(frame)
        names = (name for name in (*code.co_varnames, *code.co_cellvars) if name in variables)
        for path, array in _held_by([{name: variables[name] for name in names}], seen, once=True):
            yield f"{path} in {code.co_name}()", array


def _once(paths: Iterator[str]) -> Iterator[str]:
    """A graph is named for the first of its nodes alone."""
    seen = set()
    for path in paths:
        if (holder := path.partition(" (")[0]) not in seen:
            seen.add(holder)
            yield path


def _held_by(
    scopes: list[dict[str, object]], seen: set[Any], *, once: bool = False
) -> Iterator[tuple[str, Array]]:
    """What variables hold directly comes first. The innermost scope hides the others' names."""
    variables = {name: it for scope in reversed(scopes) for name, it in scope.items()}
    named = {name: it for name, it in variables.items() if name.isidentifier()}
    reachable = [
        (it.path.removeprefix("."), it.array)
        for it in walk({"": named}, asks_mappings=False, once=once)
    ]
    yield from reachable
    for path, array in reachable:
        if isinstance(array, torch.Tensor):
            for node, saved in saved_arrays(array, seen):
                yield f"the graph of {path} ({node} saved it)", saved
