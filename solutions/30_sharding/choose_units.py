"""Choose the modules on which to call fully_shard, so that no unit is too large.

Return a list of modules, in the order of the calls, with `model` last. Do not call fully_shard.
Each module becomes a unit, and takes the parameters inside it that no earlier unit has taken. No
unit may take more than `limit` bytes of parameters.

>>> model = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(4)))
>>> model[3].weight = model[0].weight  # three weights are left, with 64 bytes each
>>> units = choose_units(model, 64)
>>> [layer in units for layer in model], units[-1] is model
([False, True, True, False], True)

Also checked:
- A module comes after the units inside it, and is listed only once.
- A ModuleList or a ModuleDict cannot be a unit.
- A module cannot be a unit if it shares a tied Parameter with a module outside it.
- Small units are slow. If a module can be a unit, and all the parameters inside it fit in `limit`,
  choose no module inside it. This holds for `model` too.
- Frozen parameters count, a tied Parameter counts once, and module buffers do not count.

You can assume: each module has one parent, and `model` can be a unit. If you choose every largest
module that can be a unit and fits, the parameters that are left for `model` fit too.
"""

import torch
from torch.nn import Module

from stridewise.course import also_right, mistake


def choose_units(model: Module, limit: int) -> list[Module]:
    """Go down from the model, and stop at the first module that can be a unit and fits.

    The model takes whatever is left, such as a tied embedding.
    """

    def is_unit(module: Module) -> bool:
        inside, weights = set(module.modules()), set(module.parameters())
        outside = [other for other in model.modules() if other not in inside]
        return (
            not isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict)
            and sum(weight.nbytes for weight in weights) <= limit
            and all(weights.isdisjoint(other.parameters(recurse=False)) for other in outside)
        )

    def search(module: Module) -> list[Module]:
        if is_unit(module):
            return [module]
        return [unit for child in module.children() for unit in search(child)]

    return [unit for unit in search(model) if unit is not model] + [model]


@also_right
def by_names(model: Module, limit: int) -> list[Module]:
    """A module keeps its ties inside if it has every name of each of its parameters.

    This answer also makes units of the modules that are too large. They take only what is left.
    """
    everywhere = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    units, waiting = [], [model]
    while waiting:
        module = waiting.pop()
        own = set(module.parameters())
        names = len(list(module.named_parameters(remove_duplicate=False)))
        is_allowed = names == sum(weight in own for weight in everywhere)
        is_allowed &= not isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict)
        if is_allowed:
            units.append(module)
        if not is_allowed or sum(weight.nbytes for weight in own) > limit:
            waiting.extend(module.children())
    return units[::-1]


@also_right
def only_until_the_rest_fits(model: Module, limit: int) -> list[Module]:
    """Take the largest possible unit, again and again, until the model can take the rest."""
    holders: dict[torch.Tensor, set[Module]] = {}
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            holders.setdefault(weight, set()).add(module)
    sizes = {module: sum(w.nbytes for w in module.parameters()) for module in model.modules()}
    units, covered, left = [], set(), sizes[model]
    for module in sorted(sizes, key=lambda module: -sizes[module]):
        inside = set(module.modules())
        if left <= limit or module in covered or sizes[module] > limit:
            continue
        if isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
            continue
        if all(holders[weight] <= inside for weight in module.parameters()):
            units.append(module)
            covered |= inside
            left -= sizes[module]
    return [*units, model]


@mistake(caught_by="test_every_unit_fits")
def only_the_model(model: Module, limit: int) -> list[Module]:
    """This is the lesson's first example: FSDP gathers the whole model at once."""
    return [model]


@mistake(caught_by="test_inner_modules_come_first")
def outer_modules_first(model: Module, limit: int) -> list[Module]:
    """modules() lists the model first. The first call would then take every parameter."""
    return list(model.modules())


@mistake(caught_by="test_a_container_is_not_a_unit")
def whatever_fits(model: Module, limit: int) -> list[Module]:
    """A ModuleList may fit, but it is never called, so nothing would gather its weights."""

    def search(module: Module) -> list[Module]:
        if sum(weight.nbytes for weight in module.parameters()) <= limit:
            return [module]
        return [unit for child in module.children() for unit in search(child)]

    return [unit for unit in search(model) if unit is not model] + [model]


@mistake(caught_by="test_a_tied_weight_is_in_one_unit")
def forget_the_ties(model: Module, limit: int) -> list[Module]:
    """The embedding and the head become two units, although they have one weight."""

    def search(module: Module) -> list[Module]:
        is_container = isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict)
        if not is_container and sum(weight.nbytes for weight in module.parameters()) <= limit:
            return [module]
        return [unit for child in module.children() for unit in search(child)]

    return [unit for unit in search(model) if unit is not model] + [model]


@mistake(caught_by="test_a_module_that_fits_is_not_divided")
def every_module_that_is_allowed(model: Module, limit: int) -> list[Module]:
    """Every unit fits, but each small Linear costs three collectives of its own."""
    everywhere = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    units = []
    for module in model.modules():
        own = set(module.parameters())
        names = len(list(module.named_parameters(remove_duplicate=False)))
        is_container = isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict)
        if not is_container and names == sum(weight in own for weight in everywhere):
            units.append(module)
    return units[::-1]
