"""Make all the gradients of a model views of one bucket.

Return a new contiguous 1-D tensor, the bucket. Give each parameter that requires grad its own part
of the bucket, in the order of model.parameters(), with no gaps. Make that part the parameter's
.grad. One all_reduce could then send all the gradients.

>>> model = nn.Linear(2, 1)
>>> model.bias.grad = torch.tensor([5.0])
>>> bucket = bucket_gradients(model)
>>> model(torch.tensor([2.0, 3.0])).backward()
>>> bucket
tensor([2., 3., 6.])

Also checked:
- An existing gradient keeps its values. A .grad that was None becomes zeros.
- Each .grad has the strides of its parameter, as it does in DDP. A parameter may be transposed or
  channels-last.
- A frozen parameter gets no part, and a tied parameter gets only one part.
- The bucket has the dtype and the device of the trained parameters, and does not require grad.
- Allocate nothing but the bucket.

You can assume: at least one parameter requires grad. All such parameters have the same dtype and
device, and no parameter has gaps between its cells.
"""

import torch
from torch import nn


def bucket_gradients(model: nn.Module) -> torch.Tensor:
    raise NotImplementedError
