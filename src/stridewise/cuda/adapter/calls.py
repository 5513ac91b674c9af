"""What one thread's Python call in progress knows, and the operators below it need to know."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from stridewise.trace.ids import CPU, DeviceId

Follower = Callable[[tuple[Any, ...]], bool]  # True if the engine is adding up two gradients


@dataclass(slots=True)
class Call:
    """Below Python every device is "cpu", so the call says where new tensors go."""

    told: DeviceId | None = None  # its `device` argument
    arguments: tuple[Any, ...] = ()  # if it was not told, they go where these are
    usual: DeviceId = CPU  # or, with no tensor among them, here
    reads_on_cpu_only: bool = False  # its CPU version reads values that its CUDA version does not
    # Operands that need a gradient, and were on the other side from the operator's result.
    crossed: tuple[torch.Tensor, ...] = ()


class Calls(threading.local):
    def __init__(self) -> None:
        self.current = Call()
        self.before_each_operator: Follower | None = None
        self.is_watched = False  # whether this thread takes part in the simulation
        self.tags_nodes = False
        self.is_for_a_wrapper = False  # the next operator goes to its wrapper's own dispatch

    @contextmanager
    def in_backward(self, before_each_operator: Follower) -> Iterator[None]:
        outer = self.current, self.before_each_operator
        self.before_each_operator = before_each_operator
        try:
            yield
        finally:
            self.current, self.before_each_operator = outer
