"""Running a user's script as Python would, inside a context of ours."""

import runpy
import sys
import threading
import traceback
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stridewise._text.words import count

Started = TypeVar("Started")
FAILURE, INTERRUPTED = 2, 130


class Ending(NamedTuple):
    code: int
    words: str
    ran_out_of_memory: bool = False


_FINISHED = Ending(0, "on the path that this run took")
_FAILED = Ending(FAILURE, "before the script failed")
_STOPPED = Ending(INTERRUPTED, "before you stopped the script")


class _EnoughSteps(BaseException):
    """Not an Exception, which a training loop may catch."""


def run(
    script: Path, arguments: list[str], steps: int | None, context: AbstractContextManager[Started]
) -> tuple[Started | None, Ending]:
    """What the context gave, if it could start, and how the script ended."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    path, started = str(script.absolute()), None
    try:
        with context as started:
            profile: Any = started[1] if isinstance(started, tuple) else started
            stop_after(steps, profile._source)
            return started, _run_to_the_end(path)
    except _EnoughSteps:
        return started, Ending(0, f"in the first {count(steps or 0, 'step')}")
    except KeyboardInterrupt:
        return started, _STOPPED
    except BaseException as error:
        sys.stdout.flush()
        _print_from(path, error)
        return started, _FAILED._replace(ran_out_of_memory=_is_explained(error))
    finally:
        sys.stdout.flush()


def _run_to_the_end(path: str) -> Ending:
    threads = set(threading.enumerate())
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as error:
        if error.code not in (None, 0):
            print(f"The script exited with {error.code}.", file=sys.stderr)
            return _FAILED
    _wait_for(set(threading.enumerate()) - threads)
    return _FINISHED


def stop_after(steps: int | None, tracker: Any) -> None:
    from stridewise._torch.engine import after_backward, is_in_backward

    def after_step() -> None:
        taken = tracker.steps_of.values()
        if steps and (min(taken) >= steps or max(taken) > steps):
            after_backward(_stop) if is_in_backward() else _stop()

    tracker.after_step = after_step


def _stop() -> None:
    raise _EnoughSteps


def _is_explained(error: BaseException) -> bool:
    return type(error).__name__ == "OutOfMemoryError" and hasattr(error, "__notes__")


def _wait_for(threads: set[threading.Thread]) -> None:
    """Python waits for them too, before it exits. An idle pool's workers end only at the exit."""
    for thread in threads:
        target = getattr(thread, "_target", None) or thread
        if not thread.daemon and not str(target.__module__).startswith("concurrent.futures"):
            thread.join()


def _print_from(script: str, error: BaseException) -> None:
    """The traceback as Python would show it: from the script, without our frames."""
    report = traceback.TracebackException.from_exception(error)
    package = str(Path(__file__).parents[1])
    names = [frame.filename for frame in report.stack]
    frames = report.stack[names.index(script) :] if script in names else []
    report.stack[:] = [frame for frame in frames if not frame.filename.startswith(package)]
    report.print()
