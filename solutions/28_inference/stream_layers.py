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

from stridewise.course import also_right, mistake


def stream_layers(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """A flat buffer can hold a weight of any shape, as a view. The buffers belong to the caller's
    stream, which has waited for every copy. So it is safe to free them on return.
    """
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
        free[i % 2] = caller.record_event()
    return x


@also_right
def wait_then_free(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """Each weight gets a new tensor, whose block belongs to `stream`. That stream waits for a layer
    before it can reuse the block of that layer's weight.
    """
    caller = torch.cuda.current_stream()
    with torch.cuda.stream(stream):
        ahead = weights[0].cuda(non_blocking=True)
    for following in [*weights[1:], None]:
        caller.wait_stream(stream)
        current = ahead
        if following is not None:
            with torch.cuda.stream(stream):
                ahead = following.cuda(non_blocking=True)
        x = layer(x, current)
        stream.wait_stream(caller)
    return x


@also_right
def buffers_of_the_side_stream(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """The buffers belong to `stream`, so the first copies need no wait. record_stream protects the
    two blocks after the function returns.
    """
    caller, largest = torch.cuda.current_stream(), max(weight.nbytes for weight in weights)
    with torch.cuda.stream(stream):
        buffers = [torch.empty(largest, dtype=torch.uint8, device="cuda") for _ in range(2)]
    done = []
    for i, weight in enumerate(weights):
        with torch.cuda.stream(stream):
            if i >= 2:
                done[i - 2].wait()
            on_gpu = buffers[i % 2][: weight.nbytes].view(weight.dtype).view_as(weight)
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_event(stream.record_event())
        on_gpu.record_stream(caller)
        x = layer(x, on_gpu)
        done.append(caller.record_event())
    return x


@mistake(caught_by="test_a_layer_waits_for_its_weight")
def never_waits_for_the_copy(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """A layer can read its buffer before the weight has arrived."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        x = layer(x, on_gpu)
        free[i % 2] = caller.record_event()
    return x


@mistake(caught_by="test_a_weight_stays_until_its_layer_ends")
def refills_too_soon(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """The third copy overwrites the first weight, which the first layer may still need."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
    return x


@mistake(caught_by="test_older_work_is_not_disturbed")
def trusts_a_new_buffer(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """A new buffer may get the block of a freed tensor, whose kernels are still queued."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [stream.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
        free[i % 2] = caller.record_event()
    return x


@mistake(caught_by="test_later_work_does_not_disturb_the_layers")
def frees_without_protection(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """The buffers belong to `stream`. After the return, that stream can reuse them while the last
    layers are still queued.
    """
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    with torch.cuda.stream(stream):
        buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
        free[i % 2] = caller.record_event()
    return x


@mistake(caught_by="test_the_cpu_does_not_wait")
def synchronizes(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """There is no race, but the CPU waits for every copy."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 2
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 2])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        stream.synchronize()
        x = layer(x, on_gpu)
        free[i % 2] = caller.record_event()
    return x


@mistake(caught_by="test_the_copies_overlap_the_layers")
def waits_for_every_layer(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """Each copy waits for the layer just before it, although that layer reads the other buffer."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(2, largest, dtype=weights[0].dtype, device="cuda")
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 2, : weight.numel()].view(weight.shape)
        stream.wait_stream(caller)
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
    return x


@mistake(caught_by="test_two_weights_are_enough")
def three_buffers(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """A third buffer is over the budget."""
    caller = torch.cuda.current_stream()
    largest = max(weight.numel() for weight in weights)
    buffers = torch.empty(3, largest, dtype=weights[0].dtype, device="cuda")
    free = [caller.record_event()] * 3
    for i, weight in enumerate(weights):
        on_gpu = buffers[i % 3, : weight.numel()].view(weight.shape)
        stream.wait_event(free[i % 3])
        with torch.cuda.stream(stream):
            on_gpu.copy_(weight, non_blocking=True)
        caller.wait_stream(stream)
        x = layer(x, on_gpu)
        free[i % 3] = caller.record_event()
    return x


@mistake(caught_by="test_reserved_memory_does_not_grow")
def records_every_weight(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """The CPU runs ahead, and the allocator holds the block of every weight until its layer has
    run. So the whole model ends up on the GPU.
    """
    caller = torch.cuda.current_stream()
    for weight in weights:
        with torch.cuda.stream(stream):
            on_gpu = weight.cuda(non_blocking=True)
        caller.wait_stream(stream)
        on_gpu.record_stream(caller)
        x = layer(x, on_gpu)
    return x


@also_right
def allocate_on_the_callers_stream(
    layer: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    weights: list[torch.Tensor],
    x: torch.Tensor,
    stream: torch.cuda.Stream,
) -> torch.Tensor:
    """Each weight gets a block of the caller's stream, so it can be freed as soon as its layer is
    queued. The next copy is launched before the layer, so it does not wait for that layer.
    """
    caller = torch.cuda.current_stream()

    def fetch(weight: torch.Tensor) -> tuple[torch.Tensor, torch.cuda.Event]:
        on_gpu = torch.empty_like(weight, device="cuda")
        stream.wait_stream(caller)
        with torch.cuda.stream(stream):
            return on_gpu.copy_(weight, non_blocking=True), stream.record_event()

    queue = [fetch(weights[0])]
    for i in range(len(weights)):
        if i + 1 < len(weights):
            queue.append(fetch(weights[i + 1]))
        caller.wait_event(queue[0][1])
        x = layer(x, queue.pop(0)[0])
    return x
