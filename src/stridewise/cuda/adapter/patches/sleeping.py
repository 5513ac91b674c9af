"""A sleep of the host lets simulated time pass too."""

import sys
from collections.abc import Iterator
from typing import Any

from stridewise._text.frames import is_users
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import Patch, around


def _sleep(original: Any, seconds: float) -> None:
    original(seconds)
    gpu = active.in_progress()
    # A library's own waits for a file or a process differ from run to run.
    if gpu and gpu.is_first_thread and is_users(sys._getframe(2)):
        with gpu.machine.lock:
            gpu.machine.idle("time.sleep()", seconds * 1e6)


def patches() -> Iterator[Patch]:
    yield around("time.sleep")(_sleep)
