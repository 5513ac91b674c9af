"""Write an optimizer whose small updates are not lost in bfloat16.

Write a class SmallStepSgd(parameters, lr) for bfloat16 parameters. Its method step() subtracts
lr * grad from each parameter. One update may be too small to change a bfloat16 number, but many
such updates must add up, as they would in float32.

>>> weight = torch.nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
>>> optimizer = SmallStepSgd([weight], lr=0.001)
>>> weight.grad = torch.ones_like(weight)
>>> for _ in range(250):
...     optimizer.step()
>>> weight.item(), weight.dtype  # torch.optim.SGD would leave the weight at 1.0
(0.75, torch.bfloat16)

Also checked:
- After each step, a parameter is equal to the float32 result, apart from bfloat16 rounding.
  You may also round lr * grad to bfloat16.
- Each parameter stays bfloat16, and stays in its own memory. step() does not change any .grad.
- `parameters` may be a generator, such as model.parameters().
- Some parameters may be frozen. step() skips any parameter whose .grad is None in that step.
- At the peak, your new tensors take at most 5 bytes for each element of the trainable parameters.
  This includes the tensors that __init__ makes.

You can assume: only your optimizer changes the parameters, and no parameter is given twice. A
frozen parameter stays frozen, and has no .grad. When memory is measured, there are 32 trainable
parameters of equal size.
"""

from collections.abc import Iterable

import torch

from stridewise.course import also_right, mistake


class SmallStepSgd:
    """Each trainable parameter has a float32 master weight, where the updates add up. copy_ rounds
    the master weight into the memory of the parameter.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = [p for p in parameters if p.requires_grad]
        self.masters = [p.detach().float() for p in self.parameters]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in zip(self.parameters, self.masters, strict=True):
            if parameter.grad is not None:
                master.sub_(parameter.grad, alpha=self.lr)
                parameter.copy_(master)


@also_right
class MastersOnFirstUse:
    """A master weight is made when its parameter first has a gradient, so a frozen parameter never
    gets one. The temporary tensors exist for one parameter at a time.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = list(parameters)
        self.masters = {}

    @torch.no_grad()
    def step(self) -> None:
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is None:
                continue
            if index not in self.masters:
                self.masters[index] = parameter.float()
            self.masters[index] = self.masters[index] - self.lr * parameter.grad.float()
            parameter.copy_(self.masters[index])


@also_right
class KeepsTheRemainder:
    """This keeps the part of the update that rounding lost, and adds that part to the next update.
    The method is called Kahan summation. The remainder must be float32 too: a remainder of 16 bits
    loses an update that is much smaller than the remainder.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = [p for p in parameters if p.requires_grad]
        self.remainders = [torch.zeros_like(p, dtype=torch.float32) for p in self.parameters]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, remainder in zip(self.parameters, self.remainders, strict=True):
            if parameter.grad is not None:
                exact = parameter.float() + remainder - self.lr * parameter.grad.float()
                parameter.copy_(exact)
                remainder.copy_(exact - parameter.float())


@mistake(caught_by="test_small_updates_add_up")
class Float32OnlyDuringTheStep:
    """The subtraction is exact enough. But its result is rounded to bfloat16 at once, and the next
    step starts from the rounded number.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = list(parameters)

    @torch.no_grad()
    def step(self) -> None:
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.copy_(parameter.float() - self.lr * parameter.grad.float())


@mistake(caught_by="test_parameters_stay_in_their_memory")
class NewStorageInEachStep:
    """Assigning to .data gives the parameter another storage. Older views of the parameter, such as
    the tensors of a state dict, keep the old values.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = [p for p in parameters if p.requires_grad]
        self.masters = [p.detach().float() for p in self.parameters]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in zip(self.parameters, self.masters, strict=True):
            if parameter.grad is not None:
                master.sub_(parameter.grad, alpha=self.lr)
                parameter.data = master.bfloat16()


@mistake(caught_by="test_a_generator_of_parameters_works")
class ReadsTheGeneratorTwice:
    """The first line that reads a generator uses it up, so the second list is empty."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.masters = [p.detach().float() for p in parameters if p.requires_grad]
        self.parameters = [p for p in parameters if p.requires_grad]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in zip(self.parameters, self.masters, strict=False):
            if parameter.grad is not None:
                master.sub_(parameter.grad, alpha=self.lr)
                parameter.copy_(master)


@mistake(caught_by="test_frozen_parameters_cost_nothing")
class MastersForFrozenParameters:
    """A frozen parameter gets no updates, so its master weight only wastes memory."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = list(parameters)
        self.masters = [p.detach().float() for p in self.parameters]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in zip(self.parameters, self.masters, strict=True):
            if parameter.grad is not None:
                master.sub_(parameter.grad, alpha=self.lr)
                parameter.copy_(master)


@mistake(caught_by="test_the_peak_is_within_the_budget")
class ConvertsAllGradientsFirst:
    """The list holds a float32 copy of every gradient at the same time."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.parameters = [p for p in parameters if p.requires_grad]
        self.masters = [p.detach().float() for p in self.parameters]

    @torch.no_grad()
    def step(self) -> None:
        grads = [None if p.grad is None else p.grad.float() for p in self.parameters]
        for parameter, master, grad in zip(self.parameters, self.masters, grads, strict=True):
            if grad is not None:
                parameter.copy_(master.sub_(grad, alpha=self.lr))


@mistake(caught_by="test_small_updates_add_up")
class Float16Masters:
    """float16 is only a little more exact than bfloat16, and its largest number is 65504."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        self.pairs = [(p, p.detach().half()) for p in parameters if p.requires_grad]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in self.pairs:
            if parameter.grad is not None:
                parameter.copy_(master.sub_(parameter.grad, alpha=self.lr))


@mistake(caught_by="test_tiny_updates_add_up")
class Bfloat16Remainder:
    """The remainder has the same problem as the parameter. Near 1, updates of 3e-6 stop adding up
    before the remainder is large enough to change the parameter.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        trainable = (p for p in parameters if p.requires_grad)
        self.pairs = [(p, torch.zeros_like(p, dtype=torch.bfloat16)) for p in trainable]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, remainder in self.pairs:
            if parameter.grad is not None:
                exact = parameter.float() + remainder - self.lr * parameter.grad.float()
                parameter.copy_(exact)
                remainder.copy_(exact - parameter.float())


@mistake(caught_by="test_tiny_updates_add_up")
class Float16Remainder:
    """float16 has three more bits than bfloat16. So the remainder stops growing too, when the
    updates are a few times smaller.
    """

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float) -> None:
        self.lr = lr
        trainable = (p for p in parameters if p.requires_grad)
        self.pairs = [(p, torch.zeros_like(p, dtype=torch.float16)) for p in trainable]

    @torch.no_grad()
    def step(self) -> None:
        for parameter, remainder in self.pairs:
            if parameter.grad is not None:
                exact = parameter.float() + remainder - self.lr * parameter.grad.float()
                parameter.copy_(exact)
                remainder.copy_(exact - parameter.float())
