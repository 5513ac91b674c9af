"""An optimizer's step with no large temporaries, and its state in 8 bits."""

from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, optim
from torch.optim.optimizer import register_optimizer_step_pre_hook

from stridewise.running.inside.remedies.training import Framework, Offers, Training
from stridewise.running.remedies import Remedy

_CAN_FUSE = (optim.Adam, optim.SGD, optim.Adagrad)  # AdamW is an Adam
# As in bitsandbytes: a smaller tensor keeps its state in float32, and each block has one scale.
_FEWEST_ELEMENTS, _BLOCK = 4096, 256
_EIGHT_BITS = """\
import bitsandbytes
optimizer = bitsandbytes.optim.{0}8bit(...)  # in place of torch.optim.{0}(...)"""


class Optimizers:
    def __init__(self, training: Training) -> None:
        self._training = training
        self._names: dict[Remedy, str] = {}  # of the optimizer's class
        training.undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        if Remedy.FUSED in training.chosen:
            for kind in _CAN_FUSE:
                training.undo.enter_context(patch.object(kind, "__init__", _fused(kind.__init__)))
        if Remedy.EIGHT_BITS in training.chosen:

            def step(optimizer: optim.Optimizer, closure: Any = None) -> Any:
                loss = closure() if closure else None
                self._step_in_8_bits(optimizer)
                return loss

            for adam in (optim.Adam, optim.AdamW):
                training.undo.enter_context(patch.object(adam, "step", step))

    def offers(self) -> Offers:
        has_trainer = self._training.framework is Framework.TRANSFORMERS
        for remedy, name in self._names.items():
            if has_trainer and name == "AdamW":
                setting = "adamw_torch_fused" if remedy is Remedy.FUSED else "adamw_bnb_8bit"
                yield remedy, f'TrainingArguments(..., optim="{setting}")'
            elif remedy is Remedy.EIGHT_BITS:
                yield remedy, _EIGHT_BITS.format(name)
            else:
                option = "fused=True" if remedy is Remedy.FUSED else "foreach=False"
                yield remedy, f"optimizer = torch.optim.{name}(..., {option})"

    def _before_step(self, optimizer: optim.Optimizer, *_: Any) -> None:
        kind, groups = type(optimizer), optimizer.param_groups
        weights = [weight for group in groups for weight in group["params"]]
        if not kind.__module__.startswith("torch.optim") or not weights or not weights[0].is_cuda:
            return
        if issubclass(kind, _CAN_FUSE):
            if not groups[0].get("fused"):
                self._names[Remedy.FUSED] = kind.__name__
        elif groups[0].get("foreach", False) is not False:
            self._names[Remedy.ONE_BY_ONE] = kind.__name__
            for group in groups if Remedy.ONE_BY_ONE in self._training.chosen else ():
                group["foreach"] = False
        is_plain = all(type(weight.data) is Tensor for weight in weights)
        if issubclass(kind, optim.Adam) and is_plain and not groups[0]["amsgrad"]:
            self._names[Remedy.EIGHT_BITS] = kind.__name__

    @torch.no_grad()
    def _step_in_8_bits(self, optimizer: optim.Optimizer) -> None:
        """It allocates what bitsandbytes does, so that the package need not be installed."""
        wide = set()
        if self._training.framework is Framework.TRANSFORMERS:  # its Trainer makes this exception
            modules = (module for model in self._training.models for module in model.modules())
            wide = {id(part.weight) for part in modules if isinstance(part, torch.nn.Embedding)}
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if weight.grad is not None:
                if "state1" not in optimizer.state[weight]:
                    optimizer.state[weight] = _state_of(weight, is_wide=id(weight) in wide)
                weight.sub_(weight.grad)


def _state_of(weight: Tensor, *, is_wide: bool) -> dict[str, Tensor]:
    is_wide = is_wide or weight.numel() < _FEWEST_ELEMENTS
    dtype = torch.float32 if is_wide else torch.uint8
    state = {name: torch.zeros_like(weight, dtype=dtype) for name in ("state1", "state2")}
    for name in () if is_wide else ("absmax1", "absmax2"):
        state[name] = weight.new_zeros(-(-weight.numel() // _BLOCK), dtype=torch.float32)
    return state


def _fused(original: Any) -> Any:
    @wraps(original)
    def make(*args: Any, **kwargs: Any) -> None:
        original(*args, **{**kwargs, "fused": True, "foreach": None})

    return make
