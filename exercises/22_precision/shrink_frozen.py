"""Store the frozen weights of a model in bfloat16.

A frozen parameter has requires_grad=False. It gets no updates, so it rarely needs float32. Convert
each frozen float32 parameter of `model` to bfloat16, and convert nothing else. The model almost
fills the memory, so you cannot hold two copies of it. You do not need to return anything.

>>> model = torch.nn.Linear(4, 4)
>>> weight = model.weight.requires_grad_(False)
>>> _ = shrink_frozen(model)
>>> weight.dtype, weight.nbytes  # it took 64 bytes before
(torch.bfloat16, 32)
>>> model.bias.dtype  # the bias is not frozen
torch.float32

Also checked:
- Each parameter stays the same object, because two layers may use one parameter (tied weights).
- Buffers keep their dtypes. So do frozen parameters of other dtypes, such as int8 or float16.
- The budget for the peak is the size of the model before the call, plus the size of its largest
  parameter.

You may leave normalization layers, such as BatchNorm, in float32. Do that in your own code, because
such a layer can raise an error with bfloat16 weights.

You can assume: a frozen parameter has no .grad. Different parameters do not share memory.
"""

import torch


def shrink_frozen(model: torch.nn.Module) -> None:
    raise NotImplementedError
