"""Tells a tracker about tensors that get their memory from no operator."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

from stridewise._torch.lookup import look_up
from stridewise._torch.modes import functions_off
from stridewise._torch.process import FROM_DLPACK, has_started_cuda
from stridewise._torch.replaced import NEXT_BATCH
from stridewise.memory.walk import walk
from stridewise.profiling.tracker import Tracker
from stridewise.profiling.watching import not_an_operator

_FEATURE = "profile()"


@contextmanager
def following_other_sources(tracker: Tracker) -> Iterator[None]:
    def adopt(_: Any, tensor: Any) -> None:
        with functions_off():
            tracker.before(())
            tracker.after(not_an_operator(), (), tensor)

    def adopt_buffer(_: Any, tensor: Any) -> None:
        frame = sys._getframe(1)
        while frame.f_globals is globals() and frame.f_back:
            frame = frame.f_back
        caller = str(frame.f_globals.get("__name__"))
        if not caller.startswith("stridewise."):  # the simulator keeps its own bytes so
            adopt(None, tensor)

    def adopt_batch(_: Any, batch: Any) -> None:
        if has_started_cuda():  # otherwise the loader has no thread that pins
            adopt(None, [found.array for found in walk({"batch": batch})])

    sources = {
        "torch.frombuffer": adopt_buffer,
        FROM_DLPACK: adopt,
        NEXT_BATCH: adopt_batch,
        # Sharding libraries free memory in this way.
        "torch.UntypedStorage.resize_": lambda args, _: tracker.resized(args[0]),
    }
    with ExitStack() as patches:
        for name, tell in sources.items():
            patches.enter_context(patch(name, _telling(look_up(name, _FEATURE), tell)))
        yield


def _telling(original: Any, tell: Callable[[Any, Any], None]) -> Any:
    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        tell(args, result)
        return result

    return call
