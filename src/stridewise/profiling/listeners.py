"""Joins the profiles that are running to whatever sees the operators.

That is the simulator if one runs, because a dispatch mode would also see its internal copies.
Either may be entered first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, UntypedStorage

from stridewise._torch.modes import dispatch_modes, functions_off
from stridewise._torch.process import is_pinning_thread
from stridewise.profiling.kernel_memory import Counters
from stridewise.profiling.threads import on_other_threads
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in

BlockSize = Callable[[UntypedStorage], int | None]  # None for a storage on the host

without_a_simulator: list[Tracker] = []


class Listeners(list[Tracker]):
    """The trackers that a simulated device tells about its operators and its blocks."""

    def __init__(self, block_size: BlockSize) -> None:
        super().__init__()
        self._block_size = block_size
        # These get each operator's arguments and results.
        self.of_operands: list[Callable[[list[Tensor]], None]] = []

    @staticmethod
    def of_the_simulator() -> "Listeners | None":
        found = (getattr(mode, "listeners", None) for mode in dispatch_modes())
        return next((it for it in found if isinstance(it, Listeners)), None)

    @contextmanager
    def telling(self, tracker: Tracker) -> Iterator[None]:
        self.append(tracker)
        tracker.block_size = self._block_size
        try:
            yield
        finally:
            self.remove(tracker)
            tracker.block_size = None

    def before(self, args: Args) -> None:
        for tracker in self:
            tracker.before(args)

    def after(self, operator: Operator, args: Args, result: Any) -> None:
        for tracker in self:
            tracker.after(operator, args, result)
        for listener in self.of_operands:
            listener(tensors_in([args, result]))


class Operators(Watcher):
    """Tells a tracker about each operator, while no simulator does."""

    def __init__(self, tracker: Tracker) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tracker = tracker

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if self.tracker.block_size is not None:
            return func(*args, **kwargs)
        with functions_off():
            self.tracker.before(args)
            counters = Counters.before(args, kwargs)
            result = func(*args, **kwargs)
            self.tracker.after(operator, args, result)
            if counters and (used := counters.used_since()):
                self.tracker.after_kernel(used)
        return result


class _UnlessPinning(Operators):
    """A DataLoader's queue fills up at its own pace, which would look like the block's work.

    So a pinned batch counts from the moment when the loader returns it.
    """

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if is_pinning_thread():
            return func(*args, **kwargs)
        return super().run(func, operator, args, kwargs)


@contextmanager
def following_other_threads(tracker: Tracker) -> Iterator[None]:
    """A simulation that runs, or starts later, tells the tracker about every thread."""
    if (listeners := Listeners.of_the_simulator()) is not None:
        with listeners.telling(tracker):
            yield
        return
    without_a_simulator.append(tracker)
    try:
        with on_other_threads(_UnlessPinning(tracker)):
            yield
    finally:
        without_a_simulator.remove(tracker)
