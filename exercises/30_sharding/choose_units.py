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


def choose_units(model: Module, limit: int) -> list[Module]:
    raise NotImplementedError
