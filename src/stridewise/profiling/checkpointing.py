"""Whether a module that has checkpointing switched on really runs a checkpoint."""

import sys
import threading

import torch
from torch.nn import Module
from torch.utils import checkpoint

from stridewise._text.frames import frames_from
from stridewise._torch.engine import is_in_backward
from stridewise.profiling.watching import Args, tensors_in
from stridewise.trace.usage import SwitchedOn

# The switches of transformers, diffusers and timm, and what people call their own.
_SWITCHES = frozenset(
    {
        "activation_checkpointing",
        "checkpoint_activations",
        "checkpointing",
        "grad_checkpointing",
        "gradient_checkpointing",
        "use_activation_checkpointing",
        "use_checkpoint",
        "use_checkpointing",
        "use_gradient_checkpointing",
    }
)


class Checkpointing(threading.local):
    """Follows the calls of the modules that have a switch on."""

    call: SwitchedOn | None = None  # the innermost

    def enter(self, module: Module, name: str) -> None:
        outer = self.call
        if not torch.is_grad_enabled():
            if outer:  # a reentrant checkpoint, torch's or a library's own, switches grad off
                outer.has_run = True
        elif not _SWITCHES.isdisjoint(attributes := vars(module)) and any(
            attributes.get(switch) is True for switch in _SWITCHES
        ):
            self.call = SwitchedOn(name, module.training)
            # Only a checkpoint calls a module in backward.
            self.call.has_run = is_in_backward() or bool(outer and outer.has_run)
            if outer:
                outer.has_inner = True

    def leave(self, outer: SwitchedOn | None, *, has_returned: bool) -> None:
        """`outer` is what `call` was before `enter`."""
        if self.call and self.call is not outer:
            self.call.has_returned, self.call = has_returned, outer

    def before_operator(self, call: SwitchedOn, args: Args) -> None:
        if call.has_run or call.has_inner:
            return
        frames = frames_from(sys._getframe())
        if any(frame.f_globals.get("__name__") == checkpoint.__name__ for frame in frames):
            call.has_run = True
        elif not call.builds_a_graph and torch.is_grad_enabled():
            call.builds_a_graph = any(tensor.requires_grad for tensor in tensors_in(args))
