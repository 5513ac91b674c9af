"""Run a model, and return the output of one of its layers.

You want to look at the features inside a model. Call model(x) once. Return a tensor with the
values, shape and dtype that the output of `layer` had when the layer returned it. Later layers may
overwrite that output in place.

>>> model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.ReLU(inplace=True))
>>> model[0].weight = nn.Parameter(torch.tensor([[-2.0]]))
>>> result = capture_output(model, model[0], torch.ones(1, 1))
>>> result.tolist()  # the value before the ReLU
[[-2.0]]
>>> result.requires_grad  # the result keeps no graph alive
False

Also checked:
- The output may be a view of another tensor, and the model may later write to that other tensor.
- Afterwards, the model has none of your hooks. It still has the hooks that it had before.
- If the model raises an error, the error reaches the caller, and your hook is still removed.

You can assume: the model calls `layer` exactly once, and `layer` returns one tensor. You do not
need to undo what model(x) itself changes.
"""

import torch
from torch import nn

from stridewise.course import also_right, mistake


def capture_output(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """detach() removes the graph, and clone() copies the values before a later layer can overwrite
    them. The `with` statement removes the hook, even after an error.
    """
    seen = []
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone())):
        model(x)
    return seen[0]


@also_right
def without_a_graph(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Under no_grad, the model builds no graph, so detach() is not needed. The copy is still
    needed. The `finally` clause removes the hook, even after an error.
    """
    seen = []
    handle = layer.register_forward_hook(lambda _, args, out: seen.append(out.clone()))
    try:
        with torch.no_grad():
            model(x)
    finally:
        handle.remove()
    return seen[0]


@mistake(caught_by="test_later_layers_do_not_change_the_result")
def detached(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """detach() never copies, and cpu() does not copy a tensor that is already on the CPU. So the
    next layer overwrites the recorded values.
    """
    seen = []
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().cpu())):
        model(x)
    return seen[0]


@mistake(caught_by="test_later_layers_do_not_change_the_result")
def copied_too_late(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The copy is made after the model has finished. By then, the later layers have overwritten the
    output.
    """
    seen = []
    with layer.register_forward_hook(lambda _, args, out: seen.append(out)):
        model(x)
    return seen[0].detach().clone()


@mistake(caught_by="test_the_result_has_no_graph")
def clone_alone(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Autograd records clone(), so the copy holds the graph of all the earlier layers."""
    seen = []
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.clone())):
        model(x)
    return seen[0]


@mistake(caught_by="test_the_hook_is_removed")
def never_removed(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The hook stays on the layer. Every later forward pass adds one more copy to a list that is
    never used again.
    """
    seen = []
    layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone()))
    model(x)
    return seen[0]


@mistake(caught_by="test_the_hook_is_removed_after_an_error")
def removed_on_success(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """If the model raises an error, the line that removes the hook does not run."""
    seen = []
    handle = layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone()))
    model(x)
    handle.remove()
    return seen[0]


@mistake(caught_by="test_the_output_may_be_a_view")
def hands_on_a_copy(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """The next layer gets a copy, so it cannot overwrite the output. But if the output is a view, a
    write to its base still changes the recorded values.
    """
    seen = []

    def swap(module: nn.Module, args: tuple, output: torch.Tensor) -> torch.Tensor:
        seen.append(output.detach())
        return output.clone()

    with layer.register_forward_hook(swap):
        model(x)
    return seen[0]


@mistake(caught_by="test_the_result_is_the_layers_output")
def squeezed(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """squeeze() changes the shape. A batch of one row loses its first dimension."""
    seen = []
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone())):
        model(x)
    return seen[0].squeeze()


@mistake(caught_by="test_the_layers_are_not_changed")
def left_in_eval_mode(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """eval() changes the caller's model, and the change stays after the call. If the caller
    continues to train, dropout is off, and batch norm no longer updates its statistics.
    """
    seen = []
    model.eval()
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone())):
        model(x)
    return seen[0]


@mistake(caught_by="test_only_the_caller_keeps_the_result")
def one_list_for_all_calls(
    model: nn.Module,
    layer: nn.Module,
    x: torch.Tensor,
    seen: list = [],  # noqa: B006
) -> torch.Tensor:
    """Python makes a default argument only once. So the list keeps the result of every call."""
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone())):
        model(x)
    return seen[-1]


@mistake(caught_by="inputs")
def runs_in_eval_mode(model: nn.Module, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Some layers, such as dropout, compute other values in eval mode. So this is not the output
    that model(x) gives. Also, train() gives every layer the same mode, even a layer that had
    another mode before.
    """
    seen, was_training = [], model.training
    with layer.register_forward_hook(lambda _, args, out: seen.append(out.detach().clone())):
        try:
            model.eval()(x)
        finally:
            model.train(was_training)
    return seen[0]
