"""What an autograd node has saved."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

from stridewise._torch.lookup import needed_by


class Slot(NamedTuple):
    name: str
    data: Any  # what is stored: a tensor, what a hook packed, or None once it has been freed
    unpack_hook: Any = None
    changed: bool | None = None  # None where that cannot be told


@needed_by("saved_tensors()")
def saved_slots(node: Any) -> list[Slot]:
    """All that a node saved. No hook is run."""
    return list(_slots(node))


@needed_by("profile()")
def saved_data(node: Any) -> list[Any]:
    """The same, with no test for changes. That test runs operators, which a mode may refuse."""
    raws: list[Any] = []
    for _, raw in _raw_slots(node):
        raws += raw if isinstance(raw, tuple) else [raw]
    return [it.data for it in raws if it is not None]


def _raw_slots(node: Any) -> Iterator[tuple[str, Any]]:
    """Each slot's name, with torch's record of it, or with None if it has been freed."""
    kind: type = type(node)
    for attribute in _slot_attributes(kind):
        try:
            raw = getattr(node, attribute)
        except RuntimeError:
            raw = None
        yield attribute.removeprefix("_raw_saved_"), raw


def _slots(node: Any) -> Iterator[Slot]:
    for name, raw in _raw_slots(node):
        if raw is None:
            yield Slot(name, None)
        elif isinstance(raw, tuple):
            yield from _listed_slots(node, name, raw)
        elif raw.unpack_hook is not None:
            yield Slot(name, raw.data, raw.unpack_hook)
        elif (refusal := _refusal(getattr, node, f"_saved_{name}")) or raw.data is not None:
            yield Slot(name, raw.data, None, bool(refusal))


def _listed_slots(node: Any, name: str, raws: tuple[Any, ...]) -> Iterator[Slot]:
    """An input unpacks by itself. An output unpacks only with the whole list, through its node."""
    function = getattr(node, "_forward_cls", None)
    can_read_all = not getattr(function, "clear_saved_tensors_on_access", False) and not any(
        raw is not None and raw.unpack_hook for raw in raws
    )
    whole = "saved_tensors" if function else f"_saved_{name}"
    refusal = _refusal(getattr, node, whole) if can_read_all else None
    for position, raw in enumerate(raws):
        if raw is None or raw.data is None:
            continue
        changed = None
        if refusal == "":
            changed = False
        elif raw.unpack_hook is None:
            own = _refusal(raw.unpack) if hasattr(raw, "unpack") else None  # torch 2.11 lacks it
            if own is not None and (not own or "inplace" in own):
                changed = bool(own)
            elif refusal and f"is at version {raw.data._version};" in refusal:
                changed = True
        yield Slot(f"{name}[{position}]", raw.data, raw.unpack_hook, changed)


def _refusal(unpack: Any, *arguments: object) -> str:
    """Backward's own test. With no hook, it fails only for a tensor that is freed or changed."""
    try:
        unpack(*arguments)
    except RuntimeError as error:
        return str(error)
    return ""


@cache
def _slot_attributes(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _inputs_of(frame: Any) -> Any:
    if hasattr(frame, "input_saver"):  # torch 2.11 saves them in a node, after a dummy
        return frame.input_saver.grad_fn._raw_saved_tensors[1:]
    return frame.saved_args


@needed_by("saved_tensors()")
def checkpointed_inputs(unpack_hook: Any) -> Any:
    """What `checkpoint` keeps in order to compute a tensor again; None for any other hook."""
    for cell in getattr(unpack_hook, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            if isinstance(
                cell.cell_contents, import_module("torch.utils.checkpoint")._CheckpointFrame
            ):
                saved = _inputs_of(cell.cell_contents)
                return [it.data for it in saved if isinstance(it, torch._C._autograd.SavedTensor)]  # type: ignore[attr-defined]
    return None
