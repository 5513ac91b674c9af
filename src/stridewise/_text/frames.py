"""Which line of the user's own code is running."""

import gc
import linecache
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from stridewise._text import notebooks
from stridewise._text.words import plain

Entry = TypeVar("Entry")

_LIBRARIES = frozenset({"torch", "numpy", "stridewise", "sympy"})
# Where a module of it really is. Under Homebrew, sysconfig names another path, through a symlink.
_STANDARD_LIBRARY = f"{Path(linecache.getline.__code__.co_filename).parent}{os.sep}"
_authors: dict[str, "Author"] = {}  # the simulator looks for a line at every operation
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")

_FOREIGN = " <shown as "


def as_foreign(filename: str, alias: str) -> str:
    """A name to compile code under that is not the user's own. Reports show the alias for it."""
    return f"{filename}{_FOREIGN}{alias}>"


@dataclass(frozen=True, slots=True)
class SourceLine:
    filename: str
    lineno: int
    code: str

    @classmethod
    def at(cls, filename: str, lineno: int) -> "SourceLine":
        return cls(filename, lineno, plain(linecache.getline(filename, lineno).strip()))

    @property
    def is_foreign(self) -> bool:
        return _FOREIGN in self.filename

    @property
    def place(self) -> str:
        if self.is_foreign:
            return self.filename.partition(_FOREIGN)[2].removesuffix(">")
        if _NOTEBOOK_CELL.search(self.filename):
            return f"line {self.lineno}"
        if notebooks.is_a_notebook(self.filename):
            cell, lineno = notebooks.locate(self.filename, self.lineno)
            return f"{plain(Path(cell).name)}, line {lineno}"
        return f"{plain(Path(self.filename).name)}:{self.lineno}"


class Author(Enum):
    TORCH = auto()  # or NumPy, Python itself, or we
    PACKAGE = auto()  # another package that the user installed
    CHECK = auto()  # of an exercise
    USER = auto()


def author_of_file(filename: str, is_torch: bool) -> Author:
    if is_torch:
        return Author.TORCH
    if _FOREIGN in filename:
        return Author.CHECK
    return Author.PACKAGE if is_installed(filename) else Author.USER


def author_of(frame: FrameType) -> Author:
    filename = frame.f_code.co_filename
    if (author := _authors.get(filename)) is None:
        is_torch = _is_library(frame.f_globals.get("__name__") or "", filename)
        author = author_of_file(filename, is_torch)
        if filename[:1] != "<":  # generated code of any module may have such a name
            _authors[filename] = author
    return author


def take_as_users(filename: str) -> None:
    """For the script that was named, even if it is in an installed package."""
    _authors[filename] = Author.USER


def is_users(frame: FrameType) -> bool:
    """Whether the user wrote it or chose it, as against torch, NumPy, Python and us."""
    return author_of(frame) is not Author.TORCH


def _is_library(module: str, filename: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's file may have such a name too
        return filename.startswith((_STANDARD_LIBRARY, "<"))
    return package in _LIBRARIES or package.startswith("namedtuple_")  # a NamedTuple's __new__


@cache
def is_installed(filename: str) -> bool:
    """Whether it belongs to a package that the user installed, and did not write."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts)


def users_line(stack: Iterable[Entry], author: Callable[[Entry], Author]) -> Entry | None:
    """The innermost entry that the user wrote, or else the innermost that is not torch's.

    This is "the user's line" in every report, for a running program and for a recorded stack.
    """
    entries, nearest = iter(stack), None
    for entry in entries:
        if (who := author(entry)) is Author.USER:
            if nearest and author(nearest) is Author.CHECK:
                # With no check further out, this entry only started the check.
                return entry if Author.CHECK in map(author, entries) else nearest
            return entry
        if nearest is None and who is not Author.TORCH:
            nearest = entry
    return nearest


def frames_of_threads() -> dict[int, FrameType]:
    """Python 3.11 hangs if it collects garbage in this call. No thread can run inside `map`."""
    steps: Any = (gc.isenabled, gc.disable, sys._current_frames)
    was_collecting, _, frames = map(operator.call, steps)
    if was_collecting:
        gc.enable()
    return dict(frames)


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_frame(thread: int | None = None) -> FrameType | None:
    """A GPU's backward runs in a thread with no such frame. Then `thread` is the one that waits."""
    return _users_and_library_frame(sys._getframe(1), thread)[0]


def own_line(thread: int | None = None) -> tuple[str, int]:
    frame = users_frame(thread)
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def own_and_library_line(thread: int | None = None) -> tuple[str, int, str, int]:
    """The user's line, and the innermost line of a package that it has called, if there is one."""
    frame, library = _users_and_library_frame(sys._getframe(1), thread)
    if frame is None:
        return "", 0, "", 0
    if library is None:
        return frame.f_code.co_filename, frame.f_lineno, "", 0
    return frame.f_code.co_filename, frame.f_lineno, library.f_code.co_filename, library.f_lineno


def _users_and_library_frame(
    innermost: FrameType | None, thread: int | None
) -> tuple[FrameType | None, FrameType | None]:
    """What `users_line` finds, with no call for each frame. It runs at every allocation."""
    frame, library = innermost, None
    known, torch, package = _authors.get, Author.TORCH, Author.PACKAGE
    while frame is not None:
        author = known(frame.f_code.co_filename) or author_of(frame)
        if author is package:
            library = library or frame
        elif author is not torch:
            if author is Author.USER:
                return frame, library
            return users_line(frames_from(innermost), author_of), None
        frame = frame.f_back
    if library is None and thread is not None:
        return _users_and_library_frame(frames_of_threads().get(thread), None)
    return library, None


def package_of(filename: str) -> str:
    """For a file of an installed package, on any system."""
    return plain(re.split(r"[/\\]", re.split(r"-packages[/\\]", filename)[-1])[0]).removesuffix(
        ".py"
    )


def calling_frame() -> FrameType:
    """The frame that called torch or us. It may be in a package, below the user's line."""
    frame, known, torch = sys._getframe(1), _authors.get, Author.TORCH
    while (known(frame.f_code.co_filename) or author_of(frame)) is torch and frame.f_back:
        frame = frame.f_back
    return frame


def running_frames() -> Iterator[FrameType]:
    """Innermost first, without ours."""
    frames = frames_from(sys._getframe(1))
    return (it for it in frames if not str(it.f_globals.get("__name__")).startswith("stridewise."))


def variables_of(frame: FrameType) -> dict[str, object]:
    """A copy. Before Python 3.13, reading `f_locals` makes the frame keep the old values alive."""
    names = frame.f_locals
    variables = {**frame.f_globals, **names}
    if isinstance(names, dict) and frame.f_code.co_flags & CO_OPTIMIZED and not frame.f_trace:
        names.clear()
    return variables
