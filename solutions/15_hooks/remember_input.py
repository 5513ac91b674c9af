"""Add a hook that keeps a layer's input for backward, without copying it.

Register a hook on `layer`. In each forward pass with grad mode on, the hook stores the layer's
input in kept["input"]. Under no_grad, no backward will follow, so the hook must do nothing.

>>> layer, kept = nn.Linear(2, 1), {}
>>> remember_input(layer, kept)
>>> x = torch.ones(3, 2)
>>> out = layer(x)
>>> with torch.no_grad():
...     out = layer(torch.zeros(3, 2))
>>> kept["input"].untyped_storage() is x.untyped_storage()  # still x, and not a copy
True

Also checked:
- Only grad mode matters. The layer may be in eval mode, and the input may need no gradient.
- Apart from kept["input"], the hook keeps no input alive.

You can assume: the layer is an nn.Linear, and it is called as layer(x).
"""

import torch
from torch import nn

from stridewise.course import also_right, mistake


def remember_input(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """The hook checks grad mode in every forward pass. detach() does not copy the input.

    Without detach(), `kept` would hold the graph. If the layer also has a full backward hook, that
    graph holds the layer. This is a reference cycle that the garbage collector cannot free.
    """

    def hook(module: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            kept["input"] = args[0].detach()

    layer.register_forward_hook(hook)


@also_right
def before_the_layer_runs(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """A forward pre-hook runs before the layer, and gets the same input. detach() does not copy."""

    def hook(module: nn.Module, args: tuple) -> None:
        if torch.is_grad_enabled():
            kept["input"] = args[0].detach()

    layer.register_forward_pre_hook(hook)


@mistake(caught_by="test_no_grad_is_ignored")
def keeps_every_input(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """A forward hook also runs under no_grad. So a validation batch replaces the needed input."""
    layer.register_forward_hook(lambda module, args, output: kept.update(input=args[0]))


@mistake(caught_by="test_the_input_is_not_copied")
def keeps_a_copy(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """The graph already keeps the input, so the clone doubles the memory that the input takes."""

    def hook(module: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            kept["input"] = args[0].detach().clone()

    layer.register_forward_hook(hook)


@mistake(caught_by="test_the_input_is_stored")
def asks_for_training_mode(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """Training mode is not grad mode. A layer in eval mode still builds a graph."""

    def hook(module: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if module.training:
            kept["input"] = args[0]

    layer.register_forward_hook(hook)


@mistake(caught_by="test_no_grad_is_ignored")
def asks_only_once(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """This checks grad mode when the hook is registered, and not when the hook runs."""
    if torch.is_grad_enabled():
        layer.register_forward_hook(lambda module, args, output: kept.update(input=args[0]))


@mistake(caught_by="inputs")
def asks_the_output(layer: nn.Module, kept: dict[str, torch.Tensor]) -> None:
    """The output does not always require grad when grad mode is on. If the layer is frozen and the
    input needs no gradient, this hook stores nothing.
    """

    def hook(module: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if output.requires_grad:
            kept["input"] = args[0]

    layer.register_forward_hook(hook)
