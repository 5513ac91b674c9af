"""The parts of one simulation, put together."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stridewise._text.frames import SourceLine, own_line
from stridewise._torch.mode_stacks import include_key
from stridewise._torch.modes import cuda_autocast_reachable, modes_off
from stridewise.cuda.adapter.autocast import Autocast
from stridewise.cuda.adapter.backward import CurrentStream
from stridewise.cuda.adapter.calls import Calls
from stridewise.cuda.adapter.functions import Functions
from stridewise.cuda.adapter.kernels import Kernels
from stridewise.cuda.adapter.memory import Memory
from stridewise.cuda.adapter.no_values.kernels import KernelsWithNoValues
from stridewise.cuda.adapter.no_values.transfers import TransfersWithNoValues
from stridewise.cuda.adapter.older_threads import KernelsOnceJoined
from stridewise.cuda.adapter.origins import Origins, stack
from stridewise.cuda.adapter.other_ranks import Exchange, Supplier
from stridewise.cuda.adapter.transfers import Transfers
from stridewise.cuda.cards import CONTEXT, Card
from stridewise.cuda.clocks import Marker
from stridewise.cuda.guesses import Guess
from stridewise.cuda.machine import Machine
from stridewise.profiling import threads
from stridewise.trace.ids import ThreadId

_SYNCHRONIZING = "called a synchronizing CUDA operation"
# On a GPU, the debug mode does not notice these.
_NOT_DEBUGGED = ("event.synchronize()", "torch.cuda.synchronize()")


class Device:
    def __init__(self, capacity: int | None, card: Card | None, *, has_values: bool) -> None:
        self.calls, self.card = Calls(), card
        origins = Origins(self.calls)
        self.machine = machine = Machine(origins.line, origins.origin, stack, capacity)
        if card and capacity is None:
            machine.pools.allocator.capacity, machine.pools.allocator.outside = card.room, CONTEXT
        machine.lock = threads.lock  # it calls the profiles, and they run operators
        machine.before_blocking = self._debug_sync
        self.memory = Memory(machine, card, has_values=has_values)
        self.transfers = (Transfers if has_values else TransfersWithNoValues)(machine, self.memory)
        self.autocast = Autocast(self.memory)
        self.current = CurrentStream(machine, self.memory, self.transfers, self.calls)
        self.kernels = (Kernels if has_values else KernelsWithNoValues)(
            machine, self.memory, self.transfers, self.calls
        )
        self.functions = Functions(
            machine, self.memory, self.transfers, self.calls, self.current, self.autocast
        )
        self.streams_made: Counter[int] = Counter()  # by priority
        self.sync_debug_mode = 0
        self.other_ranks: Supplier | None = None  # what they give to each collective
        self.before_made_up: Callable[[], object] = lambda: None  # values of other ranks' shards
        self.on_exchange: Callable[[Exchange], None] = lambda _: None
        self._first_thread = ThreadId(threading.get_ident())

    @property
    def is_first_thread(self) -> bool:
        return threading.get_ident() == self._first_thread

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Puts every thread under the simulation."""
        with (
            threads.on_other_threads(
                KernelsOnceJoined(self.kernels, self.calls),
                self.functions,
                switch=partial(include_key, "AutocastCUDA"),
                on_new_work=self.functions.join_this_thread,
            ),
            cuda_autocast_reachable(),
            self.kernels,
            self.functions,
        ):
            self.calls.is_watched = True
            try:
                yield
            finally:
                self.calls.is_watched = False

    def own_line(self) -> SourceLine:
        return SourceLine.at(*own_line())

    def note(self, sentence: str, guess: Guess | None = None) -> None:
        self.machine.note(sentence, guess)

    def block(self, why: str, markers: list[Marker]) -> None:
        self.machine.block(why, markers)
        with modes_off():
            self.memory.catch_up()

    def _debug_sync(self, why: str) -> None:
        if self.sync_debug_mode == 0 or why in _NOT_DEBUGGED:
            return
        if self.sync_debug_mode == 2:
            raise RuntimeError(_SYNCHRONIZING)
        line = self.machine.where()
        warnings.warn_explicit(_SYNCHRONIZING, UserWarning, line.filename, line.lineno)

    def close(self) -> None:
        with self.machine.lock, modes_off():
            self.machine.is_closed = True
            self.autocast.close()
            self.kernels.workspaces.close()
            self.memory.close()
