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

import torch
from torch import nn


def shares(grad_output: torch.Tensor, layer_input: torch.Tensor) -> torch.Tensor:
    """Return the weight's gradient for each sample. Their sum is the whole weight's gradient."""
    return grad_output.detach().unsqueeze(2) * layer_input.detach().unsqueeze(1)


class SampleGradients:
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
