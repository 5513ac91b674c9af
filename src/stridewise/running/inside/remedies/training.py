"""The moments of a training script at which a remedy can act."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import wraps
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from stridewise._text.frames import frames_from
from stridewise._torch.engine import is_in_backward
from stridewise.cuda.adapter.patches.imports import patched_once_imported
from stridewise.cuda.adapter.patches.making import Patch
from stridewise.profiling.module_calls import following_modules, running
from stridewise.running.remedies import Remedy

Offers = Iterator[tuple[Remedy, str]]

# The attribute under which each wrapper keeps the user's own model.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "FullyShardedDataParallel": "module",
}


class Framework(Enum):
    """Who has the training loop. That decides which lines the user can add."""

    NONE = auto()
    TRANSFORMERS = auto()
    LIGHTNING = auto()


class Training:
    def __init__(self, chosen: frozenset[Remedy], undo: ExitStack) -> None:
        self.chosen, self.undo, self.framework = chosen, undo, Framework.NONE
        self.models: weakref.WeakSet[Module] = weakref.WeakSet()
        # These get the whole model, and the part of it that the script has called. They may enter
        # a context, which lasts for that call.
        self.on_forward: list[Callable[[Module, Module, ExitStack], None]] = []
        self.on_any_module: list[Callable[[Module], None]] = []
        self.on_backward: list[Callable[[], None]] = []
        self.on_arguments: list[Callable[[Any], None]] = []  # transformers' TrainingArguments
        self._parents: dict[int, weakref.ref[Module]] = {}
        undo.enter_context(following_modules(self._during))
        undo.callback(register_module_module_registration_hook(self._note_parent).remove)
        undo.enter_context(patched_once_imported({"transformers.training_args": self._arguments}))
        for name in ("backward", "grad"):
            self.before(torch.autograd, name, self._tell_of_backward)

    def before(self, owner: Any, name: str, act: Callable[..., None]) -> None:
        """`act` gets the arguments of each call of that function, before the function runs."""
        self.undo.enter_context(patch.object(owner, name, _after(act, getattr(owner, name))))

    def _tell_of_backward(self, *_: Any, **__: Any) -> None:
        for listener in self.on_backward:
            listener()

    def _arguments(self, module: ModuleType) -> Iterator[Patch]:
        def change(arguments: Any) -> None:
            for listener in self.on_arguments:
                listener(arguments)

        kind = module.TrainingArguments
        yield kind, "__post_init__", _after(change, kind.__post_init__)

    def _note_parent(self, parent: Module, _name: str, child: Module | None) -> None:
        if child is not None:
            self._parents[id(child)] = weakref.ref(parent)

    def _whole(self, module: Module) -> Module:
        """A script may call a model's parts one by one, as Lightning's `training_step` does."""
        seen = set()
        while id(module) not in seen and (known := self._parents.get(id(module))):
            seen.add(id(module))
            parent = known()
            if parent is not None and any(child is module for child in parent.children()):
                module = parent
        while inner := _WRAPPERS.get(type(module).__name__):
            module = getattr(module, inner)
        return module

    @contextmanager
    def _during(self, module: Module, _: object) -> Iterator[None]:
        for notice in self.on_any_module:
            notice(module)
        is_outermost = len(running.modules) == 1 and not is_in_backward()
        with ExitStack() as call:
            if is_outermost and any(parameter.is_cuda for parameter in module.parameters()):
                self._note_framework()
                self.models.add(model := self._whole(module))
                for listener in self.on_forward:
                    listener(model, module, call)
            yield

    def _note_framework(self) -> None:
        for frame in frames_from(sys._getframe()):
            name = str(frame.f_globals.get("__name__"))
            if name == "transformers.trainer":
                self.framework = Framework.TRANSFORMERS
            elif name.startswith(("lightning.pytorch.loops", "pytorch_lightning.loops")):
                self.framework = Framework.LIGHTNING


def _after(act: Callable[..., None], original: Any) -> Any:
    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        act(*args, **kwargs)
        return original(*args, **kwargs)

    return call


def is_trained(module: Module) -> bool:
    return torch.is_grad_enabled() and any(weight.requires_grad for weight in module.parameters())
