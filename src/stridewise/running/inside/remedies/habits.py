"""Changes to the loop itself: when gradients are freed, and where saved tensors are kept."""

import weakref
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from stridewise.running.inside.remedies.training import Framework, Offers, Training, is_trained
from stridewise.running.remedies import Remedy

_ZERO_GRAD = """\
optimizer.step()
optimizer.zero_grad()  # directly after the step, and with no set_to_none=False"""
_NO_GRAD = """\
# Around each call of the model in evaluation:
with torch.no_grad():
    outputs = model(inputs)"""
_ON_THE_CPU = "with torch.autograd.graph.save_on_cpu(pin_memory=True):\n    {}"


class Habits:
    def __init__(self, training: Training) -> None:
        self._training = training
        self._steps = self._clearings = 0
        self._stepped: list[weakref.ref[Optimizer]] = []  # since the last forward pass
        self._keeps_gradients = self._has_backward = False
        # Models in eval mode that built a graph: each says whether backward has run since then.
        self._evaluated: dict[int, bool] = {}
        self._pending: set[int] = set()
        training.on_forward.append(self._before_forward)
        training.on_backward.append(self._before_backward)
        training.undo.callback(register_optimizer_step_post_hook(self._after_step).remove)
        for owner in (Optimizer, Module):
            training.before(owner, "zero_grad", self._count_clearing)

    def offers(self) -> Offers:
        # A script that does not clear them after every step wants to keep them.
        if self._keeps_gradients and self._clearings >= self._steps - 1:
            yield Remedy.ZERO_GRAD, _ZERO_GRAD
        if self._evaluated and not any(self._evaluated.values()):
            yield Remedy.NO_GRAD, _NO_GRAD
        if self._has_backward:
            has_trainer = self._training.framework is Framework.TRANSFORMERS
            call = "trainer.train()" if has_trainer else "outputs = model(inputs)"
            yield Remedy.OFFLOAD, _ON_THE_CPU.format(call)

    def _count_clearing(self, *_: Any, **__: Any) -> None:
        self._clearings += 1

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        self._steps += 1
        self._stepped.append(weakref.ref(optimizer))
        if Remedy.ZERO_GRAD in self._training.chosen:
            optimizer.zero_grad()

    def _before_backward(self) -> None:
        self._has_backward = True
        self._evaluated |= dict.fromkeys(self._pending, True)

    def _before_forward(self, model: Module, called: Module, call: ExitStack) -> None:
        for optimizer in filter(None, (stepped() for stepped in self._stepped)):
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            self._keeps_gradients |= any(weight.grad is not None for weight in weights)
        self._stepped.clear()
        if called.training:
            self._pending.discard(id(model))
        elif is_trained(called):
            self._pending.add(id(model))
            self._evaluated.setdefault(id(model), False)
            if Remedy.NO_GRAD in self._training.chosen:
                call.enter_context(torch.no_grad())
        if Remedy.OFFLOAD in self._training.chosen:
            call.enter_context(torch.autograd.graph.save_on_cpu(pin_memory=True))
