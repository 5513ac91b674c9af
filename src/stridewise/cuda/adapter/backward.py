"""Runs each node of a backward pass on the stream of its forward op, as the real engine does."""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from stridewise._torch.accumulating import references_when_unused
from stridewise._torch.engine import next_node_number, node_name, node_number, running_node
from stridewise._torch.modes import functions_off, modes_off
from stridewise.cuda.adapter.calls import Call, Calls
from stridewise.cuda.adapter.handovers import Handover, Handovers
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.table.waits import node_waits
from stridewise.cuda.adapter.transfers import Transfers
from stridewise.cuda.clocks import Queue
from stridewise.cuda.machine import Machine
from stridewise.memory.pieces import is_plain
from stridewise.profiling.watching import tensors_in
from stridewise.trace.ids import CPU, GPU

Node = Any
Gradients = tuple[torch.Tensor | None, ...]

# Keys in a node's metadata.
_STREAM = "simulated stream"
_NOTED_AT = "first seen by the simulator at this node number"
_IS_ON_DEVICE = "simulated device of input"


class _Passes(threading.local):
    innermost: "_Pass | None" = None


class CurrentStream:
    """Remembers which stream was current when each autograd node was made.

    For the first thread, a node's number says that. Each thread numbers its own nodes, so the
    nodes of the other threads are tagged.
    """

    def __init__(
        self, machine: Machine, memory: Memory, transfers: Transfers, calls: Calls
    ) -> None:
        self.machine, self.memory, self.transfers, self.calls = machine, memory, transfers, calls
        self.has_crossings = self._has_tags = False
        self._first_nodes, self._queues = [0], [machine.current]
        self._passes = _Passes()

    def get(self) -> Queue:
        if self._passes.innermost is not None:
            self._passes.innermost.follow_engine(())
        return self.machine.current

    def set(self, queue: Queue) -> None:
        self.get()
        self.switch(queue)

    def switch(self, queue: Queue) -> None:
        if queue is not self.machine.current:
            self.machine.current = queue
            if not self.calls.tags_nodes:
                self._first_nodes.append(next_node_number())
                self._queues.append(queue)

    def tag(self, results: Iterable[torch.Tensor], first_number: int) -> None:
        pending: list[Node] = [it.grad_fn for it in results]
        while pending:
            node = pending.pop()
            if (
                node is not None
                and _STREAM not in node.metadata
                and node_number(node) >= first_number
            ):
                node.metadata[_STREAM], self._has_tags = self.machine.current.lane, True
                pending += [child for child, _ in node.next_functions]

    def of_node(self, node: Node) -> Queue:
        if self._has_tags and _STREAM in node.metadata:
            return self.machine.queue(node.metadata[_STREAM])
        return self._queues[bisect_right(self._first_nodes, node_number(node)) - 1]

    def of_accumulator(self, node: Node, first_consumer: Node) -> Queue:
        """It was made along with its first consumer, and keeps that stream while it lives."""
        if node_number(first_consumer) < node.metadata.pop(_NOTED_AT, 0):
            del node.metadata[_STREAM]  # no call showed it to us: a custom Function made it
        return self.machine.queue(
            node.metadata.setdefault(_STREAM, self.of_node(first_consumer).lane)
        )

    def note_leaves(self, args: tuple[Any, ...]) -> list[Node]:
        """An accumulator's first consumer may be in a graph that never has a backward pass.

        Keep the result until the call has made its own nodes.
        """
        if len(self._queues) == 1 or self.calls.tags_nodes or not torch.is_grad_enabled():
            return []
        nodes = []
        for leaf in tensors_in(args):
            if is_plain(leaf) and leaf.requires_grad and leaf.is_leaf and not leaf.is_inference():
                if _STREAM not in (metadata := _accumulator(leaf).metadata):
                    # This stays only on a node that lives on, from before any stream was selected.
                    metadata.update({_STREAM: self._queues[0].lane, _NOTED_AT: next_node_number()})
                nodes.append(_accumulator(leaf))
                nodes[-1].metadata.setdefault(_STREAM, self.machine.current.lane)
        return nodes

    def note_crossings(self, operands: Iterable[torch.Tensor]) -> None:
        """To autograd both sides are the CPU, so it would leave a gradient on the wrong one."""
        for tensor in operands if torch.is_grad_enabled() else ():
            edge: Any = torch.autograd.graph.get_gradient_edge(tensor)
            edge.node.metadata[_IS_ON_DEVICE, edge.output_nr] = self.memory.on_device(tensor)
            self.has_crossings = True

    @contextmanager
    def backward(self, outputs: Any) -> Iterator[None]:
        """From outside, the whole pass acts as one operation on the calling stream."""
        outer = self._passes.innermost
        references_when_unused()
        running = _Pass(self, outputs)
        with running.hooked(), self.calls.in_backward(running.follow_engine):
            self._passes.innermost = running
            try:
                yield
            finally:
                self._passes.innermost = outer
                running.finish()


class _Pass:
    def __init__(self, current: CurrentStream, outputs: Any) -> None:
        self._current, self._machine, self._memory = current, current.machine, current.memory
        self._caller = current.get()
        edges = [
            torch.autograd.graph.get_gradient_edge(it) if isinstance(it, torch.Tensor) else it
            for it in outputs
            if not isinstance(it, torch.Tensor) or it.requires_grad
        ]
        roots = [edge.node for edge in edges]
        self._queues = self._assign_streams(roots)
        self._running: Node = None
        self._is_finished = False
        self._handovers = Handovers(self._machine)
        self._used = dict.fromkeys(self._queues[root] for root in roots)
        for root in roots:
            self._wait(self._queues[root], self._caller)

    @contextmanager
    def hooked(self) -> Iterator[None]:
        before, after, handles = self._before_node, self._after_node, list[Any]()
        try:
            for node in self._queues:
                handles += node.register_prehook(before), node.register_hook(after)
            yield
        finally:
            for handle in handles:
                handle.remove()

    def _assign_streams(self, roots: list[Node]) -> dict[Node, Queue]:
        first_consumer: dict[Node, Node] = {root: root for root in roots}
        pending = list(first_consumer)
        while pending:
            node = pending.pop()
            for child, _ in node.next_functions:
                if child is None:
                    continue
                if (rival := first_consumer.get(child)) is None:
                    pending.append(child)
                if rival is None or node_number(node) < node_number(rival):
                    first_consumer[child] = node
        current = self._current
        return {
            node: current.of_accumulator(node, consumer)
            if hasattr(node, "variable")
            else current.of_node(node)
            for node, consumer in first_consumer.items()
        }

    def _wait(self, queue: Queue, other: Queue) -> None:
        with self._machine.lock:
            self._machine.wait(queue, self._machine.mark(other))

    def finish(self) -> None:
        """The calling stream waits for the others. The engine's final callbacks come after that."""
        self._current.switch(self._caller)
        if not self._is_finished:
            self._is_finished = True
            self._handovers.finish()
            for queue in self._used | self._handovers.targets:
                if queue is not self._caller:
                    self._wait(self._caller, queue)

    def follow_engine(self, args: tuple[Any, ...]) -> bool:
        """Tensor hooks run before any hook of ours, so ask the engine where it is."""
        node = running_node()
        if node is not self._running:
            if node in self._queues:
                self._running, self._used[self._queues[node]] = node, None
                self._handovers.before_node(node)
                self._current.switch(self._queues[node])
            elif self._running is not None and not self._is_finished and not _is_root(node):
                self.finish()
        queue = self._handovers.before_operator(
            lambda buffer: any(self._memory.find(argument) is buffer for argument in args[1:])
        )
        if queue is not None:
            self._current.switch(queue)
        return queue is not None

    def _before_node(self, gradients: Gradients) -> None:
        self.follow_engine(())
        with functions_off():
            is_on_device = any(map(self._memory.on_device, gradients))
        if is_on_device and node_waits(self._running):
            with self._machine.lock, modes_off():
                self._current.transfers.finish_stream(node_name(self._running))
        # A formula may make zeros from nothing.
        self._current.calls.current = Call(usual=GPU if is_on_device else CPU)

    def _after_node(self, produced: Gradients, _: Gradients) -> Gradients | None:
        node = running_node()
        edges = node.next_functions
        moved = (
            tuple(map(self._on_its_side, produced, edges)) if self._current.has_crossings else None
        )
        with functions_off():
            buffers = list(map(self._memory.find, moved or produced))
        for buffer, (consumer, slot) in zip(buffers, edges, strict=False):
            if consumer is None or buffer is None or not buffer.on_device:
                continue
            source, target = self._queues[node], self._queues[consumer]
            self._handovers.add(Handover(buffer, source, target, consumer, slot))
        return moved

    def _on_its_side(
        self, gradient: torch.Tensor | None, edge: tuple[Node, int]
    ) -> torch.Tensor | None:
        if gradient is None or edge[0] is None:
            return gradient
        is_on_device = self._memory.on_device(gradient)
        if edge[0].metadata.get((_IS_ON_DEVICE, edge[1]), is_on_device) == is_on_device:
            return gradient
        return self._current.transfers.move(gradient, "backward")


def _accumulator(leaf: torch.Tensor) -> Node:
    with functions_off():
        return torch.autograd.graph.get_gradient_edge(leaf).node


def _is_root(node: Node) -> bool:
    """The engine's own first node, when backward starts from several tensors."""
    return node is not None and node_name(node).endswith("GraphRoot")
