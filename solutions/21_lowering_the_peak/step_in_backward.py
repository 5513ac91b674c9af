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

from stridewise.course import also_right, mistake

MakeOptimizer = Callable[[list[torch.Tensor]], torch.optim.Optimizer]


def step_in_backward(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """Each parameter has its own optimizer, which is made once and keeps its state. The hook runs
    when the gradient is complete, even if two layers use the parameter. The hooks keep the
    parameters alive until they are removed, so call stop() in a `finally` block.
    """
    trained = [it for it in model.parameters() if it.requires_grad]
    optimizers = {it: make_optimizer([it]) for it in trained}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@also_right
def one_optimizer(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """An optimizer skips each parameter whose .grad is None, so each step updates only one
    parameter. This is slower, because every step looks at all the parameters.
    """
    trained = [it for it in model.parameters() if it.requires_grad]
    optimizer = make_optimizer(trained)

    def update(parameter: torch.Tensor) -> None:
        optimizer.step()
        optimizer.zero_grad()

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@also_right
def made_when_needed(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """Each optimizer is made at its first use. An ExitStack remembers how to remove the hooks."""
    from contextlib import ExitStack

    optimizers, undo = {}, ExitStack()

    def update(parameter: torch.Tensor) -> None:
        if parameter not in optimizers:
            optimizers[parameter] = make_optimizer([parameter])
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in model.parameters():
        if parameter.requires_grad:
            undo.callback(parameter.register_post_accumulate_grad_hook(update).remove)
    return undo.close


@mistake(caught_by="test_one_step")
def the_last_optimizer(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """Every hook reads the variable `optimizer` when the hook runs. By then, the variable holds
    the last optimizer.
    """
    trained = [it for it in model.parameters() if it.requires_grad]

    def update(parameter: torch.Tensor) -> None:
        optimizer.step()
        parameter.grad = None

    hooks = []
    for it in trained:
        optimizer = make_optimizer([it])
        hooks.append(it.register_post_accumulate_grad_hook(update))

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_it_fits")
def fill_with_zeros(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """A gradient that is full of zeros takes as much memory as any other gradient."""
    trained = [it for it in model.parameters() if it.requires_grad]
    optimizers = {it: make_optimizer([it]) for it in trained}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad.zero_()

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_several_steps")
def a_new_optimizer_each_time(
    model: torch.nn.Module, make_optimizer: MakeOptimizer
) -> Callable[[], None]:
    """Each step starts with no momentum."""
    trained = [it for it in model.parameters() if it.requires_grad]

    def update(parameter: torch.Tensor) -> None:
        make_optimizer([parameter]).step()
        parameter.grad = None

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_other_models")
def hook_every_parameter(
    model: torch.nn.Module, make_optimizer: MakeOptimizer
) -> Callable[[], None]:
    """A frozen parameter cannot have a hook."""
    trained = list(model.parameters())
    optimizers = {it: make_optimizer([it]) for it in trained}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_stop")
def never_stop(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """Emptying the list does not remove the hooks from the parameters."""
    trained = [it for it in model.parameters() if it.requires_grad]
    optimizers = {it: make_optimizer([it]) for it in trained}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = [it.register_post_accumulate_grad_hook(update) for it in trained]
    return hooks.clear


@mistake(caught_by="test_stop")
def two_hooks_for_a_tied_weight(
    model: torch.nn.Module, make_optimizer: MakeOptimizer
) -> Callable[[], None]:
    """A tied weight gets a hook from each of its layers, and the dict remembers only the last."""
    optimizers = {it: make_optimizer([it]) for it in model.parameters() if it.requires_grad}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = {}
    for layer in model.modules():
        for it in layer.parameters(recurse=False):
            if it.requires_grad:
                hooks[it] = it.register_post_accumulate_grad_hook(update)

    def stop() -> None:
        for hook in hooks.values():
            hook.remove()

    return stop


@mistake(caught_by="test_two_models")
def a_global_dict(model: torch.nn.Module, make_optimizer: MakeOptimizer) -> Callable[[], None]:
    """A second call replaces the dict, so the hooks of the first model lose their optimizers."""
    global optimizers
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizers = {parameter: make_optimizer([parameter]) for parameter in trained}

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = [parameter.register_post_accumulate_grad_hook(update) for parameter in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_starting_again")
def an_optimizer_on_each_parameter(
    model: torch.nn.Module, make_optimizer: MakeOptimizer
) -> Callable[[], None]:
    """The optimizer stays on its parameter after stop(), so a later call uses the old optimizer."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        if not hasattr(parameter, "_optimizer"):
            parameter._optimizer = make_optimizer([parameter])

    def update(parameter: torch.Tensor) -> None:
        parameter._optimizer.step()
        parameter.grad = None

    hooks = [parameter.register_post_accumulate_grad_hook(update) for parameter in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop


@mistake(caught_by="test_the_model_is_freed")
def a_dict_for_all_calls(
    model: torch.nn.Module, make_optimizer: MakeOptimizer
) -> Callable[[], None]:
    """Every call adds to one global dict, which keeps each model and its optimizer state alive."""
    optimizers = globals().setdefault("OPTIMIZERS", {})
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizers.update({parameter: make_optimizer([parameter]) for parameter in trained})

    def update(parameter: torch.Tensor) -> None:
        optimizers[parameter].step()
        parameter.grad = None

    hooks = [parameter.register_post_accumulate_grad_hook(update) for parameter in trained]

    def stop() -> None:
        for hook in hooks:
            hook.remove()

    return stop
