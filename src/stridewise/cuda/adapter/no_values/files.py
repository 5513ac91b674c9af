"""A block with no values changes no file. It runs in the user's own process, so it refuses."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from stridewise._text.frames import running_frames
from stridewise._torch.lookup import look_up
from stridewise._torch.replaced import DUMP_SNAPSHOT, OPEN_ARCHIVE, SAVE_SCRIPT
from stridewise.cuda.adapter.calls import Calls
from stridewise.cuda.machine import Machine
from stridewise.guard.descriptors import may_be_moved_output, open_for_writing
from stridewise.guard.python import guarding
from stridewise.guard.rules import Attempt, GuardError, Rules
from stridewise.profiling.storages import instances_of

_WAY_OUT = (
    "Do that outside the block. Or run the whole script with `stridewise fit`, which lets it write "
    "to a private copy of your files."
)


def _refusal(block: str, attempt: Attempt) -> str:
    return (
        f"{block} does not let your code {attempt}, because made-up values could "
        f"replace real ones. {_WAY_OUT}"
    )


def _is_dumping() -> bool:
    """A snapshot holds only sizes, which are real. By the code, whatever name it is called by."""
    dump = look_up(DUMP_SNAPSHOT).__code__
    return any(frame.f_code is dump for frame in running_frames())


@contextmanager
def protecting_files(machine: Machine, calls: Calls, block: str) -> Iterator[Callable[[], None]]:
    """Call the result before each read of a made-up value. `tempfile` still works.

    `block` is what the messages call the simulation.
    """
    refused: list[Attempt] = []
    private = os.path.realpath(tempfile.mkdtemp(prefix="stridewise-"))
    rules = Rules((private,), applies=lambda: calls.is_watched and not _is_dumping())
    rules.on_refusal, opened = refused.append, _open_files()

    def by_path(position: int, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """C++ would only say that it cannot open the file."""
        path = args[position] if len(args) > position else kwargs.get("f")
        if isinstance(path, str | os.PathLike) and not rules.may_change(os.fspath(path)):
            raise GuardError(_refusal(block, refused[-1]))
        return original(*args, **kwargs)

    def require_no_open_file() -> None:
        still_open = opened.items() & _open_files().items() if opened else set()
        for name, descriptor in sorted(still_open):
            if descriptor >= 0 and may_be_moved_output(descriptor):
                continue
            raise GuardError(
                f"{name} was opened for writing before simulate_cuda(values=False), so a made-up "
                "value could end up in it. Close that file first, or read no value in the block."
            )
        opened.clear()

    writers = [(OPEN_ARCHIVE, 1), (SAVE_SCRIPT, 1)]
    if "safetensors.torch" in sys.modules:
        writers.append(("safetensors.torch.serialize_file", 1))
    with ExitStack() as undo:
        undo.callback(_remove_if_empty, private)
        undo.enter_context(patch.object(tempfile, "tempdir", private))
        for name, position in writers:
            undo.enter_context(_around(name, partial(by_path, position)))
        undo.enter_context(guarding(rules))
        try:
            yield require_no_open_file
        except Exception as error:
            if refused and _refusal(block, refused[-1]) not in str(error):
                error.add_note(_refusal(block, refused[-1]))
            raise
        finally:
            for attempt in refused:
                machine.note(f"Your code was not allowed to {attempt}.")


def _around(name: str, replacement: Callable[..., Any]) -> Any:
    original = look_up(name)
    return patch(
        name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs))
    )


def _open_files() -> dict[str, int]:
    """On Windows, a mapped file has no descriptor."""
    mapped = instances_of(np.memmap) if sys.platform == "win32" else []
    return open_for_writing() | {str(it.filename): -1 for it in mapped if it.mode in ("r+", "w+")}


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        Path(folder).rmdir()
