"""The handle of a collective, and its future. Waiting makes a stream wait, and not the CPU."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.streams import Stream
from stridewise.cuda.clocks import Marker


def _wait(gpu: Device, marker: Marker | None) -> None:
    if marker is not None:
        with gpu.machine.lock:
            gpu.machine.wait(gpu.current.get(), marker)


class Work(dist.Work):
    """As in torch, it holds the outputs for as long as it lives, and `kept` until `wait`."""

    def __init__(
        self, gpu: Device, marker: Marker | None, outputs: list[Tensor], kept: list[Tensor]
    ) -> None:
        super().__init__()
        self._gpu, self._marker, self._outputs, self._kept = gpu, marker, outputs, kept
        self.is_a_barrier = False

    def wait(self, timeout: timedelta | None = None) -> bool:
        _wait(self._gpu, self._marker)
        if self._marker and (self.is_a_barrier or timeout):
            with self._gpu.machine.lock:
                why = "barrier()" if self.is_a_barrier else "wait(timeout)"
                self._gpu.block(why, [self._gpu.machine.mark(self._gpu.current.get())])
        self._kept.clear()
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        with self._gpu.machine.lock:
            return self._marker is None or self._gpu.machine.poll(self._marker)

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> "Future":
        return Future(self._gpu, self._marker, self._outputs)


class Future(torch.futures.Future[Any]):
    """It has its value at once. Only `wait` and `then` put later work after the collective."""

    def __init__(self, gpu: Device, marker: Marker | None, value: Any) -> None:
        super().__init__()
        self._gpu, self._marker = gpu, marker
        self.set_result(value)

    def wait(self) -> Any:
        _wait(self._gpu, self._marker)
        return self.value()

    def then(self, callback: Callable[[Any], Any]) -> "Future":
        if self._marker is None:
            return Future(self._gpu, None, callback(self))
        with Stream.with_id(self._marker.lane) as stream:
            result = callback(self)
            return Future(self._gpu, stream.marker(), result)

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self.then(callback)
