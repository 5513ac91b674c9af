"""Undoes what a learner's code does to the process, so that it cannot reach the next exercise."""

import builtins
import copy
import gc
import math
import os
import random
import sys
import threading
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import is_
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stridewise._torch.process import ambient_state

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to read it, and how to write it


def _attribute(owner: object, name: str) -> Setting:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _set_environment(wanted: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(wanted)


# A change to one of these can be the cause of a failure, so the verdict names it.
_TELLING: dict[str, Setting] = {
    "torch's default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly mode": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "the recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
}
_OTHERS: list[Setting] = [
    (torch.get_num_threads, torch.set_num_threads),
    (Path.cwd, os.chdir),
    (lambda: dict(os.environ), _set_environment),
    (gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
    (lambda: list(sys.path), partial(setattr, sys, "path")),
    (np.geterr, lambda modes: np.seterr(**modes)),
    _attribute(torch, "manual_seed"),  # torch itself rebinds it, when an optimizer is first used
    *(_attribute(sys, name) for name in ("stdin", "stdout", "stderr", "breakpointhook")),
]
_NAMESPACES = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.autograd": torch.autograd,
    "torch.cuda": torch.cuda,
    "torch.nn": torch.nn,
    "torch.nn.Module": torch.nn.Module,
    "torch.nn.functional": torch.nn.functional,
    "torch.optim": torch.optim,
    **{module.__name__: module for module in (np, builtins, copy, math, time)},
}


@contextmanager
def restored_afterwards() -> Iterator[list[str]]:
    """Afterwards, the list names the changed settings that a check could have felt."""
    changed: list[str] = []
    before = {name: read() for name, (read, _) in _TELLING.items()}
    with ExitStack() as undo, warnings.catch_warnings():
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for read, write in (*_OTHERS, *_TELLING.values()):
            undo.callback(_put_back, read, write, read())
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(0)
        yield changed
        changed += [name for name, (read, _) in _TELLING.items() if read() != before[name]]


def _put_back(read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
    try:
        is_changed = read() != value
    except OSError:  # the current folder has been deleted
        is_changed = True
    if is_changed:
        write(value)


class _Namespace:
    """Naming thousands of functions is slow, so it is done again only after a change."""

    def __init__(self, prefix: str, owner: object) -> None:
        self._prefix, self._owner = prefix, owner
        self._members: dict[str, object] = {}
        self._functions: dict[str, int] = {}

    def functions(self) -> dict[str, int]:
        known, members = self._members, vars(self._owner).copy()
        if list(members) != list(known) or not all(map(is_, members.values(), known.values())):
            self._members = members
            self._functions = {
                f"{self._prefix}.{name}": id(value)
                for name, value in members.items()
                if callable(value)
            }
        return self._functions


_WATCHED = [_Namespace(prefix, owner) for prefix, owner in _NAMESPACES.items()]


def fingerprint() -> dict[str, object]:
    """State that cannot be put back safely. If it changes, the worker is replaced."""
    functions: dict[str, int] = {}
    for namespace in _WATCHED:
        functions |= namespace.functions()
    return {
        **functions,
        **ambient_state(),
        "torch's default device": torch.get_default_device(),
        "inference mode": torch.is_inference_mode_enabled(),
        "deterministic mode": torch.are_deterministic_algorithms_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "NumPy's print options": np.get_printoptions(),
        "the running threads": threading.active_count(),
        "tracing": (sys.gettrace(), sys.getprofile(), tracemalloc.is_tracing()),
        "the standard streams": [stream.closed for stream in (sys.stdin, sys.stdout, sys.stderr)],
    }
