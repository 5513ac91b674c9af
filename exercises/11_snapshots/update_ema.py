"""Update a moving average of the weights, and update a tied weight only once.

The dict `ema` holds an average of each entry of model.state_dict(). Update each floating-point
average in place, to decay * average + (1 - decay) * the model's value. The code below is wrong for
tied weights. Fix it.

>>> model = torch.nn.Module()
>>> model.embed = model.head = torch.nn.Parameter(torch.ones(1))
>>> average = torch.zeros(1)
>>> ema = {"embed": average, "head": average.detach()}  # two objects, the same cell
>>> _ = update_ema(ema, model, 0.5)
>>> average
tensor([0.5000])

Also checked:
- An entry that is not floating-point, such as a count of batches, gets the model's value.
- ema keeps the same tensor objects, and none of them requires grad afterwards.
- Entries of ema may be separate slices of one storage.
- An entry may hold -inf, as an attention mask does. decay is then not 0 or 1.
- ema and the model may have different ties, and their keys may be in a different order.

You can assume: ema has the keys, shapes and dtypes of model.state_dict(). Its entries may be
contiguous, transposed, scalar tensors or slices, and none requires grad. Each element of an entry
has its own cell, and no entry shares memory with the model. If two entries share memory, they have
the same storage, offset, shape and strides, and the model's values for them are equal. decay is a
float from 0 to 1. What you return is ignored.
"""

import torch


def update_ema(ema: dict[str, torch.Tensor], model: torch.nn.Module, decay: float) -> None:
    for key, new in model.state_dict().items():
        if new.is_floating_point():
            ema[key].mul_(decay).add_(new, alpha=1 - decay)
        else:
            ema[key].copy_(new)
