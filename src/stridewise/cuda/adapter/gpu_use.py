"""Whether a block used the simulated GPU. If it did not, "no races" and "no waits" mean nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.devices import MAKE_INSIDE
from stridewise.cuda.clocks import HOST

_NOTHING_RAN = (
    "{}() cannot judge this block, because nothing in it ran on the simulated GPU. Choose the "
    "device inside the simulation: before it starts, torch.cuda.is_available() may be False. "
    'A "cuda" tensor from an earlier simulation is a CPU tensor now.'
)


@contextmanager
def requiring_gpu_work(function: str) -> Iterator[None]:
    """A block with no operator at all passes if the GPU was in use: it may only store a tensor."""
    gpu = active.require()
    timeline, listeners = gpu.machine.timeline, gpu.memory.listeners
    launched, met_before = len(timeline.operations), gpu.functions.real_memory_met.copy()
    used_the_gpu: set[bool] = set()

    def note(tensors: list[Tensor]) -> None:
        if True not in used_the_gpu:
            used_the_gpu.add(any(map(gpu.memory.on_device, tensors)))

    listeners.of_operands.append(note)
    try:
        yield
    finally:
        listeners.of_operands.remove(note)
    if met := list(gpu.functions.real_memory_met - met_before):
        raise RuntimeError(
            f"{function}() cannot judge this block, because it used {met[0]}. {MAKE_INSIDE}"
        )
    judged = timeline.operations[launched if used_the_gpu else 0 :]
    if True not in used_the_gpu and all(operation.lane == HOST for operation in judged):
        raise RuntimeError(_NOTHING_RAN.format(function))
