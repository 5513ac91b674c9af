"""How the autograd engine hands a gradient from one node's stream to another node's stream.

The first gradient for an input is only marked, and the consumer waits for the mark when it runs.
A later gradient is added to the earlier one, on the consumer's stream, which waits for both.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise.cuda.adapter.memory import Buffer
from stridewise.cuda.clocks import Marker, Queue
from stridewise.cuda.machine import Machine

Node = Any


class Handover(NamedTuple):
    gradient: Buffer
    source: Queue
    target: Queue
    consumer: Node
    slot: int


class Handovers:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._fed: set[tuple[Node, int]] = set()
        self._due: deque[tuple[Handover, bool]] = deque()  # True if the engine will make a sum
        self._marks: dict[Node, dict[int, tuple[Queue, Marker]]] = defaultdict(dict)
        self.targets: dict[Queue, None] = {}

    def add(self, handover: Handover) -> None:
        key = handover.consumer, handover.slot
        self._due.append((handover, key in self._fed))
        self._fed.add(key)
        self.targets[handover.target] = None
        if handover.target is not handover.source:
            handover.gradient.allocation.record_stream(handover.target)

    def before_operator(self, has_operand: Callable[[Buffer], bool]) -> Queue | None:
        """The stream to run the operator on, if it is one of the engine's sums."""
        for position, (handover, is_sum) in enumerate(self._due):
            if is_sum and has_operand(handover.gradient):
                self._hand_over(position + 1)
                return handover.target
        return None

    def before_node(self, node: Node) -> None:
        self._hand_over(len(self._due))
        for slot in list(self._marks.get(node, ())):
            self._wait_for_mark(node, slot)

    def finish(self) -> None:
        """`autograd.grad` takes a gradient where its consumer would have run."""
        self._hand_over(len(self._due))
        for node in list(self._marks):
            self.before_node(node)

    def _hand_over(self, count: int) -> None:
        for _ in range(count):
            (_, source, target, consumer, slot), is_sum = self._due.popleft()
            if is_sum:
                self._wait_for_mark(consumer, slot)
            if target is not source:
                with self._machine.lock:
                    self._marks[consumer][slot] = target, self._machine.mark(source)
                if is_sum:
                    self._wait_for_mark(consumer, slot)

    def _wait_for_mark(self, node: Node, slot: int) -> None:
        if node in self._marks and (marked := self._marks[node].pop(slot, None)):
            with self._machine.lock:
                self._machine.wait(*marked)
