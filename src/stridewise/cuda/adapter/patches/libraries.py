"""Parts of torch that ask C++ about devices, or that run the user's code where no mode is on."""

from collections.abc import Iterator
from functools import wraps
from typing import Any

import torch

from stridewise._torch import replaced
from stridewise._torch.modes import entered_once
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.devices import CUDA
from stridewise.cuda.adapter.patches.making import Patch, around, instead
from stridewise.cuda.guesses import Assumption, Guess

_COMPILE = (
    "torch.compile ran eagerly. Compiled code fuses operations, so it may allocate less, and wait "
    "in other places."
)
_GRAPHS = (
    "With {}, torch.compile uses CUDA graphs on a GPU, and the simulator does not. Each call of "
    "such a graph overwrites the outputs of the call before it, so clone an output that you keep. "
    "The graphs also hold a pool of memory of their own, which only `fit` allows for."
)
_MODES_WITH_GRAPHS = ("reduce-overhead", "max-autotune")


def _run_backward(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    gpu = active.require()
    if not gpu.calls.is_watched:
        return original(outputs, *args, **kwargs)
    # A function mode is off inside its own handler, and hooks need it on.
    with gpu.current.backward(outputs), entered_once(gpu.functions):
        return original(outputs, *args, **kwargs)


def _push_hooks(original: Any, pack: Any, unpack: Any) -> None:
    """A pack hook runs inside an op's handler too, and often moves its tensor to the host."""
    gpu = active.require()

    @wraps(pack)
    def pack_in_view(tensor: torch.Tensor) -> Any:
        with entered_once(gpu.functions):
            return pack(tensor)

    original(pack_in_view if gpu.calls.is_watched else pack, unpack)


def _group_by_device(original: Any, lists: Any, with_indices: bool = False) -> Any:
    """Optimizers and gradient clipping ask C++ for devices, and would be told "cpu"."""
    memory, groups = active.require().memory, {}
    for on_device in (True, False):
        chosen = [i for i, it in enumerate(lists[0]) if memory.on_device(it) == on_device]
        if chosen:
            part = [[tensors[i] for i in chosen] if tensors else [] for tensors in lists]
            for (device, dtype), (group, indices) in original(part, with_indices).items():
                groups[CUDA if on_device else device, dtype] = (group, [chosen[i] for i in indices])
    return groups


def _set_autocast(original: Any, *args: Any) -> None:
    original(*args)
    if args[-1]:
        active.require().autocast.notice("cuda" if len(args) == 1 else args[0])


def _clear_autocast_cache(original: Any) -> None:
    active.require().autocast.clear_cache()
    original()


def _asks_for_graphs(arguments: dict[str, Any]) -> str:
    """The argument of `torch.compile` that does, in words."""
    if arguments.get("mode") in _MODES_WITH_GRAPHS:
        return f'mode="{arguments["mode"]}"'
    if arguments.get("backend") == "cudagraphs":
        return 'backend="cudagraphs"'
    return "triton.cudagraphs" if (arguments.get("options") or {}).get("triton.cudagraphs") else ""


def _compile(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The result is torch's own wrapper, so a module's keys still start with `_orig_mod`."""
    if not kwargs.get("disable") and (setting := _asks_for_graphs(kwargs)):
        active.require().note(Assumption(_GRAPHS.format(setting)), Guess.GRAPHS)
    kept = {name: it for name, it in kwargs.items() if name in ("model", "disable")}
    return original(*args, **kept, backend="eager")


def _skip_compiler(_: Any, callback: Any) -> None:
    """A call counts, and `torch.compile` itself does not: libraries use that when imported."""
    if callback:
        active.require().note(_COMPILE, Guess.COMPILED)


def _start_loader(original: Any, iterator: Any, loader: Any) -> None:
    """A loader would pin in a thread of its own, at moments that differ from run to run."""
    original(iterator, loader)
    iterator.pins_here = replaced.take_over_pinning(iterator)


def _next_batch(original: Any, iterator: Any) -> Any:
    batch = original(iterator)
    return replaced.pin_batch(batch) if getattr(iterator, "pins_here", False) else batch


def patches() -> Iterator[Patch]:
    yield from (around(it)(_run_backward) for it in replaced.RUN_BACKWARD)
    yield around(replaced.PUSH_SAVED_TENSOR_HOOKS)(_push_hooks)
    yield around(replaced.GROUP_BY_DEVICE)(_group_by_device)
    yield around("torch.set_autocast_enabled")(_set_autocast)
    yield around("torch.clear_autocast_cache")(_clear_autocast_cache)
    yield around("torch.compile")(_compile)
    yield instead("torch.compiler.cudagraph_mark_step_begin", lambda: None)  # no graph is made
    yield around(replaced.CHOOSE_COMPILER)(_skip_compiler)
    yield around(replaced.START_LOADER)(_start_loader)
    yield around(replaced.NEXT_BATCH)(_next_batch)
    yield around("torch.get_device_module")(lambda original, device=None: original(device or CUDA))
    yield instead("torch.backends.cudnn.is_acceptable", lambda _: False)
