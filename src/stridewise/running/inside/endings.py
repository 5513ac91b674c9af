"""Whose fault it is when a script ends with an error."""

import errno
import socket
import traceback
from collections.abc import Iterator

import torch

from stridewise._text.frames import SourceLine, author_of, users_line
from stridewise._torch.lookup import MissingTorchNameError
from stridewise.cuda.adapter.refusals import NotSimulatedError
from stridewise.running.report import Ending

# What an overlay, or a network with no way out, answers where the real one would not.
_OF_THE_CONFINEMENT = {errno.EROFS, errno.EOVERFLOW, errno.EBUSY, errno.EXDEV, errno.ENETUNREACH}


def ending_of(error: BaseException, *, is_confined: bool, was_refused: bool) -> Ending:
    causes = list(_causes(error))
    if isinstance(error, KeyboardInterrupt):
        return Ending.INTERRUPTED
    if any(isinstance(it, torch.OutOfMemoryError) for it in causes):
        return Ending.OUT_OF_MEMORY
    if any(isinstance(it, NotSimulatedError | MissingTorchNameError) for it in causes):
        return Ending.NOT_SIMULATED
    if was_refused or (is_confined and any(map(_is_from_the_confinement, causes))):
        return Ending.CONFINED
    return Ending.FAILED


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_from_the_confinement(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionRefusedError | socket.gaierror)
        or getattr(error, "errno", None) in _OF_THE_CONFINEMENT
        or "Read-only file system" in str(error)  # C++ gives only the words
    )


def line_of(error: BaseException) -> SourceLine | None:
    entries = list(traceback.walk_tb(error.__traceback__))[::-1]
    entry = users_line(entries, lambda it: author_of(it[0]))
    return SourceLine.at(entry[0].f_code.co_filename, entry[1]) if entry else None


def last_words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"The script exited with {error.code}."
    if isinstance(error, NotSimulatedError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
