"""Gives an operator's results and its temporaries their blocks, in the order of its plan."""

from torch import Tensor, UntypedStorage

from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.hollow import Layout, hollow_storage
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.plans import Step
from stridewise.cuda.machine import Touch
from stridewise.cuda.races import region_of


class Placement:
    """Keep it until the kernel is queued: it holds the temporaries that the kernel frees last."""

    __slots__ = ("_held", "touches")

    def __init__(self, memory: Memory, steps: tuple[Step, ...], new: dict[int, Tensor]) -> None:
        """`new` has the results that need a block, by their positions."""
        self._held: dict[int, UntypedStorage] = {}
        self.touches: list[Touch] = []
        if steps:
            with modes_off():
                self._follow(memory, steps, new)
        for tensor in new.values():
            if memory.find(tensor) is None:
                memory.put_on_device(tensor)

    def _follow(self, memory: Memory, steps: tuple[Step, ...], new: dict[int, Tensor]) -> None:
        last_allocation = max(steps, key=lambda step: step.block)
        try:
            for step in steps[: steps.index(last_allocation) + 1]:
                if step.result is not None:
                    if step.result in new:
                        memory.put_on_device(new[step.result])
                elif self._held.pop(step.block, None) is None:
                    memory.require_room_for(step.nbytes)
                    self._held[step.block] = hollow_storage(step.nbytes)
                    memory.give_block(self._held[step.block])
        except BaseException:
            self._held.clear()  # C++ frees them before the error reaches Python
            raise
        for storage in self._held.values():
            if (buffer := memory.find(storage)) is not None:
                region = region_of((storage.nbytes(),), (1,), 0, 1)
                self.touches.append((buffer.allocation, region, True))


def lay_out(results: dict[int, Tensor], layouts: list[Layout]) -> None:
    """Gives the CPU's results the strides and the storages that they have on a GPU."""
    with modes_off():
        for position, result in results.items():
            if (layout := layouts[position]) != Layout.of(result) and layout.shape == result.shape:
                storage = UntypedStorage(layout.nbytes, device="cpu")
                values = result.clone()
                result.set_(storage, layout.offset, layout.shape, layout.strides).copy_(values)
