"""Triton's kernels. A kernel allocates nothing, so a run with no values can go on without it."""

import ast
import inspect
import textwrap
import weakref
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import torch

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.imports import Patcher
from stridewise.cuda.adapter.patches.making import Patch, instead, refuser
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.table.launch import Launch
from stridewise.cuda.adapter.table.rows import give
from stridewise.cuda.guesses import Assumption, Guess
from stridewise.profiling.watching import tensors_in
from stridewise.trace.settings import MIB

_NOT_RUN = (
    "The Triton kernel {} did not run. The tensors around it are counted, and those that it may "
    "write have no values."
)
_NO_VALUES = "To count its memory, use `stridewise fit` or values=False."
_LANGUAGE = ("tl", "triton", "libdevice", "range", "min", "max")
_FOR_TIMING = 256 * MIB  # Triton writes this much before each timing, to empty the GPU's cache
_tuned: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()  # by simulation


@cache
def _operator() -> Any:
    name = "stridewise::triton_kernel"
    torch.library.define(name, "(Tensor[] read, Tensor(a!)[] written) -> ()")
    torch.library.register_fake(name, lambda read, written: None)
    give(name, kernel=Launch.results)
    return torch.ops.stridewise.triton_kernel


def _addresses_in(node: ast.AST) -> set[str]:
    """The names that an expression may take an address from. A loaded value is no address."""
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".load"):
        return set()
    if isinstance(node, ast.Name):
        return {node.id}
    return {name for child in ast.iter_child_nodes(node) for name in _addresses_in(child)}


def _written_by(call: ast.Call) -> set[str]:
    name = ast.unparse(call.func)
    if name.partition(".")[0] not in _LANGUAGE or "asm" in name:  # such as a helper of the kernel
        return _addresses_in(call)
    if "store" in name or "atomic" in name:
        return _addresses_in(call.args[0] if call.args else call)
    return set()


@cache
def _may_write(function: Any) -> set[str] | None:
    """The parameters whose addresses can reach a store. None if there is no source to read."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError):
        return None
    written = {name for node in nodes if isinstance(node, ast.Call) for name in _written_by(node)}
    flows = [
        (_addresses_in(target), _addresses_in(node.value))
        for node in nodes
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    while more := {name for to, sources in flows if to & written for name in sources} - written:
        written |= more
    return written


def _launch(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    gpu, name = active.require(), kernel.fn.__name__
    if gpu.memory.has_values:
        gpu.machine.on_guess(Guess.REFUSED)
        raise refusal(f"the values of the Triton kernel {name}", _NO_VALUES)
    if warmup:
        raise refusal(f"compiling the Triton kernel {name} with warmup()")
    gpu.note(Assumption(_NOT_RUN.format(name)))
    may_write = _may_write(kernel.fn)
    read: list[torch.Tensor] = []
    written: list[torch.Tensor] = []
    for parameter, value in (*zip(kernel.arg_names, args, strict=False), *kwargs.items()):
        tensors = tensors_in(value) or tensors_in(getattr(value, "base", None))  # a descriptor
        is_written = may_write is None or parameter in may_write
        (written if is_written else read).extend(filter(gpu.memory.on_device, tensors))
    if read or written:
        with torch.no_grad():  # autograd does not see a Triton kernel
            _operator()(read, written)


def _tune(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """There is nothing to time, so the first configuration wins."""
    tuned = _tuned.setdefault(active.require(), set())
    if len(tuner.configs) > 1 and id(tuner) not in tuned:
        tuned.add(id(tuner))
        torch.empty(_FOR_TIMING, dtype=torch.uint8, device="cuda")
    tuner.best_config = tuner.configs[0]
    return tuner.fn.run(*args, **kwargs, **tuner.best_config.all_kwargs())


def _patches(package: ModuleType) -> Iterator[Patch]:
    if not hasattr(package, "runtime"):  # a folder of the user's with this name
        return
    yield instead("triton.runtime.jit.JITFunction.run", _launch)
    yield instead("triton.runtime.autotuner.Autotuner.run", _tune)
    drivers = type(package.runtime.driver)
    if isinstance(vars(drivers).get("active"), property):
        yield drivers, "active", property(refuser("questions to Triton's driver"))


PATCHERS: dict[str, Patcher] = {"triton": _patches}
