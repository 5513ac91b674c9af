"""Runs one group's collectives: on which stream, what they keep alive, and their values."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.device import Device
from stridewise.cuda.adapter.effects import Rerun, Write
from stridewise.cuda.adapter.hollow import has_no_values, set_stand_in, stand_in_of
from stridewise.cuda.adapter.no_values.known import is_float, is_weight
from stridewise.cuda.adapter.no_values.transfers import TransfersWithNoValues
from stridewise.cuda.adapter.other_ranks import SHARDS, Exchange, Held, callers
from stridewise.cuda.adapter.ranks.work import Work
from stridewise.cuda.clocks import Lane, Marker, Queue
from stridewise.cuda.guesses import Assumption
from stridewise.cuda.machine import Touch
from stridewise.cuda.world import NCCL
from stridewise.profiling.watching import not_an_operator

_FIRST_LANE = 1001  # beyond the streams that a program can make
_ALONE = Assumption(
    "A group has only one rank, so its collectives only copy. What NCCL takes for itself in such a "
    "group is not counted."
)


class Collective(NamedTuple):
    name: str
    given: list[Tensor]
    outputs: list[Tensor]
    compute: Callable[[Held], Sequence[Tensor]]  # the elements of each output
    is_async: bool
    temporaries: Sequence[Tensor] = ()
    is_from_another: bool = False  # another rank sends, so our own values say nothing


class Communicator:
    def __init__(
        self, gpu: Device, ranks: tuple[int, ...], own: int, *, uses_nccl: bool, takes_cpu: bool
    ) -> None:
        self._gpu, self._ranks, self._own = gpu, ranks, own
        self.uses_nccl, self._takes_cpu = uses_nccl, takes_cpu
        self._number, self._has_started = 0, False
        self._queue: Queue | None = None
        self._kept: deque[tuple[Marker, list[Tensor]]] = deque()

    def run(self, collective: Collective) -> Work:
        gpu, (sharding, has_objects) = self._gpu, callers()
        tensors = [*collective.given, *collective.outputs, *collective.temporaries]
        sides = set(map(gpu.memory.on_device, tensors))
        if False in sides and not (self._takes_cpu or has_objects):
            raise RuntimeError("No backend type associated with device type cpu")
        if len(sides) > 1:
            raise ValueError(f"The tensors of {collective.name} must all be on one device")
        exchange = Exchange(
            collective.name, self._ranks, self._number, collective.given, has_objects
        )
        self._number += 1
        current = gpu.current.get()
        with gpu.machine.lock, modes_off():
            gpu.memory.catch_up()
            gpu.on_exchange(exchange)
            gpu.memory.listeners.after(not_an_operator(collective.name), tuple(tensors), ())
            if self.uses_nccl and (True in sides or has_objects):
                self._start()
            if True not in sides:
                if has_objects and not self._takes_cpu:  # with NCCL, the bytes go through the GPU
                    gpu.transfers.finish_stream("a collective of objects")
                if touches := self._touches(collective):
                    gpu.machine.touch_from_host(collective.name, touches)
                self._fill(collective, exchange, sharding)
                return Work(gpu, None, collective.outputs, [])
            self._fill(collective, exchange, sharding)
            self._let_go()
            marker = self._launch(collective, current)
        kept = tensors if collective.is_async else []
        self._kept.append((marker, kept))
        return Work(gpu, marker, collective.outputs, kept)

    def _start(self) -> None:
        if self._has_started:
            return
        self._has_started, machine = True, self._gpu.machine
        if len(self._ranks) == 1:
            machine.note(_ALONE)
            return
        machine.world.communicators += 1
        machine.world.first_collective = machine.world.first_collective or self._gpu.own_line()
        allocator = machine.pools.allocator
        if allocator.outside and allocator.capacity:  # a named card, and not only room for tensors
            allocator.capacity = max(allocator.capacity - NCCL, 1)
            allocator.outside += NCCL

    def _let_go(self) -> None:
        """Torch frees the tensors of a finished collective that nobody waited for at the next."""
        while self._kept and (
            not self._kept[0][1] or self._kept[0][0].time <= self._gpu.machine.now
        ):
            marker, tensors = self._kept.popleft()
            for buffer in filter(None, map(self._gpu.memory.find, tensors)):
                # That it has finished is luck, so it must not order the program's later work.
                buffer.allocation.record_stream(self._gpu.machine.queue(marker.lane))
            tensors.clear()

    def _own_queue(self) -> Queue:
        if self._queue is None:
            names = self._gpu.machine.timeline.names
            names.of_collectives.add(lane := Lane(_FIRST_LANE + len(names.of_collectives)))
            names.describe(lane, "the collective's stream")
            self._queue = self._gpu.machine.queue(lane)
        return self._queue

    def _touches(self, collective: Collective) -> list[Touch]:
        written = [*collective.outputs, *collective.temporaries]
        touches = []
        for tensors, is_write in ((collective.given, False), (written, True)):
            for tensor in tensors:
                if buffer := self._gpu.memory.find(tensor):
                    buffer.is_blank = False
                    touches += buffer.touch(tensor, is_write)
        return touches

    def _launch(self, collective: Collective, current: Queue) -> Marker:
        """With `async_op=False`, torch launches on the current stream."""
        machine, memory = self._gpu.machine, self._gpu.memory
        queue = self._own_queue() if collective.is_async else current
        machine.wait(queue, machine.mark(current))
        touches, effect = self._touches(collective), None
        nbytes = sum(tensor.nbytes for tensor in collective.outputs)
        if memory.has_values:
            effect = Rerun.never(machine)
            buffers = ((memory.find(tensor), tensor) for tensor in collective.outputs)
            effect.writes = [Write(at.view(tensor), tensor, False) for at, tensor in buffers if at]
        duration = 2 * machine.duration_of("upload", nbytes)
        machine.current = queue
        try:
            machine.launch(
                "kernel", collective.name, touches, effect, duration, holds=nbytes if effect else 0
            )
        finally:
            machine.current = current
        return machine.mark(queue)

    def _fill(self, collective: Collective, exchange: Exchange, sharding: str) -> None:
        """Gives the outputs the values that they have if all runs in order."""
        gpu, outputs = self._gpu, collective.outputs
        if isinstance(transfers := gpu.transfers, TransfersWithNoValues):
            if not self._is_known(collective, transfers, sharding):
                source = collective.given[0]
                is_a_weight = is_weight(source) and not has_no_values(source)
                stand_in = 1 if is_a_weight or collective.is_from_another else stand_in_of(source)
                for output in outputs:
                    set_stand_in(output, stand_in)
                return
            sharding = ""
        held = Held(exchange, self._own, gpu.other_ranks, sharding)
        # First all the values, because an output may share its memory with an input.
        values = [value.clone() for value in collective.compute(held)]
        for output, value in zip(outputs, values, strict=True):
            gpu.memory.before_write(output)
            output.copy_(value.view(output.shape))
        if held.assumption is SHARDS:
            gpu.before_made_up()
        if held.assumption:
            gpu.note(held.assumption)

    def _is_known(
        self, collective: Collective, transfers: TransfersWithNoValues, sharding: str
    ) -> bool:
        given = collective.given
        if any(map(has_no_values, given)) or any(map(is_weight, given)):
            return False
        if (sharding or collective.is_from_another) and any(is_float(one.dtype) for one in given):
            return False
        for output in collective.outputs:
            transfers.before_filling(output)
        return not any(map(has_no_values, collective.outputs))
