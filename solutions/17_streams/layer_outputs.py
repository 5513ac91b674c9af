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

import time
from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake

Layer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def layer_outputs(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """Each wait covers the copies that are queued so far, so each layer waits for its own weight.
    `stream` waits only before the first copy, so the next copy can run during the layer.
    """
    stream.wait_stream(torch.cuda.current_stream())  # an earlier call may still read the slots
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@also_right
def queue_every_copy_first(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """There is an event after each copy. So a layer waits for its own weight, and not for any later
    weight.
    """
    stream.wait_stream(torch.cuda.current_stream())  # an earlier call may still read the slots
    arrivals = []
    with torch.cuda.stream(stream):
        for weight, slot in zip(weights, slots, strict=True):
            slot.copy_(weight, non_blocking=True)
            arrivals.append(stream.record_event())
    outputs = []
    for slot, arrived in zip(slots, arrivals, strict=True):
        torch.cuda.current_stream().wait_event(arrived)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight", starter=True)
def no_wait(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The layer is launched after the copy. But it is on another stream, so it may run first."""
    stream.wait_stream(torch.cuda.current_stream())  # an earlier call may still read the slots
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight")
def print_first(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The print waits for the caller's stream, not for the copy. It only lets time pass."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        print(x)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight")
def sleep_first(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """A sleep does not wait for the copy. If the copy takes longer, the layer reads too early."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        time.sleep(0.02)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight")
def wait_reversed(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The wrong stream waits. The next copy is delayed, but the layer can still run too early."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        stream.wait_stream(torch.cuda.current_stream())
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight")
def wait_too_early(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The wait covers only the previous copy, because this layer's copy is not queued yet."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_waits_for_its_weight")
def wait_inside_the_block(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """Inside the `with` block, the current stream is `stream`. So `stream` waits for itself."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
            torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_any_stream_may_call")
def default_stream_waits(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The default stream waits. That is right only if the caller is on the default stream."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.default_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_the_host_never_waits")
def synchronize_everywhere(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """There is no race, but the CPU waits during every copy, and cannot queue more work."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.synchronize()
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_the_next_copy_overlaps_the_layer")
def wait_both_ways(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """Each copy waits for the previous layer, although that layer does not use the copy's slot. So
    no copy runs during a layer.
    """
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_each_layer_is_given_its_slot")
def ignore_the_slots(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The wait is right, but the slots are not used. Each new GPU tensor is freed while its layer
    may still need it.
    """
    outputs = []
    for weight in weights:
        with torch.cuda.stream(stream):
            loaded = weight.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, loaded)
        outputs.append(x)
    return outputs


@mistake(caught_by="test_gradients_reach_x")
def detach_the_outputs(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """The values are right, but no gradient can flow from these outputs back to x."""
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x.detach())
    return outputs


@mistake(caught_by="test_a_second_call_waits_for_the_first")
def only_one_call(
    layer: Layer,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    slots: list[torch.Tensor],
    stream: torch.cuda.Stream,
) -> list[torch.Tensor]:
    """One call has no race. But the copies of a second call do not wait for the layers of the first
    call, which may still be reading the slots.
    """
    outputs = []
    for weight, slot in zip(weights, slots, strict=True):
        with torch.cuda.stream(stream):
            slot.copy_(weight, non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        x = layer(x, slot)
        outputs.append(x)
    return outputs
