"""Fix a loop whose outputs are right only when it prints.

For each i, copy the pinned CPU tensor weights[i] into the GPU tensor slots[i], on `stream`. Then
run x = layer(x, slots[i]) on the caller's stream (the stream that is current when your function is
called). Return the list of all the layers' outputs. The code below has a race. Fix it.

>>> weights = [torch.tensor([w]).pin_memory() for w in (2.0, 3.0)]
>>> slots = [torch.empty(1, device="cuda") for _ in weights]
>>> x, stream = torch.ones(1, device="cuda"), torch.cuda.Stream()
>>> with torch.cuda.stream(stream):
...     torch.cuda._sleep(1_000_000_000)  # keeps `stream` busy, so the copies start late
>>> outputs = layer_outputs(torch.mul, x, weights, slots, stream)
>>> stream.query()  # has `stream` finished? No: the CPU did not wait
False
>>> torch.cat(outputs).tolist()
[2.0, 6.0]

Also checked:
- The CPU must not wait.
- While a layer runs, the copy of the next weight must be able to run too.
- The caller's stream is not always the default stream. It may still be computing x.
- `stream` may be busy with earlier work.
- The layers of an earlier call, on the caller's stream, may still be reading the slots.
- If x requires a gradient, every output must pass a gradient back to x.

You can assume: there is at least one weight, and one slot for each weight. The caller keeps the
slots and the weights alive, and does not change them. `layer` returns a new tensor.
"""

from collections.abc import Callable

import torch

Layer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def layer_outputs(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    stream.wait_stream(torch.cuda.current_stream())  # an earlier call may still read the slots
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        x = layer(x, slot)
        outputs.append(x)
    return outputs
