"""The autograd engine."""

from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch

from stridewise._torch.lookup import SIMULATOR, look_up, needed_by


@needed_by(SIMULATOR)
def next_node_number() -> int:
    return torch._C._autograd._get_sequence_nr()


@needed_by(SIMULATOR)
def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def node_name(node: Any) -> str:
    """The same on every system. On Windows, C++ puts "struct" before the name of a class."""
    return str(node.name()).replace("struct ", "").replace("class ", "")


@needed_by(SIMULATOR)
def input_shapes(node: Any) -> list[tuple[int, ...] | None]:
    """Of the forward operator's inputs. None for an input that needs no gradient."""
    return [
        None if earlier is None else tuple(earlier._input_metadata[position].shape)
        for earlier, position in node.next_functions
    ]


@needed_by(SIMULATOR)
def saved_dim(node: Any) -> int:
    """Torch gives a negative dimension as an unsigned number."""
    return int((node._saved_dim + 2**63) % 2**64 - 2**63)


def running_node() -> Any:
    return _private("_current_autograd_node")()


@cache
def _private(name: str) -> Any:
    return look_up(f"torch._C.{name}")


@needed_by("profile()")
def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@needed_by("profile()")
def after_backward(callback: Callable[[], None]) -> None:
    """Call it during backward."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


@needed_by("writes()")
def backward_keeps_the_graph() -> bool:
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


@needed_by("Finding the graph of a tensor")
def node_of(tensor: torch.Tensor) -> Any:
    """Reading `grad_fn` of a view raises if its base was changed in a way that autograd forbids."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None if tensor._base is None else tensor._base.grad_fn


def is_leaf(tensor: torch.Tensor) -> bool:
    """Torch's own attribute raises for the views that `node_of` describes, which FSDP leaves."""
    try:
        return tensor.is_leaf
    except RuntimeError:
        return False


def is_called_by_the_engine(innermost: FrameType | None) -> bool:
    """Whether a backward formula is running, as against a hook or a Function in Python.

    A GPU's backward runs in a thread that has no frame at all.
    """
    return innermost is None or innermost.f_code.co_name == "_engine_run_backward"
