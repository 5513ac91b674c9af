"""Follows the user's lines, and charges each allocation to the line that was running.

Torch's profiler sees every tensor allocation, even inside a kernel, but not NumPy arrays or lists.
`tracemalloc` sees those, and no tensors. A dispatch mode would be simpler, but it changes which
kernels run and misses their temporaries.
"""

import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch

from stridewise._text.frames import is_users
from stridewise._torch.profiler import (
    mark_in_recording,
    start_recording_allocations,
    stop_recording_allocations,
)

# Any line of Python makes a few small objects. Below this, growth of the heap is not data.
_PYTHON_NOISE_BYTES = 16 * 1024
_MARK = "stridewise line "
# The profiler keeps every event until it stops, so it is stopped and started this often.
_LINES_PER_RECORDING = 4096
# Lines that have run this often and allocated nothing are no longer told apart, which saves time.
_VISITS_TO_BE_IDLE = 500

Place = tuple[str, int]
LOOKING: Place = ("", 0)  # printing a tensor, or asking stridewise about it

_FORMATTERS = {torch.Tensor.__repr__.__code__, torch.Tensor.__format__.__code__}
_INSPECTOR = ("stridewise.memory", "stridewise.figures")
_RANGE = torch.autograd.profiler.record_function
_RANGE_STEPS = {_RANGE.__enter__.__code__: 1, _RANGE.__exit__.__code__: -1}


def _is_looking(frame: FrameType) -> bool:
    if frame.f_code in _FORMATTERS:
        return True
    module = frame.f_globals.get("__name__") or ""
    if module.startswith("numpy."):
        return module.endswith(".arrayprint")
    caller = frame.f_back  # the simulator, which works for the user, calls stridewise too
    is_asked = caller is not None and is_users(caller)
    return is_asked and (module == "stridewise" or module.startswith(_INSPECTOR))


@cache
def _let_the_profiler_settle() -> None:
    """At its first start, the profiler opens a file on a thread of its own. Under `guard`, that
    thread runs Python, and Python can crash if `tracemalloc` starts or stops at that moment.
    """
    time.sleep(0.1)


class LineTracer:
    def __init__(self, frame: FrameType, is_free: Callable[[Place], bool]) -> None:
        self.by_tensors: Counter[Place] = Counter()
        self._large_growth: Counter[Place] = Counter()
        self._small_growth: Counter[Place] = Counter()
        self._visits: Counter[Place] = Counter()
        self._idle: set[Place] = set()
        self._is_inside_a_look = False
        self.tensors_peak = self.heap_peak = self._tensor_bytes = 0
        self._alive: dict[int, tuple[Place, int]] = {}  # each tensor's line and size, by address
        self._tensors_alive: Counter[Place] = Counter()
        self._tensors_at_peak: Counter[Place] | None = None  # None while the peak is the present
        self._large_alive: Counter[Place] = Counter()
        self._large_at_peak: Counter[Place] = Counter()
        self._frame, self._is_free = frame, is_free
        self._place = self._recorded_place = (frame.f_code.co_filename, frame.f_lineno)
        self._marks: dict[Place, str] = {}
        self._place_of_mark: dict[str, Place] = {}
        self._lines = self._open_ranges = 0
        self._heap = self._heap_grown = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            start_recording_allocations()
            stack.callback(self._read_recording)
            _let_the_profiler_settle()
            if not tracemalloc.is_tracing():
                tracemalloc.start()
                stack.callback(tracemalloc.stop)
            outer, outer_of_frame = sys.gettrace(), self._frame.f_trace
            self._frame.f_trace = self._on_line
            sys.settrace(on_call := self._on_call)
            self._forget_heap_growth()  # from Python 3.12, starting to trace allocates too
            try:
                yield
            finally:
                if sys.gettrace() is on_call:  # otherwise a debugger has taken over, and stays
                    sys.settrace(outer)
                    self._frame.f_trace = outer_of_frame
                self._weigh_heap()
                del self._frame

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if self._is_inside_a_look:
            return None
        if is_users(frame):
            return self._on_line
        if frame.f_code in _RANGE_STEPS:
            self._open_ranges += _RANGE_STEPS[frame.f_code]
        elif _is_looking(frame):
            self._move_to(LOOKING)
            self._is_inside_a_look, frame.f_trace_lines = True, False
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        running: FrameType | None = frame
        if event == "return":  # the rest of the caller's line is about to run
            running, self._is_inside_a_look = frame.f_back, False
            while running is not None and not is_users(running):
                running = running.f_back
        elif event != "line":
            return self._on_line
        if running is not None:
            place = (running.f_code.co_filename, running.f_lineno)
            if place != self._place and not (place in self._idle and self._place in self._idle):
                self._move_to(LOOKING if self._is_free(place) else place)
            self._lines += 1
            if self._lines > _LINES_PER_RECORDING and self._can_restart(frame):
                self._restart()
        return self._on_line

    def _restart(self) -> None:
        self._weigh_heap()
        self._read_recording()
        busy = {LOOKING, *self.by_tensors, *self.by_python}
        self._idle = {at for at, n in self._visits.items() if n > _VISITS_TO_BE_IDLE} - busy
        start_recording_allocations()
        self._forget_heap_growth()

    @property
    def by_python(self) -> dict[Place, int]:
        """Small objects count only if they pile up. One line may make what the next line frees."""
        sizes = Counter(self._large_growth)
        for place, nbytes in (+self._small_growth).items():  # freeing does not undo an allocation
            sizes[place] += min(nbytes, self.heap_peak)
        return {place: nbytes for place, nbytes in sizes.items() if nbytes > _PYTHON_NOISE_BYTES}

    @property
    def tensors_at_peak(self) -> Counter[Place]:
        return +(self._tensors_alive if self._tensors_at_peak is None else self._tensors_at_peak)

    @property
    def python_at_peak(self) -> dict[Place, int]:
        """An estimate, because `tracemalloc` gives only the size of the whole heap."""
        piled_up = +self._small_growth  # without the lines that freed more than they made
        sizes = self._large_at_peak + piled_up
        sizes &= Counter({place: min(n, self.heap_peak) for place, n in self.by_python.items()})
        return {place: nbytes for place, nbytes in sizes.items() if nbytes > _PYTHON_NOISE_BYTES}

    def _can_restart(self, frame: FrameType | None) -> bool:
        """Not inside a backward hook, or inside a named range: both point into the recording."""
        while frame is not None and frame is not self._frame:
            if frame.f_globals.get("__name__", "").startswith("torch.autograd"):
                return False
            frame = frame.f_back
        return self._open_ranges <= 0

    def _move_to(self, place: Place) -> None:
        self._weigh_heap()
        self._place = place
        self._visits[place] += 1
        if place not in self._marks:
            self._marks[place] = f"{_MARK}{len(self._marks)}"
            self._place_of_mark[self._marks[place]] = place
        mark_in_recording(self._marks[place])

    def _weigh_heap(self) -> None:
        now, peak = tracemalloc.get_traced_memory()
        if self._place is not LOOKING:
            rise, change = peak - self._heap, now - self._heap
            if is_large := rise > _PYTHON_NOISE_BYTES:  # it counts, though it may be gone
                self._large_growth[self._place] += rise
            else:
                self._small_growth[self._place] += change
            if self._heap_grown + rise > self.heap_peak:
                self.heap_peak = self._heap_grown + rise
                if is_large or self._large_alive or self._large_at_peak:
                    self._large_at_peak = self._large_alive.copy()
                if is_large:
                    self._large_at_peak[self._place] += rise
            if abs(change) > _PYTHON_NOISE_BYTES:
                self._follow_large_objects(change)
            self._heap_grown += change
        self._heap = now
        tracemalloc.reset_peak()

    def _follow_large_objects(self, change: int) -> None:
        """Freed bytes are taken from the line whose live bytes are nearest to that amount."""
        alive, freed = self._large_alive, -change
        if change > 0:
            alive[self._place] += change
        while freed > _PYTHON_NOISE_BYTES and alive:
            _, place = min((abs(nbytes - freed), place) for place, nbytes in alive.items())
            taken = min(alive[place], freed)
            alive -= Counter({place: taken})
            freed -= taken

    def _forget_heap_growth(self) -> None:
        self._heap = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()

    def _read_recording(self) -> None:
        self._lines, place = 0, self._recorded_place
        for event in stop_recording_allocations():
            place = self._place_of_mark.get(event.name, place)
            if event.nbytes > 0 and place is not LOOKING:
                self.by_tensors[place] += event.nbytes
                self._alive[event.address] = place, event.nbytes
                self._tensors_alive[place] += event.nbytes
                self._tensor_bytes += event.nbytes
                if self._tensor_bytes > self.tensors_peak:
                    self.tensors_peak, self._tensors_at_peak = self._tensor_bytes, None
            elif event.nbytes < 0 and event.address in self._alive:
                if self._tensors_at_peak is None:
                    self._tensors_at_peak = self._tensors_alive.copy()
                made_at, nbytes = self._alive.pop(event.address)
                self._tensors_alive[made_at] -= nbytes
                self._tensor_bytes -= nbytes
        self._recorded_place = place
