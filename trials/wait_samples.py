"""Spells torch's samples of operators and modules as lines of Python, for `waits.py`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.testing._internal import common_methods_invocations as operators
from torch.testing._internal.common_modules import module_db

Sample = tuple[str, str]  # the name of an operator or a module, and a line
_MOST_LISTED, _MOST_READ = 8, 60
_SHORTER = {"torch.nn.functional.": "F.", "torch.Tensor.": "T."}


class UnspellableError(Exception):
    pass


def spelled_tensor(tensor: torch.Tensor, *, learns: bool) -> str:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnspellableError
    sizes = list(map(str, tensor.shape))
    usual = tensor.dtype in (torch.float32, torch.int64)
    dtype = [] if usual else [f"dtype={tensor.dtype}"]
    if tensor.is_floating_point() or tensor.is_complex():
        return f"{'g' if learns and tensor.requires_grad else 'f'}({', '.join(sizes + dtype)})"
    if 0 < tensor.numel() <= _MOST_LISTED:
        return f"t({', '.join([str(tensor.tolist()), *dtype * (tensor.dtype != torch.bool)])})"
    limits = [int(tensor.min()), int(tensor.max())] if tensor.numel() else [0, 0]
    return f"i({', '.join([*map(str, limits), *sizes, *dtype])})"


def spelled(value: Any, tensor: Callable[[torch.Tensor], str]) -> str:
    if isinstance(value, torch.Tensor):
        return tensor(value)
    if isinstance(value, str | torch.device) and str(value) == "cpu":
        return "device"
    if isinstance(value, list | tuple):
        parts = ", ".join(spelled(part, tensor) for part in value)
        return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return repr(float(f"{value:.3g}"))
    if isinstance(value, int | complex | str | slice | torch.dtype | torch.memory_format):
        return repr(value)
    if value is None or value is ...:
        return repr(value)
    if callable(value) and (name := resolve_name(value)):
        return name
    raise UnspellableError


def arguments(args: Any, kwargs: Any, *, learns: bool = True, on_host: bool = False) -> str:
    """With `on_host`, each scalar tensor but the first argument stays on the host."""

    def tensor(value: torch.Tensor) -> str:
        if on_host and value.dim() == 0 and not (args and value is args[0]):
            return f"torch.tensor({0.5 if value.is_floating_point() else value.item()})"
        return spelled_tensor(value, learns=learns)

    named = [f"{name}={spelled(value, tensor)}" for name, value in kwargs.items()]
    return ", ".join([*(spelled(value, tensor) for value in args), *named])


class LastCall(TorchFunctionMode):
    """Some samples are for a wrapper around the real function."""

    call: tuple[str, Any, Any] | None = None

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := resolve_name(func)) and not name.endswith("__get__"):
            self.call = name, args, kwargs or {}
        return func(*args, **kwargs or {})


def operator_lines(op: Any, sample: Any) -> Iterator[str]:
    name, args, kwargs = f"torch.{op.name}", (sample.input, *sample.args), sample.kwargs
    public = reduce(lambda owner, part: getattr(owner, part, None), op.name.split("."), torch)
    if public is not getattr(op.op, "func", op.op):
        with LastCall() as mode:
            op(*args, **kwargs)
        if mode.call is None:
            raise UnspellableError
        name, args, kwargs = mode.call
    for long, short in _SHORTER.items():
        name = name.replace(long, short)
    yield f"{name}({arguments(args, kwargs)})"
    yield f"{name}({arguments(args, kwargs, on_host=True)})"
    if op.inplace_variant and hasattr(torch.Tensor, f"{op.name}_"):
        for on_host in (False, True):
            yield f"T.{op.name}_({arguments(args, kwargs, learns=False, on_host=on_host)})"


def _spread(samples: Any, most: int) -> list[Any]:
    """The first samples are often all of one kind."""
    read = list(islice(samples, _MOST_READ))
    return read[:: -(-len(read) // most)] if read else []


def operator_samples(most: int) -> Iterator[Sample]:
    on_lists = [name for name in vars(operators) if name.startswith("foreach_") and "_db" in name]
    for op in (*operators.op_db, *(op for name in on_lists for op in getattr(operators, name))):
        supported = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
        floating = [dtype for dtype in (torch.float32, torch.cfloat) if dtype in supported][:1]
        for dtype in (*floating, *({torch.int64} & supported)):
            learns = op.supports_autograd and dtype != torch.int64
            few = most if dtype != torch.int64 or not floating else max(most // 4, 1)
            sizes = {"num_input_tensors": [2]} if op.name.startswith("_foreach") else {}
            for sample in _spread(op.sample_inputs("cpu", dtype, learns, **sizes), few):
                with suppress(Exception):
                    yield from ((op.full_name, line) for line in operator_lines(op, sample))


def module_samples(most: int) -> Iterator[Sample]:
    for info in module_db:
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
        name = f"nn.{info.module_cls.__name__}"
        for sample in _spread(info.module_inputs_func(info, **options), most):
            made, given = sample.constructor_input, sample.forward_input
            with suppress(UnspellableError, AttributeError):
                module = f"on({name}({arguments(made.args, made.kwargs, learns=False)}))"
                for mode in ("", ".eval()") if info.train_and_eval_differ else ("",):
                    yield name, f"{module}{mode}({arguments(given.args, given.kwargs)})"
