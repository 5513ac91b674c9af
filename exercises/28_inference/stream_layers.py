"""Run a model whose weights stay on the CPU, and have different shapes.

For each weight in order, copy the weight to the GPU on `stream`, and compute
`x = layer(x, weight_on_gpu)` on the caller's stream. Return the last x. The GPU has room for only
two weights.

>>> weights = [torch.ones(2, 3).pin_memory(), torch.ones(3, 1).pin_memory()]
>>> x = torch.ones(2, device="cuda")
>>> stream_layers(torch.matmul, weights, x, torch.cuda.Stream()).tolist()
[6.0]
>>> weights[0].device.type
'cpu'

Also checked:
- The weights on the GPU take at most twice the size of the largest, and are freed when you return.
  Reserved memory does not grow with the number of layers, even if the GPU is far behind the CPU.
- The copies overlap the layers. If the layers are slower than the copies, each layer starts as soon
  as the layer before it ends.
- The caller's stream is not always the default stream. It is still current when you return.
- Both streams may have queued work before the call. After the call, the caller may allocate and
  write new tensors on either stream at once.
- The CPU must not wait.

You can assume: there is at least one weight. The weights are pinned, contiguous and of one dtype.
Nothing requires grad. `layer` returns a new small tensor, and keeps no reference to the weight.
"""

from collections.abc import Callable

import torch


def stream_layers(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    raise NotImplementedError
