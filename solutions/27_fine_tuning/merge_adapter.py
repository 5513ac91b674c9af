"""Merge a LoRA adapter into one layer, and change no other layer.

`layer` is an nn.Linear inside `model`. Add b @ a to its weight, in place. But if another module of
`model` has the same Parameter (tied weights), leave that Parameter unchanged, and give `layer` a
new Parameter with the merged values. You need not return anything.

>>> model = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2))
>>> model[0].weight = model[1].weight = nn.Parameter(torch.zeros(2, 2))
>>> _ = merge_adapter(model, model[1], torch.ones(1, 2), torch.ones(2, 1))
>>> model[0].weight.sum().item(), model[1].weight.sum().item()
(0.0, 4.0)

Also checked:
- The weight keeps its dtype and its requires_grad. It is float32 or bfloat16.
- `a` and `b` are float32, and may require grad. You may round them to the weight's dtype.
- The other module may have the Parameter under any name.
- The model may list `layer` itself twice. That is one module, so its weight is not tied.
- Apart from a new Parameter, your new tensors take at most a quarter of weight.nbytes at one time.

You can assume: different parameters do not share memory, and the weight has no .grad. When memory
is measured, the weight is a contiguous (1024, 1024) matrix, and the rank is 4.
"""

import torch
from torch import nn

from stridewise.course import also_right, mistake


def merge_adapter(model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor) -> None:
    """modules() lists each module once, so two users of the weight are two different modules.
    addmm_ adds the product directly to the weight, and never stores b @ a.
    """
    weight = layer.weight
    users = [m for m in model.modules() for p in m.parameters(recurse=False) if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@also_right
def a_few_rows_at_a_time(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """The product for 16 rows is small, so it can stay in float32 until it is added."""
    old = layer.weight
    others = (module for module in model.modules() if module is not layer)
    tied = any(p is old for module in others for p in module.parameters(recurse=False))
    merged = torch.empty_like(old) if tied else old.detach()
    with torch.no_grad():
        for start in range(0, len(old), 16):
            rows = slice(start, start + 16)
            merged[rows] = old[rows] + b[rows] @ a
    if tied:
        layer.weight = nn.Parameter(merged, old.requires_grad)


@also_right
def look_up_the_owners(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """Each name of the weight leads to its module. For a tied weight, addmm makes the new tensor
    and adds the product in one call.
    """
    weight = layer.weight
    names = [n for n, p in model.named_parameters(remove_duplicate=False) if p is weight]
    owners = {model.get_submodule(name.rpartition(".")[0]) for name in names}
    thin = b.detach().to(weight.dtype), a.detach().to(weight.dtype)
    if owners == {layer}:
        weight.detach().addmm_(*thin)
    else:
        layer.weight = nn.Parameter(weight.detach().addmm(*thin), weight.requires_grad)


@mistake(caught_by="test_other_modules_keep_the_old_weight")
def always_in_place(model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor) -> None:
    """The write also changes every other module that has this weight."""
    dtype = layer.weight.dtype
    layer.weight.detach().addmm_(b.detach().to(dtype), a.detach().to(dtype))


@mistake(caught_by="test_other_modules_keep_the_old_weight")
def new_parameter_on_the_old_storage(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """nn.Parameter does not copy. The new object uses the storage of the tied weight."""
    weight = layer.weight
    users = [m for m in model.modules() for p in m.parameters(recurse=False) if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@mistake(caught_by="test_other_modules_keep_the_old_weight")
def counts_in_parameters(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """parameters() lists a tied weight only once, so this never finds a tie."""
    weight = layer.weight
    users = [p for p in model.parameters() if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@mistake(caught_by="test_other_modules_keep_the_old_weight")
def looks_only_at_the_name_weight(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """A module may have the tied weight under another name."""
    weight = layer.weight
    users = [m for m in model.modules() if getattr(m, "weight", None) is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@mistake(caught_by="test_a_weight_that_is_not_tied_stays_in_place")
def counts_the_names(model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor) -> None:
    """A layer that is listed twice has two names for its weight, but needs no copy."""
    weight = layer.weight
    users = [p for _, p in model.named_parameters(remove_duplicate=False) if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@mistake(caught_by="test_a_weight_that_is_not_tied_stays_in_place")
def always_a_new_parameter(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """Anything that still holds the old Parameter, such as an optimizer, keeps the old values
    alive.
    """
    old = layer.weight
    merged = old.detach().addmm(b.detach().to(old.dtype), a.detach().to(old.dtype))
    layer.weight = nn.Parameter(merged, old.requires_grad)


@mistake(caught_by="test_the_weight_is_still_frozen_or_trainable")
def unfreezes_the_weight(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """A new Parameter requires grad by default."""
    weight = layer.weight
    users = [m for m in model.modules() for p in m.parameters(recurse=False) if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone())
    with torch.no_grad():
        layer.weight.addmm_(b.to(weight.dtype), a.to(weight.dtype))


@mistake(caught_by="test_the_peak_is_within_the_budget")
def forms_the_whole_update(
    model: nn.Module, layer: nn.Linear, a: torch.Tensor, b: torch.Tensor
) -> None:
    """The addition is in place, but b @ a is a temporary with the shape of the weight."""
    weight = layer.weight
    users = [m for m in model.modules() for p in m.parameters(recurse=False) if p is weight]
    if len(users) > 1:
        layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    with torch.no_grad():
        layer.weight.add_(b @ a)
