"""Find the gradient of a model's score with respect to the output of one layer.

Grad-CAM needs this gradient to show which parts of an image a model used. model(x) returns a scalar
tensor, the score. Return the gradient of the score with respect to the output of `layer`, as that
output was when the layer returned it. Later layers may overwrite that output.

>>> class Total(nn.Module):
...     def forward(self, x):
...         return x.sum()
>>> model = nn.Sequential(nn.Linear(1, 2, bias=False), nn.ReLU(inplace=True), Total())
>>> model[0].weight = nn.Parameter(torch.tensor([[-1.0], [2.0]]))
>>> output_gradient(model, model[0], torch.ones(1, 1)).tolist()  # the ReLU turns -1 into 0
[[0.0, 1.0]]
>>> model[0].weight.grad is None
True

Also checked:
- The output may be a view, with any strides.
- The weights may be frozen. Then the output requires grad because x does.
- The .grad of every parameter is the same as before the call.
- Afterwards, the model has none of your hooks, even if the model raised an error.

You can assume: x has a float dtype. The model calls `layer` exactly once, and `layer` returns one
tensor that requires grad and is not a leaf. The score is computed from that output. The later
layers use no other tensor that shares memory with that output. You do not need to undo what
model(x) itself changes, and x.grad may change.
"""

import torch
from torch import nn

from stridewise.course import also_right, mistake


def output_gradient(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The later layers overwrite a clone, so the output keeps its own history. Autograd records the
    clone, so the gradient reaches the output. torch.autograd.grad does not change the .grad of any
    parameter.
    """
    outputs = []

    def keep(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        outputs.append(output)
        return output.clone()

    with layer.register_forward_hook(keep):
        score = model(x)
    return torch.autograd.grad(score, outputs)[0]


@also_right
def add_a_zero(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The hook adds a tensor of zeros to the output. That tensor has the same gradient as the
    output, and no layer writes to it. With `inputs`, backward fills in only the .grad of that
    tensor.
    """
    zeros = []

    def add(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        zeros.append(torch.zeros_like(output, requires_grad=True))
        return output + zeros[0]

    with layer.register_forward_hook(add):
        model(x).backward(inputs=zeros)
    return zeros[0].grad


@mistake(caught_by="test_a_later_layer_may_work_in_place")
def keeps_the_output(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The in-place ReLU changes the kept tensor into the output of the ReLU. So this returns the
    gradient of the wrong output.
    """
    outputs = []
    with layer.register_forward_hook(lambda _, args, output: outputs.append(output)):
        score = model(x)
    return torch.autograd.grad(score, outputs)[0]


@mistake(caught_by="test_a_later_layer_may_work_in_place")
def full_backward_hook(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """A full backward hook replaces the output with a view that must not be changed in place. So
    the in-place ReLU raises an error.
    """
    seen = []
    with layer.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(outputs)):
        torch.autograd.grad(model(x), list(model.parameters()))
    return seen[0]


@mistake(caught_by="test_the_gradient_is_right")
def keeps_the_copy(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The ReLU cannot overwrite the clone. But the score was not computed from the clone, so the
    clone has no gradient.
    """
    outputs = []
    with layer.register_forward_hook(lambda _, args, output: outputs.append(output.clone())):
        score = model(x)
    return torch.autograd.grad(score, outputs)[0]


@mistake(caught_by="test_the_model_is_left_as_it_was")
def plain_backward(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The result is right. But backward() also adds to the .grad of every parameter, and that
    changes the next step of the optimizer.
    """
    outputs = []

    def keep(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        output.retain_grad()
        outputs.append(output)
        return output.clone()

    with layer.register_forward_hook(keep):
        model(x).backward()
    return outputs[0].grad


@mistake(caught_by="test_the_hook_is_removed_after_an_error")
def removed_on_success(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """If the model raises an error, the hook is not removed. It then keeps the output and the graph
    of every later step.
    """
    outputs = []

    def keep(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        outputs.append(output)
        return output.clone()

    handle = layer.register_forward_hook(keep)
    score = model(x)
    handle.remove()
    return torch.autograd.grad(score, outputs)[0]


@mistake(caught_by="test_the_output_is_freed")
def one_list_for_all_calls(
    model: nn.Module,
    layer: nn.Module,
    x: torch.Tensor,
    outputs: list = [],  # noqa: B006
) -> torch.Tensor:
    """Python makes a default argument only once. So the list keeps the output of every call, and
    the graph of that output.
    """

    def keep(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        outputs.append(output)
        return output.clone()

    with layer.register_forward_hook(keep):
        score = model(x)
    return torch.autograd.grad(score, outputs[-1])[0]
