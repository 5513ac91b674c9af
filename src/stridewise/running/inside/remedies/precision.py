"""Autocast, and weights in bfloat16."""

import threading
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import Module

from stridewise.cuda.cards import A100, Chip
from stridewise.running.inside.remedies.training import Framework, Offers, Training
from stridewise.running.remedies import Remedy

_BFLOAT16 = {
    Framework.NONE: """\
# Around each forward pass and its loss, in evaluation too. Backward stays outside.
with torch.autocast("cuda", dtype=torch.bfloat16):
    loss = loss_function(model(inputs), targets)""",
    Framework.TRANSFORMERS: "TrainingArguments(..., bf16=True)",
    Framework.LIGHTNING: 'Trainer(..., precision="bf16-mixed")',
}
_FLOAT16 = {
    Framework.NONE: """\
scaler = torch.amp.GradScaler()  # once, before the loop
# Around each forward pass and its loss, in evaluation too:
with torch.autocast("cuda", dtype=torch.float16):
    loss = loss_function(model(inputs), targets)
scaler.scale(loss).backward()  # in place of loss.backward()
scaler.step(optimizer)  # in place of optimizer.step()
scaler.update()""",
    Framework.TRANSFORMERS: "TrainingArguments(..., fp16=True)",
    Framework.LIGHTNING: 'Trainer(..., precision="16-mixed")',
}
_WEIGHTS = "model.to(torch.bfloat16)  # directly after you create it, before it goes to the GPU"
_WITH_AUTOCAST = {Remedy.AUTOCAST, Remedy.AUTOCAST_FLOAT16, Remedy.SMALL_WEIGHTS}


class Precision:
    def __init__(self, training: Training, chip: Chip) -> None:
        self._training, self._has_bfloat16 = training, chip.capability >= A100.capability
        self._dtype = torch.bfloat16 if self._has_bfloat16 else torch.float16
        self._is_float32 = self._is_distributed = False
        self._own_dtypes: set[torch.dtype] = set()  # of the script's own autocast
        self._autocast, self._thread = ExitStack(), 0
        training.on_forward.append(self._before_forward)
        training.on_any_module.append(self._notice)
        if training.chosen & _WITH_AUTOCAST:
            training.on_backward.append(self._end_autocast)
            training.on_arguments.append(self._change_arguments)
            training.undo.callback(self._end_autocast)
        if Remedy.SMALL_WEIGHTS in training.chosen:
            for method in ("to", "cuda"):
                training.before(Module, method, lambda model, *_, **__: _shrink(model))

    def offers(self) -> Offers:
        if not self._is_float32:
            return
        autocast = (_BFLOAT16 if self._has_bfloat16 else _FLOAT16)[self._training.framework]
        if not self._own_dtypes:
            yield Remedy.AUTOCAST if self._has_bfloat16 else Remedy.AUTOCAST_FLOAT16, autocast
        # A GradScaler refuses 16-bit gradients, and a distributed wrapper has its own setting.
        if self._has_bfloat16 and not (torch.float16 in self._own_dtypes or self._is_distributed):
            yield Remedy.SMALL_WEIGHTS, _WEIGHTS if self._own_dtypes else f"{_WEIGHTS}\n{autocast}"

    def _notice(self, _: Module) -> None:
        if torch.is_autocast_enabled("cuda"):
            self._own_dtypes.add(torch.get_autocast_dtype("cuda"))

    def _change_arguments(self, arguments: Any) -> None:
        if not (arguments.fp16 or arguments.bf16):
            setattr(arguments, "bf16" if self._has_bfloat16 else "fp16", True)

    def _before_forward(self, model: Module, _: Module, __: ExitStack) -> None:
        """The loss comes after the call, so autocast stays on until backward."""
        chosen, self._thread = self._training.chosen, self._thread or threading.get_ident()
        self._is_float32 = self._is_float32 or _is_mostly_float32(model)
        self._is_distributed = (
            torch.distributed.is_available() and torch.distributed.is_initialized()
        )
        if Remedy.SMALL_WEIGHTS in chosen:
            _shrink(model)
        if not chosen & _WITH_AUTOCAST or self._training.framework is Framework.TRANSFORMERS:
            return
        if not (torch.is_grad_enabled() and torch.is_autocast_enabled("cuda")):
            self._end_autocast()
        if not torch.is_autocast_enabled("cuda") and threading.get_ident() == self._thread:
            self._autocast.enter_context(torch.autocast("cuda", dtype=self._dtype))

    def _end_autocast(self) -> None:
        if threading.get_ident() == self._thread:
            self._autocast.close()


def _is_mostly_float32(model: Module) -> bool:
    weights = [weight for weight in model.parameters() if not torch.nn.parameter.is_lazy(weight)]
    wide = sum(weight.numel() for weight in weights if weight.dtype is torch.float32)
    return 2 * wide > sum(weight.numel() for weight in weights)


def _shrink(model: Module) -> None:
    """Not through `to`, which calls this function."""
    if _is_mostly_float32(model):
        Module.bfloat16(model)
