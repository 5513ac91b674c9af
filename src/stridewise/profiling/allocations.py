"""How many bytes a block of code allocates, and on which lines."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import torch

from stridewise._text.evidence import Table
from stridewise._text.frames import SourceLine, calling_frame
from stridewise._text.words import size, table
from stridewise._torch.process import compiler_off
from stridewise._torch.profiler import profiler_is_running
from stridewise.profiling import threads
from stridewise.profiling.line_tracer import LineTracer, Place
from stridewise.profiling.listeners import following_other_threads
from stridewise.profiling.unprofiled import OtherThreads, UnprofiledCalls
from stridewise.trace.usage import Usage

_MOST_LINES_SHOWN = 6
_profiler = threading.Lock()  # two recordings at once crash the process, even in two threads


@dataclass(frozen=True, slots=True)
class AllocatingLine(SourceLine):
    nbytes: int
    in_python: bool  # NumPy arrays and Python objects, as against tensors


@dataclass(repr=False)
class Allocations:
    total_bytes: int = 0
    peak_bytes: int = 0
    lines: list[AllocatingLine] = field(default_factory=list)
    at_peak: list[AllocatingLine] = field(default_factory=list)

    def lines_table(self) -> Table:
        return _table_of(self.lines)

    def peak_table(self) -> Table:
        return _table_of(self.at_peak)

    def spell(self, nbytes: int) -> str:
        if any(line.in_python for line in self.lines):
            return f"about {size(_two_digits(nbytes))}"
        return size(nbytes)

    def __repr__(self) -> str:
        if not self.total_bytes:
            return "Nothing was allocated."
        total, peak = self.spell(self.total_bytes), self.spell(self.peak_bytes)
        return (
            f"Allocated {total} in all, at most {peak} at once.\n{table(self.lines_table().rows)}"
        )


def _table_of(lines: list[AllocatingLine]) -> Table:
    rows = [
        [
            # The size of Python's own objects moves by a few bytes from run to run.
            f"about {size(_two_digits(line.nbytes))}" if line.in_python else size(line.nbytes),
            line.place,
            line.code + ("  (NumPy or Python)" if line.in_python else ""),
        ]
        for line in sorted(lines, key=_order_shown)[:_MOST_LINES_SHOWN]
    ]
    if hidden := len(lines) - len(rows):
        rows.append([f"and {hidden} more", "", ""])
    return Table(rows)


def _order_shown(line: AllocatingLine) -> tuple[int, int]:
    """Lines that show the same approximate size must not change places from run to run."""
    return (-_two_digits(line.nbytes), line.lineno) if line.in_python else (-line.nbytes, 0)


def _two_digits(nbytes: int) -> int:
    unit = 1024 ** ((nbytes.bit_length() - 1) // 10)
    return int(float(f"{nbytes / unit:.2g}") * unit)


def allocations() -> AbstractContextManager[Allocations]:
    """Measure how much memory the code in a `with` block allocates, on every device and thread.

    After the block, the result prints as a small table. It has these attributes:

    - `total_bytes`: all the bytes that were allocated, including those that were freed again.
    - `peak_bytes`: the largest number of those bytes that were in use at the same time.
    - `lines`: the lines of your code that allocated memory, with the largest allocation first.
      Each item has the attributes `filename`, `lineno`, `code` and `nbytes`.
    - `at_peak`: the same kind of list, for only the bytes that were in use at the peak.

    Tensors are counted exactly, including the temporary tensors inside an operation. NumPy arrays
    and Python objects are counted approximately, and only if a line allocates more than 16 KiB.
    Printing a tensor does not count, and neither does a call to `stridewise`. A meta tensor or a
    fake tensor counts as many bytes as a real tensor would need. On another thread, the temporary
    tensors inside an operation on the CPU are not seen.

    `allocations` uses PyTorch's profiler. So you cannot use it inside another `allocations` block,
    or while the profiler is running. Inside the block, `torch.compile` does not compile.

    >>> x = torch.zeros(4, 6)
    >>> with sw.allocations() as made:
    ...     flat = x.T.reshape(-1)
    >>> made.total_bytes
    96
    """
    return _measuring_every_device()


@contextmanager
def _measuring_every_device() -> Iterator[Allocations]:
    unprofiled = UnprofiledCalls()
    with compiler_off(), unprofiled.watching(), measuring(lambda _: False, unprofiled) as made:
        yield made


@contextmanager
def measuring(
    is_free: Callable[[Place], bool], unprofiled: UnprofiledCalls | None = None
) -> Iterator[Allocations]:
    """`is_free` picks out lines whose allocations do not count."""
    made, others = Allocations(), OtherThreads()
    tracer = LineTracer(calling_frame(), is_free)
    if profiler_is_running() or not _profiler.acquire(blocking=False):
        raise RuntimeError(
            "allocations() needs torch's profiler, which is already running. "
            "Move it out of the enclosing allocations() or profile() block."
        )
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or each start and stop prints a line
    try:
        with (
            following_other_threads(others),
            # A GPU's backward would run in a thread of its own, where the profiler drops events.
            torch.autograd.set_multithreading_enabled(False),
            tracer.running(),
        ):
            yield made
    finally:
        _profiler.release()
        with threads.lock:
            trackers = [others, unprofiled.tracker] if unprofiled else [others]
            usages = [usage for tracker in trackers for usage in tracker.inventory.usages.values()]
            _add_up(made, tracer, usages, unprofiled.lines if unprofiled else set())


def _add_up(
    made: Allocations, tracer: LineTracer, usages: list[Usage], in_kernels: set[Place]
) -> None:
    # A meta kernel is written in Python, and what it needs for itself is not the user's memory.
    by_python = {at: n for at, n in tracer.by_python.items() if at not in in_kernels}
    by_tensors = Counter(tracer.by_tensors)
    for site, nbytes in (made_at for usage in usages for made_at in usage.ever_made.items()):
        by_tensors[site.filename, site.lineno] += nbytes
    made.lines = _lines_of(by_tensors, by_python)
    tensors_at_peak = tracer.tensors_at_peak
    for item in (item for usage in usages for item in usage.at_peak()):
        tensors_at_peak[item.site.filename, item.site.lineno] += item.nbytes
    python_at_peak = {at: n for at, n in tracer.python_at_peak.items() if at in by_python}
    made.at_peak = _lines_of(tensors_at_peak, python_at_peak)
    made.total_bytes = sum(line.nbytes for line in made.lines)
    of_tensors = tracer.tensors_peak + sum(usage.peak_bytes for usage in usages)
    made.peak_bytes = of_tensors + min(tracer.heap_peak, sum(by_python.values()))


def _lines_of(by_tensors: Counter[Place], by_python: dict[Place, int]) -> list[AllocatingLine]:
    lines = [
        AllocatingLine(*at, SourceLine.at(*at).code, nbytes, in_python)
        for in_python, sizes in ((False, +by_tensors), (True, by_python))
        for at, nbytes in sizes.items()
    ]
    return sorted(lines, key=lambda line: -line.nbytes)
