"""Calculate the memory that one rank keeps, for each stage of ZeRO.

Return the bytes of the parameters, the gradients and Adam's state on one of `ranks` ranks. A
gradient is as large as its parameter, and the state is twice as large. Stage 0 divides nothing,
stage 1 the state, stage 2 also the gradients, and stage 3 also the parameters.

>>> model = torch.nn.Linear(4, 6, bias=False)  # 6 rows of 16 bytes
>>> [bytes_per_rank(model, 2, stage) for stage in range(4)]
[384, 288, 240, 192]

Also checked:
- Each tensor is divided along dimension 0. Every rank keeps the same number of rows, so round up.
- The parameters may have different dtypes, and may be on the meta device.
- A frozen parameter has no gradient and no state.
- A tied weight (one Parameter with two names) counts once. Module buffers do not count.

You can assume: different Parameters do not share memory, and each uses its whole storage.
"""

import torch


def bytes_per_rank(model: torch.nn.Module, ranks: int, stage: int) -> int:
    raise NotImplementedError
