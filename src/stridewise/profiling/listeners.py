"""Joins the profiles that are running to whatever sees the operators.

That is the simulator if one runs, because a dispatch mode would also see its internal copies. Both
find each other on the thread's stack of dispatch modes, so either may be entered first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import UntypedStorage

from stridewise._torch.modes import dispatch_modes, functions_off
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher

BlockSize = Callable[[UntypedStorage], int | None]  # None for a storage on the host


class Listeners(list[Tracker]):
    """The trackers that a simulated device tells about its operators and its blocks."""

    def __init__(self, block_size: BlockSize) -> None:
        super().__init__()
        self._block_size = block_size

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

    def after(self, name: str, args: Args, result: Any) -> None:
        for tracker in self:
            tracker.after(name, args, result)


class Operators(Watcher):
    """Tells a tracker about each operator, while no simulator does."""

    def __init__(self, tracker: Tracker) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tracker = tracker

    @staticmethod
    def trackers() -> list[Tracker]:
        return [mode.tracker for mode in dispatch_modes() if isinstance(mode, Operators)]

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if self.tracker.block_size is not None:
            return func(*args, **kwargs)
        with functions_off():
            self.tracker.before(args)
            result = func(*args, **kwargs)
            self.tracker.after(operator.name, args, result)
        return result
