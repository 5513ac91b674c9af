"""`torch.cuda`, its submodules and `torch.accelerator`.

Every public function is replaced, refused or known to be safe, so none can reach a real device.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from stridewise._text.frames import Author, author_of, calling_frame
from stridewise._torch import replaced
from stridewise.cuda.adapter import active, own_gpu, streams
from stridewise.cuda.adapter.devices import CUDA, is_cuda, require_gpu, tensor_types
from stridewise.cuda.adapter.patches import builds, statistics
from stridewise.cuda.adapter.patches.making import Patch, instead, refuser, setting, type_like
from stridewise.cuda.adapter.patches.properties import DeviceProperties
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.cards import A100

_NO_SENSORS = "The program read the load, the temperature or the power of the card, and got 0."
_SUBMODULES = ["memory", "random", "streams", "graphs", "nvtx", "profiler", "nccl", "jiterator"]
_SUBMODULES += ["tunable", "gds", "green_contexts"]
# These only call other functions of the namespace.
_SAFE = statistics.ANSWERED | {"range", "profile", "check_error", "is_graph_capturing"}
_REFUSED_TYPES = {"CUDAGraph", "graph", "Graph", "ExternalStream", "MemPool", "GreenContext"}
_REFUSED_TYPES |= {"CUDAPluggableAllocator", "GdsFile"}
# These start CUDA, and so fix the allocator's settings.
_STARTING = {"init", "set_device", "current_stream", "default_stream"}
_STARTING |= {"get_device_name", "get_device_capability", "get_device_properties"}
_STARTING |= {"is_bf16_supported", "get_rng_state"}
_OF_ACCELERATOR = "torch.accelerator.get_device_capability"
_IMPORT_LATER = "If it is a name imported from torch.cuda, import it inside the `with` block."


def _started(stand_in: Any, *args: Any, **kwargs: Any) -> Any:
    statistics.start_cuda()
    return stand_in(*args, **kwargs)


def _nothing(*_: object, **__: object) -> None:
    return None


class _Selected(nullcontext[None]):
    """A process has one device, so selecting it changes nothing."""

    idx = 0

    def __init__(self, device: Any) -> None:
        super().__init__()
        _select(device)
        if isinstance(device, int) and author_of(calling_frame()) is Author.USER:
            _choose(device)


def _select(device: Any) -> int:
    is_negative = isinstance(device, int) and device < 0
    if not is_negative and not isinstance(device, torch.Tensor | torch.UntypedStorage):
        require_gpu(device)
    return 0


def _choose(device: Any) -> None:
    _select(device)
    own_gpu.note_choice(active.require().machine)


def _is_initialized() -> bool:
    """A device mesh chooses the rank's GPU, unless CUDA has started."""
    machine = active.require().machine
    return machine.world.size == 1 or machine.pools.has_started


def _capability(device: Any = None) -> tuple[int, int]:
    """A rank may ask about the other ranks' GPUs."""
    is_a_ranks = isinstance(device, int) and device < active.require().machine.world.size
    require_gpu(None if is_a_ranks or isinstance(device, _Selected) else device)
    return active.require().memory.chip.capability


def _properties(device: Any = None) -> DeviceProperties:
    _capability(device)
    gpu = active.require()
    return DeviceProperties.of(gpu.card, gpu.memory.chip, gpu.machine.pools.allocator.total)


def _utilization(device: Any = None) -> int:
    """Scripts log these readings, and a run should not end for that."""
    _capability(device)
    active.require().note(_NO_SENSORS)
    return 0


def _memory_used(device: Any = None) -> int:
    free, total = torch.cuda.mem_get_info(device)
    return total - free


def _seed(seed: int) -> None:
    """There is one default generator, the CPU's."""
    torch.default_generator.manual_seed(int(seed))


def _set_sync_debug_mode(debug_mode: int | str) -> None:
    modes = ("default", "warn", "error")
    if debug_mode not in (*modes, *range(len(modes))):
        raise RuntimeError(
            "invalid value of debug_mode, expected one of `default`, `warn`, `error`"
        )
    level = modes.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    active.require().sync_debug_mode = level


_SHARED: dict[str, Any] = {
    "is_available": lambda: True,
    "device_count": lambda: active.require().machine.world.size,
    "current_stream": streams.current_stream,
    "set_stream": streams.set_stream,
    "synchronize": streams.synchronize,
}
_IN_CUDA: dict[str, Any] = {
    **_SHARED,
    **dict.fromkeys(["init", "ipc_collect", "seed", "seed_all"], _nothing),
    **dict.fromkeys(["mark", "range_end", "start", "stop"], _nothing),
    **dict.fromkeys(["range_push", "range_pop", "range_start"], lambda *_: 0),
    **dict.fromkeys(["utilization", "memory_usage", "temperature", "power_draw"], _utilization),
    "device_memory_used": _memory_used,
    "clock_rate": lambda device=None: _properties(device).clock_rate // 1000,
    "Stream": streams.Stream,
    "Event": streams.Event,
    "stream": streams.stream,
    "StreamContext": streams.stream,
    "default_stream": streams.default_stream,
    "cudart": lambda: statistics.RUNTIME,
    "is_initialized": _is_initialized,
    "current_device": lambda: 0,
    "set_device": _choose,
    "device": _Selected,
    "device_of": _Selected,
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_device_capability": _capability,
    "get_arch_list": lambda: ["sm_{}{}".format(*_capability())],
    "is_bf16_supported": lambda including_emulation=True: (
        including_emulation or _capability() >= A100.capability
    ),
    "is_tf32_supported": lambda: _capability() >= A100.capability,
    "is_current_stream_capturing": lambda: False,
    "set_sync_debug_mode": _set_sync_debug_mode,
    "get_sync_debug_mode": lambda: active.require().sync_debug_mode,
    "manual_seed": _seed,
    "manual_seed_all": _seed,
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
    "set_rng_state_all": lambda new_states: torch.set_rng_state(next(iter(new_states))),
}
_IN_NCCL = {"is_available": lambda _: False, "version": lambda: (2, 30, 7)}  # as on the null GPU
_IN_ACCELERATOR: dict[str, Any] = {
    **_SHARED,
    **dict.fromkeys(["current_device_index", "current_device_idx"], lambda: 0),
    **dict.fromkeys(["set_device_index", "set_device_idx"], _IN_CUDA["set_device"]),
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "device_index": _Selected,
}


def _namespace(module: Any, supported: dict[str, Any]) -> Iterator[Patch]:
    for name, value in list(vars(module).items()):
        dotted = f"{module.__name__}.{name}"
        is_own = (getattr(value, "__module__", None) or "").startswith(("torch.cuda", "torch.acc"))
        if name[0] == "_" or name in _SAFE or not is_own:
            continue
        if isinstance(supported.get(name), type):
            yield module, name, supported[name]
        elif name in _REFUSED_TYPES:
            yield module, name, type_like(value, refuser(dotted))
        elif name in supported or inspect.isfunction(value):
            stand_in = supported.get(name) or refuser(dotted)
            yield instead(dotted, partial(_started, stand_in) if name in _STARTING else stand_in)


def _by_device(original: type, simulated: type) -> type:
    """`torch.Stream`, `torch.Event` and `torch.Generator` are for any kind of device."""

    def make(device: Any = None, **options: Any) -> Any:
        if "stream_id" in options:
            return streams.Stream(**options)
        if (device is None and simulated is not _Generator) or (
            device is not None and is_cuda(device)
        ):
            return simulated(**options)
        return original(device or "cpu", **options)

    return type_like(original, make, lambda it: isinstance(it, simulated))


class _Generator(torch.Generator):
    """It draws the CPU's numbers."""

    device = CUDA


def _new_tensor(dtype: torch.dtype, *args: Any, device: Any = None) -> torch.Tensor:
    require_gpu(device)
    return torch.empty(0, dtype=dtype, device=CUDA).new(*args)


def _is_on_gpu_with(dtype: torch.dtype, thing: Any) -> bool:
    return isinstance(thing, torch.Tensor) and thing.is_cuda and thing.dtype == dtype


def _tensor_types() -> Iterator[Patch]:
    for name, dtype in tensor_types().items():
        make, is_instance = partial(_new_tensor, dtype), partial(_is_on_gpu_with, dtype)
        yield torch.cuda, name, type_like(getattr(torch.cuda, name), make, is_instance)

    def set_default_tensor_type(kind: Any, original: Any = torch.set_default_tensor_type) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        original(name.replace(".cuda", ""))
        torch.set_default_device("cuda" if ".cuda" in name else None)

    yield instead("torch.set_default_tensor_type", set_default_tensor_type)


def _scatter(tensor: torch.Tensor, devices: Any, _sizes: Any, _dim: int, on: Any) -> list[Any]:
    _require_one(devices)
    with streams.stream(on[0] if on else None):
        return [tensor.to(CUDA, non_blocking=True)]


def _gather(tensors: Any, dim: int, destination: int) -> torch.Tensor:
    return torch.cat(list(tensors), dim).to("cpu" if destination == -1 else destination)


def _require_one(devices: Any) -> None:
    for device in devices:
        require_gpu(device)
    if len(devices) > 1:
        raise refusal("a list of several GPUs", "Use [0].")


def _raw_stream() -> Patch:
    """Libraries keep this function, so after the block it must be the real one, if there is one."""
    if builds.HAS_CUDA:
        return instead(replaced.RAW_STREAM, lambda device: streams.current_stream().cuda_stream)
    return setting(replaced.RAW_STREAM, lambda device: streams.current_stream().cuda_stream)


def patches() -> Iterator[Patch]:
    yield from _namespace(torch.cuda, _IN_CUDA)
    for module in filter(None, (sys.modules.get(f"torch.cuda.{it}") for it in _SUBMODULES)):
        is_nccl = module.__name__.endswith("nccl")
        yield from _namespace(module, _IN_NCCL if is_nccl else _IN_CUDA)
    yield from _namespace(torch.accelerator, _IN_ACCELERATOR)
    if hasattr(torch.accelerator, "get_device_capability"):  # it hides behind a cache
        yield instead(_OF_ACCELERATOR, refuser(_OF_ACCELERATOR))
    yield from _tensor_types()
    yield torch.cuda, "default_generators", (torch.default_generator,)
    yield torch, "Stream", _by_device(torch.Stream, streams.Stream)
    yield torch, "Event", _by_device(torch.Event, streams.Event)
    yield torch, "Generator", _by_device(torch.Generator, _Generator)
    yield instead(replaced.CUDA_SLEEP, streams.hold_stream)
    yield instead(replaced.CUDA_START, refuser("a call that would start a real GPU", _IMPORT_LATER))
    yield from (setting(it, _select) for it in replaced.EXCHANGE_DEVICE)
    yield from (setting(call, _IN_CUDA[name]) for name, call in replaced.DEVICE_CALLS.items())
    yield setting(replaced.CLEAR_WORKSPACES, lambda: active.require().kernels.workspaces.close())
    yield _raw_stream()
    yield from (setting(name, lambda *_: torch.device("cuda")) for name in replaced.ACCELERATOR)
    yield setting(replaced.SCATTER, _scatter)
    yield setting(replaced.GATHER, _gather)
    yield setting(replaced.BROADCAST, lambda it, devices: _scatter(it, devices, None, 0, None))
