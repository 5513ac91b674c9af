"""State of the whole process."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from stridewise._torch.lookup import SIMULATOR, look_up, needed_by
from stridewise._torch.modes import modes_off, unwrapped
from stridewise._torch.replaced import CHOOSE_COMPILER

FROM_DLPACK = "torch._C._from_dlpack"


def ambient_state() -> dict[str, object]:
    """What torch offers no public way to read. A part that this torch lacks is left out."""
    hooks = [
        it for name, it in vars(torch.nn.modules.module).items() if name.startswith("_global_")
    ]
    readers = {
        "torch's dispatch modes": lambda: torch._C._len_torch_dispatch_stack(),
        "torch's function modes": lambda: torch._C._len_torch_function_stack(),
        "the saved-tensor hooks": lambda: torch._C._autograd._top_saved_tensors_default_hooks(
            False
        ),
        "the global module hooks": lambda: [len(it) for it in hooks if isinstance(it, dict)],
        "torch's print options": lambda: repr(torch._tensor_str.PRINT_OPTS),
        "the profiler": lambda: torch._C._autograd._profiler_enabled(),
    }
    state: dict[str, object] = {}
    for name, read in readers.items():
        with suppress(AttributeError):
            state[name] = read()  # type: ignore[no-untyped-call]
    return state


@needed_by("Noticing a real GPU")
def has_started_cuda() -> bool:
    """Whether this process uses a real GPU. A simulation replaces the public way to ask."""
    return torch.cuda._initialized and not torch.cuda._is_in_bad_fork()


def is_really_pinned(tensor: torch.Tensor) -> bool:
    """Pinned by CUDA, as against a simulation."""
    with modes_off(), suppress(RuntimeError):  # a wrapper has no address to ask about
        return tensor.layout is torch.strided and unwrapped(tensor) is None and tensor.is_pinned()
    return False


def is_pinning_thread() -> bool:
    """Whether this is the thread in which a DataLoader pins its batches."""
    target = getattr(threading.current_thread(), "_target", None)
    return getattr(target, "__name__", "") == "_pin_memory_loop"


@needed_by(SIMULATOR)
def import_compiler() -> None:
    """Optimizers import it on first use, and it rebinds some of torch's functions."""
    import_module("torch._dynamo")


@contextmanager
def compiler_off(on_use: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The compiler would trace our modes too. Until it is loaded, nothing is compiled."""
    if "torch._dynamo" not in sys.modules:
        yield
        return
    choose = look_up(CHOOSE_COMPILER, "Watching compiled code")

    def notice(callback: object) -> object:
        if callback:
            on_use()
        return choose(callback)

    with torch.compiler.set_stance("force_eager"), patch(CHOOSE_COMPILER, notice):
        yield


@contextmanager
def subclasses_allowed() -> Iterator[None]:
    """Under a dispatch mode, torch cannot call a subclass of Tensor, such as its own CausalBias."""
    make: Any = torch.Tensor.__new__

    def new(cls: type[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        made = make(torch.Tensor, *args, **kwargs)
        return made if cls is torch.Tensor else made.as_subclass(cls)

    with patch.object(torch.Tensor, "__new__", staticmethod(new)):
        yield
