"""Turns the tiny samples of torch's databases into calls whose temporaries are large."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

_ELEMENTS = 2**25  # of the largest input
_SAMPLES_LOOKED_AT = 120
_ONE_BY_ONE = re.compile(r"split|chunk|lowrank|\.(lu|geqrf|LSTM|GRU|RNN)$")
_NOT_SIZES = {"dim", "dims", "kernel_size", "stride", "padding", "dilation", "p", "ord", "n"}


@dataclass(frozen=True)
class Sample:
    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    learns: bool
    constructor: tuple[tuple[Any, ...], dict[str, Any]] | None = None  # of a module
    is_transposed: bool = False

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if torch.is_tensor(leaf)]

    @property
    def kind(self) -> str:
        """Samples of one kind differ only in their sizes, and take the same path."""

        def outline(value: Any) -> str:
            if torch.is_tensor(value):
                return f"x{min(value.dim(), 3)}"
            return "number" if type(value) is float else repr(value) if value != [] else ""

        numbers = tree_leaves((self.args, self.kwargs, self.constructor))
        return repr([*self.kwargs, *(outline(leaf) for leaf in numbers if type(leaf) is not int)])


@dataclass(frozen=True)
class Growth:
    """One way to make a sample larger. Most ways do not suit most samples, so each is tried."""

    of_shape: Callable[[Tensor], list[int]]
    of_number: Callable[[int, bool], int] = lambda number, _: number  # True inside a tuple


def _growths(sample: Sample) -> Iterator[Growth]:
    tensors = sample.tensors
    sizes = {size for tensor in tensors for size in tensor.shape if size > 1}
    numbers = [leaf for leaf in tree_leaves(sample.args) if type(leaf) is int and leaf > 1]
    shapes = [[size for size in tensor.shape if size > 1] for tensor in tensors] or [numbers]
    largest = max(shapes, key=lambda shape: (len(shape), math.prod(shape)))
    # One result for each row, or one step for each matrix, would be millions of them.
    is_one_by_one = _ONE_BY_ONE.search(sample.function)
    if "unbind" in sample.function or (is_one_by_one and len(largest) != 2):
        return
    if not largest or any(not tensor.numel() for tensor in tensors):
        return
    factor = max(round((_ELEMENTS / math.prod(largest)) ** (1 / len(largest))), 1)

    def everywhere(tensor: Tensor) -> list[int]:
        return [size * factor if size > 1 else size for size in tensor.shape]

    ways = [
        Growth(everywhere),
        Growth(
            everywhere, lambda size, is_inside: size * factor if is_inside and size > 1 else size
        ),
        Growth(everywhere, lambda size, _: size * factor if size in sizes else size),
        Growth(everywhere, lambda size, _: size * factor if size > 1 else size),
    ]
    if not tensors:
        yield from ways[1:]
        return
    first, times = tensors[0], _ELEMENTS // tensors[0].numel()

    def batch_of(is_chosen: Callable[[Tensor], bool]) -> Growth:
        return Growth(
            lambda tensor: (
                [len(tensor) * times, *tensor.shape[1:]]
                if tensor.dim() and is_chosen(tensor)
                else list(tensor.shape)
            )
        )

    batches = [
        batch_of(lambda tensor: tensor.shape[:1] == first.shape[:1]),
        batch_of(lambda tensor: tensor is first),
    ]
    # A convolution's kernel stays small in real use.
    if "conv" in sample.function.lower():
        yield from batches
    yield from ways if is_one_by_one else ways + batches


def _written(value: Any, sample: Sample, growth: Growth, is_inside: bool = False) -> str:
    if torch.is_tensor(value):
        words = list(map(str, growth.of_shape(value)))
        if value.layout is not torch.strided:
            raise TypeError
        if value.dtype is not torch.float32:
            words.append(f"dtype={value.dtype}")
        if sample.is_transposed and value.dim() > 1:
            words.append(f"order={(*range(value.dim() - 2), value.dim() - 1, value.dim() - 2)}")
        if value.is_floating_point() and not (sample.learns and value.requires_grad):
            words.append("grad=False")
        return f"x({', '.join(words)})"
    if isinstance(value, tuple | list):
        inside = ", ".join(_written(part, sample, growth, True) for part in value)
        return f"[{inside}]" if isinstance(value, list) else f"({inside}{',' * (len(value) == 1)})"
    if type(value) is int:
        return str(growth.of_number(value, is_inside))
    if str(value) == "cpu":
        return "'cuda'"
    if "<" in repr(value) or isinstance(value, torch.nn.Module):
        raise TypeError
    return repr(value)


def _arguments(args: Any, kwargs: dict[str, Any], sample: Sample, growth: Growth) -> list[str]:
    unchanged = Growth(growth.of_shape)
    return [_written(value, sample, growth) for value in args] + [
        f"{name}={_written(value, sample, unchanged if name in _NOT_SIZES else growth)}"
        for name, value in kwargs.items()
    ]


def calls_of(sample: Sample) -> Iterator[str]:
    for growth in _growths(sample):
        with suppress(TypeError):  # an argument that cannot be written down
            function = sample.function
            if sample.constructor is not None:
                settings = _arguments(*sample.constructor, sample, growth)
                function = f"module({', '.join([function, *settings])})"
            if sample.is_transposed:
                function = f"summed({function})"
            yield f"{function}({', '.join(_arguments(sample.args, sample.kwargs, sample, growth))})"


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        self.seen: list[tuple[str, Any, Any]] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if name := resolve_name(func):
            self.seen.append((name, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def _unwrapped(op: Any, args: Any, kwargs: Any) -> tuple[str, Any, Any]:
    """The database wraps some functions, to set a seed or to put the arguments in order."""
    for name in (op.name, f"Tensor.{op.name}"):
        with suppress(AttributeError):
            if attrgetter(name)(torch) is op.op:
                return f"torch.{name}", args, kwargs
    with suppress(Exception), _Calls() as calls:
        op(*args, **kwargs)
    named = [call for call in calls.seen if op.name.rpartition(".")[2] in call[0]]
    return (named or [(f"torch.{op.name}", args, kwargs)])[-1]


def _of_operator(op: Any, dtype: torch.dtype) -> Iterator[Sample]:
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    for given in islice(op.sample_inputs("cpu", dtype, requires_grad=learns), _SAMPLES_LOOKED_AT):
        name, args, kwargs = _unwrapped(op, (given.input, *given.args), given.kwargs)
        name = name.replace("torch.nn.functional.", "F.").replace("torch.Tensor.", "Tensor.")
        yield Sample(name, tuple(args), kwargs, learns)


def _of_module(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": True}
    for given in islice(info.module_inputs_func(info, **options), _SAMPLES_LOOKED_AT):
        if (call := given.forward_input) is not None:
            made = given.constructor_input
            typed = {} if dtype is torch.float32 else {"dtype": dtype}
            name = f"nn.{info.module_cls.__name__}"
            yield Sample(name, call.args, call.kwargs, True, (made.args, {**made.kwargs, **typed}))


def _varied(samples: Iterator[Sample]) -> list[Sample]:
    """One of each kind, and those with more dimensions first."""
    found: list[Sample] = []
    with suppress(Exception):  # a few cannot be made on the CPU
        found.extend(samples)
    found.sort(key=lambda sample: -min(max(map(Tensor.dim, sample.tensors), default=0), 2))
    kinds: dict[str, Sample] = {}
    for sample in found:
        if next(_growths(sample), None):
            kinds.setdefault(sample.kind, sample)
    return list(kinds.values())


def groups(seed: int) -> Iterator[tuple[str, list[tuple[list[Sample], int]]]]:
    """Each operator and module, with lists of samples, and how many to take from each list."""
    for entry in (*op_db, *module_db):
        is_module = hasattr(entry, "module_cls")
        supported = entry.dtypes if is_module else entry.supported_dtypes("cuda")
        choices = [(torch.float32, torch.complex64), (torch.bfloat16, torch.float16)]
        if "conv" in entry.name.lower():  # the older interface of cuDNN has no bfloat16
            choices[1] = (torch.float16, torch.float16)
        choices.append((torch.bool, torch.int64))
        dtypes = [next((dtype for dtype in pair if dtype in supported), None) for pair in choices]
        lists = [
            _varied((_of_module if is_module else _of_operator)(entry, dtype))
            for dtype in filter(None, dtypes)
        ]
        lists = [samples[seed % len(samples) :] + samples for samples in lists if samples]
        transposed = [
            replace(sample, is_transposed=True)
            for sample in (lists[0] if lists else ())
            if any(tensor.dim() > 1 for tensor in sample.tensors)
        ]
        wanted = [(samples, 1 if position else 3) for position, samples in enumerate(lists)]
        yield entry.name if is_module else entry.full_name, [*wanted, (transposed, 1)]
