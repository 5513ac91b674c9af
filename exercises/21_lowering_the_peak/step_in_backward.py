"""Make backward update each parameter, and free its gradient at once.

After this call, every backward must train the model, as if optimizer.step() and
optimizer.zero_grad() followed it. make_optimizer(parameters) returns a new optimizer for a list of
parameters. Return a function, stop. After stop(), backward must behave as usual again, and none of
your hooks may remain on the model.

>>> model = torch.nn.Linear(1, 1, bias=False)
>>> _ = torch.nn.init.ones_(model.weight)
>>> stop = step_in_backward(model, lambda parameters: torch.optim.SGD(parameters, lr=0.25))
>>> model(torch.ones(1)).sum().backward()
>>> model.weight.item(), model.weight.grad
(0.75, None)
>>> stop()
>>> model(torch.ones(1)).sum().backward()
>>> model.weight.item(), model.weight.grad
(0.75, tensor([[1.]]))

Also checked:
- The budget: in a model of 16 equal layers, with a tiny batch and plain SGD, the peak of a
  forward and backward pass is at most 1.25 times the size of the parameters. That peak includes
  the parameters, and every tensor that your code keeps.
- The optimizer may have state, such as momentum, which must last from step to step.
- Some parameters may be frozen (requires_grad is False), or may not be used in the forward pass.
- Two layers may use the same parameter.
- Several models may be trained in this way at the same time. Each has its own stop.
- After stop(), a model and its optimizers are freed when the caller drops the model and stop.

You can assume: every .grad is None at the start, and at least one parameter is not frozen. The
optimizer updates each parameter independently of the others. You may make one optimizer for each
parameter, or one optimizer for all of them.
"""

from collections.abc import Callable

import torch

MakeOptimizer = Callable[[list[torch.Tensor]], torch.optim.Optimizer]


def step_in_backward(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    raise NotImplementedError
