"""Ends the script's long loops early, so that the code after them runs too.

Each loop in the user's files that may use the GPU is compiled to ask us for its items, and so is
each DataLoader. Before a loop ends, it gets the largest and the last of its remaining items.
"""

import ast
import builtins
import dis
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import count, islice, repeat
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from stridewise._text.frames import SourceLine, calling_frame, is_installed, own_line, users_frame
from stridewise._torch.replaced import NEXT_BATCH
from stridewise.cuda.adapter.patches.making import around
from stridewise.profiling.module_calls import running
from stridewise.running.inside import libraries, schedules
from stridewise.running.inside.loop import Loop, Moment
from stridewise.running.inside.pacing import Pacer
from stridewise.running.inside.source import Function, Source

_HOOK, _FOREVER, _TURN = "__stridewise_loop__", "__stridewise_forever__", "__stridewise_turn__"
_REACHED = "__stridewise_reached__"
_COMPILED_FROM_BYTECODE = re.compile(r"jit|vectorize|stencil|kernel")  # as by numba
_LONGEST_RUN_WHOLE = 100  # items that are not data, such as models or settings
_SECONDS_TO_LOOK, _SECONDS_TO_SEE_ALL = 2, 15
_STANDARD_LIBRARY = (sys.base_prefix + "/lib/python", sys.base_prefix + "\\Lib")


def compile_paced(tree: ast.Module, filename: str) -> CodeType:
    source = Source(filename, tree)
    nodes = list(ast.walk(source.tree))
    branches = [node for node in nodes if isinstance(node, ast.If) and _is_python(source, node)]
    sides = [side for node in branches for side in (node.body, node.orelse)]
    marked = list(filter(source.may_allocate, sides))
    for node in nodes:
        if isinstance(node, ast.For | ast.While) and _can_end_early(source, node):
            _pace(source, node)
    for side in marked:  # a side that ran and allocated nothing must not count as missed
        mark = ast.Expr(ast.Call(ast.Name(_REACHED, ast.Load()), [], []))
        side.insert(0, ast.copy_location(mark, side[0]))
    return compile(ast.fix_missing_locations(source.tree), filename, "exec", dont_inherit=True)


def _is_python(source: Source, node: ast.AST) -> bool:
    """Whether Python itself runs the node's function, so that we may add calls to it."""
    function = list(source.ancestors(node))[-1]
    decorators = function.decorator_list if isinstance(function, Function) else []
    return not any(map(_COMPILED_FROM_BYTECODE.search, map(ast.unparse, decorators)))


def _can_end_early(source: Source, loop: ast.For | ast.While) -> bool:
    if not _is_python(source, loop) or any(
        isinstance(it, ast.Yield | ast.YieldFrom) for it in ast.walk(loop)
    ):
        return False
    if isinstance(loop, ast.While):
        is_endless = isinstance(loop.test, ast.Constant)
        return not loop.orelse and (is_endless or source.may_allocate(loop.body))
    return "count(" in ast.unparse(loop.iter) or source.may_allocate(loop.body)


def _pace(source: Source, loop: ast.For | ast.While) -> None:
    def paced(items: ast.expr) -> ast.expr:
        where = [ast.Constant(source.filename), ast.Constant(loop.lineno)]
        return ast.copy_location(ast.Call(ast.Name(_HOOK, ast.Load()), [items, *where], []), items)

    if isinstance(loop, ast.For):
        loop.iter = paced(loop.iter)
        return
    leave = ast.copy_location(ast.If(loop.test, [ast.Pass()], [ast.Break()]), loop.test)
    turns = paced(ast.copy_location(ast.Name(_FOREVER, ast.Load()), loop.test))
    rewritten = ast.For(ast.Name(_TURN, ast.Store()), turns, [leave, *loop.body], [])
    for _, block in ast.iter_fields(source.parents[loop]):
        if isinstance(block, list) and loop in block:
            block[block.index(loop)] = ast.copy_location(rewritten, loop)
    source.parents.update(dict.fromkeys(loop.body, rewritten))
    source.parents[rewritten] = source.parents[loop]


def install(pacer: Pacer) -> None:
    """For the rest of this process."""
    vars(builtins).update({_HOOK: partial(_in_the_script, pacer), _FOREVER: repeat(None)})
    vars(builtins)[_REACHED] = lambda: pacer.reached.branches.add([sys._getframe(1)])
    get_code = SourceFileLoader.get_code

    def get_paced_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        is_ours = name.partition(".")[0] in ("stridewise", "torch", *sys.stdlib_module_names)
        if is_ours or is_installed(path) or path.startswith(_STANDARD_LIBRARY):
            return get_code(loader, name)
        return compile_paced(ast.parse(loader.get_data(path), path), path)

    libraries.end_trainers_training(lambda: bool(pacer.short_loops))
    SourceFileLoader.get_code = get_paced_code  # type: ignore[method-assign,assignment]
    setattr(*around(NEXT_BATCH)(partial(_next_batch, pacer)))


def _in_the_script(pacer: Pacer, items: Iterable[Any], filename: str, lineno: int) -> Iterable[Any]:
    if running.modules:  # a loop in forward is part of the model
        return items
    loop = pacer.begin(SourceLine.at(filename, lineno), _length(items))
    loop.is_the_scripts, loop.schedule = True, schedules.of_loop(filename, lineno)
    loop.is_a_range, loop.may_never_end = (
        isinstance(items, range),
        isinstance(items, repeat | count),
    )
    return _Items(pacer, loop, iter(items).__next__, items if isinstance(items, range) else None)


def _length(items: Any) -> int | None:
    with suppress(TypeError, OverflowError, NotImplementedError):
        return len(items)
    if isinstance(items, enumerate | zip):
        inner: Any = items.__reduce__()[1][0]
        return inner.__length_hint__() if hasattr(inner, "__length_hint__") else _length(inner)
    return None


def _next_batch(pacer: Pacer, original: Any, iterator: Any) -> Any:
    if not hasattr(iterator, "stridewise_items"):
        line, outer = SourceLine.at(*own_line()), pacer.innermost_loop()
        is_paced = (
            outer is not None
            and outer.line == line
            and not outer.done
            and _is_in_a_for(users_frame())
        )
        loop = None if is_paced else pacer.begin(line, _length(iterator))
        iterator.stridewise_items = loop and _Items(pacer, loop, None, None)
    if (items := iterator.stridewise_items) is None:
        return original(iterator)
    if not _expects_the_end(calling_frame()):
        pacer.read_by_hand[iterator] = original
    return items.next(partial(original, iterator), _expects_the_end(calling_frame()))


def _expects_the_end(frame: FrameType) -> bool:
    """A script that calls `next` by itself may count on more batches."""
    return is_installed(frame.f_code.co_filename) or _is_in_a_for(frame)


def _is_in_a_for(frame: FrameType | None) -> bool:
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""
    return instruction in ("FOR_ITER", "SEND")


class _Items:
    """It keeps no item while the loop runs, so that memory is freed when it would be."""

    def __init__(self, pacer: Pacer, loop: Loop, source: Any, numbers: range | None) -> None:
        self._pacer, self._loop, self._source, self._numbers = pacer, loop, source, numbers
        self._last_items: list[Any] | None = None
        self._is_data: bool | None = None  # until the first item
        self._sizes: set[int] = set()
        self._samples: list[Moment] = []  # after each of the last items

    def __iter__(self) -> "_Items":
        return self

    def __next__(self) -> Any:
        return self.next(self._source, True)

    def next(self, fetch: Any, may_end: bool) -> Any:
        loop, pacer = self._loop, self._pacer
        if pacer.is_scanning:  # an outer loop is looking through these items
            return fetch()
        if self._last_items is None and self._is_data is not None:
            loop.end_iteration(pacer.now())
            is_long = loop.length is None or loop.length > _LONGEST_RUN_WHOLE
            can_end = may_end and loop.remaining and (self._is_data or is_long or self._numbers)
            if can_end and pacer.has_shown_enough(loop, can_scan=self._is_data):
                self._last_items = self._choose_last_items(fetch)
        if self._last_items is not None:
            self._samples.append(pacer.now())
            if not self._last_items:
                pacer.finish(loop)
                pacer.note_samples(loop, self._samples[1:])
                raise StopIteration
            if len(self._last_items) == 1 and not may_end:
                return self._last_items[0]
            if len(self._last_items) == 1 and loop.has_backward and not loop.is_the_scripts:
                libraries.end_lightnings_training()
            return self._last_items.pop(0)
        try:
            item = fetch()
        except StopIteration:
            pacer.finish(loop)
            raise
        self._sizes.add(size := _size(item))
        self._is_data = bool(self._is_data or size)
        return item

    def _choose_last_items(self, fetch: Any) -> list[Any]:
        loop, pacer, has_seen_all = self._loop, self._pacer, False
        data = (loop.line, loop.length, frozenset(self._sizes))
        # The loop's body may take its batches from a DataLoader with `next`.
        loaders = [
            (it.stridewise_items, partial(get, it)) for it, get in pacer.read_by_hand.items()
        ]
        has_larger = loop.is_the_scripts and sum(it.skip_ahead(get) for it, get in loaders) > 0
        if self._numbers:
            rest = self._numbers[loop.done :]
            chosen = [
                *_round_numbers(rest if any(loop.schedule) else range(0)),
                *rest[-1 - 2 * has_larger :],
            ]
        elif data in pacer.even_data and (loop.is_the_scripts or not pacer.read_by_hand):
            chosen, has_seen_all = [], pacer.even_data[data]
        elif self._is_data or loop.length is not None:
            with patch.object(pacer, "is_scanning", True):
                chosen, has_seen_all = self._scan(fetch)
            if self._is_data and not loop.sizes_vary:  # the next epoch need not look again
                pacer.even_data[data] = has_seen_all
        else:
            chosen = list(islice(iter(fetch, ...), 3 * has_larger))
        pacer.shorten(
            loop, loop.done + len(chosen), has_seen_all=has_seen_all, is_data=bool(self._is_data)
        )
        return chosen

    def skip_ahead(self, fetch: Any) -> bool:
        """Whether a larger batch will come next."""
        if self._last_items is not None or not self._is_data or self._loop.remaining < 2:
            return False
        self._last_items = self._choose_last_items(fetch)
        self._pacer.finish(self._loop)
        return len(self._last_items) > 1

    def _scan(self, fetch: Any) -> tuple[list[Any], bool]:
        """Looks at the sizes of the remaining items, for as long as that is quick."""
        loop, started, seen = self._loop, time.monotonic(), 0
        measure = _size if self._is_data else _number
        most = size = max(self._sizes)
        largest: list[Any] = []  # twice, because gradients may be accumulating the second time
        last: list[Any] = []
        while True:
            try:
                last = [fetch()]
            except StopIteration:
                loop.length = loop.done + seen
                return [*largest, *last], bool(most)
            # By the size of the item before, because the last batch is often a smaller one.
            loop.sizes_vary |= bool(self._is_data) and size not in self._sizes
            seen, size = seen + 1, measure(last[0])
            if size > most:
                most, largest = size, last * 2
                loop.sizes_vary |= bool(self._is_data)
            seconds = time.monotonic() - started
            is_near = loop.length and seconds * loop.remaining < _SECONDS_TO_SEE_ALL * seen
            if seconds > (2 * _SECONDS_TO_SEE_ALL if is_near else _SECONDS_TO_LOOK):
                return [*largest, *last], False


def _round_numbers(numbers: range) -> Iterator[int]:
    """For `if step % 500 == 0`, and for `if (step + 1) % 500 == 0`."""
    if len(numbers) > 1:
        unit = 10 ** (len(str(abs(numbers[-1]) // 2)) - 1)
        multiples = (unit * factor for factor in (1, 2, 3, 4, 5, 6, 10))
        near = {number + offset for number in multiples for offset in (-1, 0)}
        yield from sorted(it for it in near if it in numbers[:-1])


def _size(item: Any, depth: int = 0) -> int:
    """How many elements the tensors and arrays in a batch have."""
    if isinstance(item, torch.nn.Parameter):
        return 0
    if isinstance(item, torch.Tensor):
        return item.numel()
    if isinstance(item, np.ndarray):
        return int(item.size)
    if isinstance(item, Mapping | list | tuple) and depth < 4:
        parts = item.values() if isinstance(item, Mapping) else item
        return sum(_size(it, depth + 1) for it in parts)
    return 0


def _number(item: Any) -> int:
    """For a list of lengths, or of texts."""
    if isinstance(item, list | tuple):
        return sum(map(_number, item))
    return item if isinstance(item, int) else len(item) if isinstance(item, Sized) else 0
