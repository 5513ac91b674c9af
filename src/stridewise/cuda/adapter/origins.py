"""Where an operation comes from: its line, the user's line, its module and its backward node."""

import weakref

import torch

from stridewise._text.frames import (
    SourceLine,
    calling_frame,
    is_installed,
    own_line,
    running_frames,
)
from stridewise._torch.engine import node_name, running_node
from stridewise.cuda.adapter.calls import Calls
from stridewise.cuda.races import Origin
from stridewise.profiling.module_calls import running
from stridewise.trace.events import Frame, Stack


class Origins:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._lines: dict[tuple[str, int], SourceLine] = {}
        self._paths: weakref.WeakKeyDictionary[torch.nn.Module, dict[int, str]]
        self._paths = weakref.WeakKeyDictionary()

    def line(self) -> SourceLine:
        """The innermost line that is not torch's."""
        frame = calling_frame()
        return self._line_at(frame.f_code.co_filename, frame.f_lineno)

    def origin(self, line: SourceLine) -> Origin | None:
        calls, caller = self._calls, None
        if is_installed(line.filename) and not is_installed((own := own_line())[0]):
            caller = self._line_at(*own)
        node = running_node() if calls.before_each_operator else None
        if not (caller or node or running.modules):
            return None
        return Origin(caller, self._module(running.modules), node_name(node) if node else "")

    def _line_at(self, filename: str, lineno: int) -> SourceLine:
        if (line := self._lines.get((filename, lineno))) is None:
            line = self._lines[filename, lineno] = SourceLine.at(filename, lineno)
        return line

    def _module(self, modules: list[torch.nn.Module]) -> str:
        """Such as "GPT.layers.0.attention", from the outermost running module that holds it."""
        for root in modules:
            if type(root).__hash__ is None:
                continue
            if root not in self._paths:
                name = type(root).__name__
                self._paths[root] = {id(it): path for path, it in root.named_modules(prefix=name)}
            if path := self._paths[root].get(id(modules[-1])):
                return path
        return ""


def stack() -> Stack:
    frames = running_frames()
    return tuple(Frame(it.f_code.co_filename, it.f_lineno, it.f_code.co_name) for it in frames)
