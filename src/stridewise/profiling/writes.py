"""`writes`: which line overwrote a tensor. Anomaly mode names only the line that needed it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from stridewise._text.evidence import Table
from stridewise._text.frames import SourceLine, own_line
from stridewise._text.words import count, plain, table
from stridewise._torch.modes import functions_off
from stridewise._torch.process import compiler_off, subclasses_allowed
from stridewise.profiling import threads
from stridewise.profiling.module_calls import following_modules
from stridewise.profiling.watching import (
    Args,
    Kwargs,
    Operator,
    Watcher,
    tensors_in,
)
from stridewise.profiling.write_targets import RESHAPING, RESIZING, Inputs, Named, Saved, Targets

_MOST_SHOWN, _MOST_TARGETS = 8, 3


@dataclass
class Write:
    filename: str
    lineno: int
    code: str
    operation: str
    target: str
    count: int = 0

    @property
    def place(self) -> str:
        return SourceLine(self.filename, self.lineno, self.code).place


class Writes(list[Write]):
    def lines_table(self) -> Table:
        by_line: dict[tuple[str, str], list[Write]] = {}
        for it in self:
            by_line.setdefault((it.place, it.code), []).append(it)
        rows = []
        for (place, code), found in list(by_line.items())[:_MOST_SHOWN]:
            rows.append([place, code])
            for it in found[:_MOST_TARGETS]:
                verb = "changed the shape of" if it.operation in RESHAPING else "wrote to"
                verb = "resized" if it.operation in RESIZING else verb
                times = f", {count(it.count, 'time')}" if it.count > 1 else ""
                rows.append(["", f"  {it.operation} {verb} {it.target}{times}"])
            if rest := found[_MOST_TARGETS:]:
                rows.append(["", f"  and {count(len(rest), 'more tensor')}"])
        if len(by_line) > _MOST_SHOWN:
            rows.append(["", f"and {count(len(by_line) - _MOST_SHOWN, 'more line')}"])
        return Table(rows)

    def __repr__(self) -> str:
        if not self:
            return "No PyTorch operation wrote to the watched tensors."
        return plain(f"These lines wrote to the watched tensors:\n{table(self.lines_table().rows)}")


def writes(**things: object) -> AbstractContextManager[Writes]:
    """Find the lines in a `with` block that write to a tensor in place.

    Pass tensors, modules, optimizers or containers as keyword arguments. The result lists each line
    that wrote to the memory of one of their tensors, even through a view or through `.data`. Their
    tensors are those that they hold when the block begins.

    With no arguments, `writes` watches the tensors that are most often overwritten by mistake: the
    input of each running module, and each tensor that autograd has saved for backward. Use it when
    you get the error "modified by an inplace operation". Anomaly mode names the line that needed
    the tensor, and `writes` names the line that overwrote it.

    The result is a list, and it prints as a table. Each item has the attributes `filename`,
    `lineno`, `code`, `operation`, `target` (what was overwritten) and `count`. You can read the
    result even if the block raised an error.

    `writes` sees PyTorch's operations on every thread. It does not see a write through NumPy.

    >>> x = torch.ones(4, requires_grad=True)
    >>> with sw.writes() as found:
    ...     y = x.exp()
    ...     y += 1
    >>> [write.operation for write in found]
    ['add_']
    """
    return _watching(Named(things)) if things else _watching_by_default()


@contextmanager
def _watching(*targets: Targets) -> Iterator[Writes]:
    operators = _Operators(found := Writes(), targets)
    try:
        with compiler_off(), subclasses_allowed(), threads.on_other_threads(operators), operators:
            yield found
    finally:
        operators.targets = ()  # another thread may keep the mode for a while


@contextmanager
def _watching_by_default() -> Iterator[Writes]:
    inputs = Inputs()
    with following_modules(inputs.during), _watching(Saved(), inputs) as found:
        yield found


class _Operators(Watcher):
    def __init__(self, found: Writes, targets: tuple[Targets, ...]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._found, self.targets = found, targets
        self._known: dict[tuple[object, ...], Write] = {}
        self._thread = threading.get_ident()

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        with functions_off():
            written = operator.written_arguments(args, kwargs)
            with threads.lock:
                hits = [
                    target
                    for tensor in tensors_in(written)
                    for targets in self.targets
                    for target in targets.hit_by(tensor, operator.name)
                ]
            result = func(*args, **kwargs)
            with threads.lock:
                for target in dict.fromkeys(hits):
                    self._note(operator.name, target)
                for targets in self.targets:
                    targets.saw(tensors_in([args, result]))
        return result

    def _note(self, operation: str, target: str) -> None:
        line = SourceLine.at(*own_line(self._thread))
        if (write := self._known.get(key := (line, operation, target))) is None:
            write = Write(line.filename, line.lineno, line.code, operation, target)
            self._found.append(self._known.setdefault(key, write))
        write.count += 1
