"""Keep a layer's input for exactly as long as backward may need it.

SampleGradients(layer) adds hooks to an nn.Linear. Its method backward(loss, retain_graph,
create_graph) runs loss.backward with those flags. It returns the weight's gradient for each sample,
as the function `shares` computes it. The code below works only for one backward after each forward
pass. Fix it.

>>> import weakref
>>> layer = nn.Linear(1, 1)
>>> tracker = SampleGradients(layer)
>>> x = torch.tensor([[1.0], [2.0]], requires_grad=True) * 10
>>> storage, loss = weakref.ref(x.untyped_storage()), layer(x).sum()
>>> del x
>>> tracker.backward(loss, retain_graph=True).tolist()  # shape (batch, out, in)
[[[10.0]], [[20.0]]]
>>> tracker.backward(loss).tolist()  # the second backward needs the input again
[[[10.0]], [[20.0]]]
>>> storage() is None  # now the input has been freed
True

Also checked:
- Whenever PyTorch keeps the graph, a second backward works. This includes create_graph=True alone.
- After a backward with neither flag set, your class no longer keeps the input alive.
- A forward pass under no_grad keeps no input alive, and does not affect the next backward.
- The forward pass does not copy the input.
- If the caller drops the layer and your object, the layer is freed, even if no backward has run.

You can assume: a forward pass calls the layer once, on an input of shape (batch, in) that requires
grad. Nothing overwrites the layer's input or output. The loss comes from the latest forward pass
with grad mode on. If either flag is True, you may keep the input. You do not need private functions
or the Python stack.
"""

from typing import Any

import torch
from torch import nn

from stridewise.course import also_right, mistake


def shares(grad_output: torch.Tensor, layer_input: torch.Tensor) -> torch.Tensor:
    """Return the weight's gradient for each sample. Their sum is the whole weight's gradient."""
    return grad_output.detach().unsqueeze(2) * layer_input.detach().unsqueeze(1)


class SampleGradients:
    """The backward method gets the flags from its caller, so that method decides when to free the
    input. The hooks do not need to know the flags. The forward hook ignores a pass under no_grad.

    The input is detached, because its graph holds the layer, and the layer's hooks hold this
    object. The garbage collector cannot free that reference cycle.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        if retain_graph is None:
            retain_graph = create_graph
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        if not retain_graph:
            self.input = None
        result, self.result = self.result, None  # it is as large as one weight for each sample
        return result


@also_right
class SavedByAutograd:
    """A custom Function keeps the input with save_for_backward. Autograd frees the input together
    with the other saved tensors, so this code never has to look at the flags.
    """

    def __init__(self, layer: nn.Linear) -> None:
        results = self.results = []

        class Tap(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, output: torch.Tensor, layer_input: torch.Tensor) -> torch.Tensor:
                ctx.save_for_backward(layer_input)
                return output.view_as(output)

            @staticmethod
            def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
                results[:] = [shares(grad, *ctx.saved_tensors)]
                return grad, None

        layer.register_forward_hook(lambda _, args, output: Tap.apply(output, args[0].detach()))

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        return self.results.pop()


@mistake(caught_by="test_a_kept_graph_can_be_used_again", starter=True)
class AlwaysFrees:
    """The backward hook always frees the input. With retain_graph=True, the graph is kept for a
    second backward, but the input is gone.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)
        self.input = None

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        return self.result


@mistake(caught_by="test_a_kept_graph_can_be_used_again")
class AsksGradMode:
    """In this backward hook, grad mode shows create_graph, not retain_graph. With retain_graph=True
    alone, grad mode is off, so the input is freed too early.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)
        if not torch.is_grad_enabled():
            self.input = None

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        return self.result


@mistake(caught_by="test_create_graph_keeps_the_graph_by_default")
class TakesNoneForFalse:
    """This treats retain_graph=None as False. But None means the value of create_graph. So with
    create_graph=True alone, the input is freed too early.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        if not retain_graph:
            self.input = None
        return self.result


@mistake(caught_by="test_the_last_backward_frees_the_input")
class NeverFrees:
    """The input is never freed after backward. Every layer with these hooks keeps one activation
    until the next forward pass replaces it.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        return self.result


@mistake(caught_by="test_an_evaluation_disturbs_nothing")
class KeepsEveryInput:
    """The forward hook also runs under no_grad. It then replaces the input that backward needs, and
    it keeps an input that no backward will use.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        self.input = args[0].detach()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        if retain_graph is None:
            retain_graph = create_graph
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        if not retain_graph:
            self.input = None
        return self.result


@mistake(caught_by="test_the_input_is_not_copied")
class KeepsACopy:
    """The original input can be freed at the right time. But the clone takes the same amount of
    memory again, and it stays after backward.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0].detach().clone()

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        return self.result


@mistake(caught_by="test_a_dropped_layer_is_freed")
class KeepsTheGraph:
    """The input holds its graph, the graph holds the layer for the backward hook, and the layer's
    hooks hold this object. If no backward ends this reference cycle, the layer is never freed.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self.input = self.result = None
        layer.register_forward_hook(self._after_forward)
        layer.register_full_backward_hook(self._after_backward)

    def _after_forward(self, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
        if torch.is_grad_enabled():
            self.input = args[0]

    def _after_backward(self, layer: nn.Module, grad_input: tuple, grad_output: tuple) -> None:
        self.result = shares(grad_output[0], self.input)

    def backward(
        self, loss: torch.Tensor, retain_graph: bool | None = None, create_graph: bool = False
    ) -> torch.Tensor:
        if retain_graph is None:
            retain_graph = create_graph
        loss.backward(retain_graph=retain_graph, create_graph=create_graph)
        if not retain_graph:
            self.input = None
        return self.result
