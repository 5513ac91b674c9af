"""A storage's own methods, which never reach the dispatcher. Saving and loading use them."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch

from stridewise._torch import replaced
from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter import active, hollow
from stridewise.cuda.adapter.devices import CUDA, is_cuda
from stridewise.cuda.adapter.memory import Buffer, whole
from stridewise.cuda.adapter.patches.making import Patch, around
from stridewise.cuda.adapter.refusals import refusal
from stridewise.memory.placement import is_hollow

_STORAGE = "torch.UntypedStorage"


def _find(thing: object) -> Buffer | None:
    return active.require().memory.find(thing)


def _is_on_device(thing: object) -> bool:
    gpu = active.in_progress()
    return gpu is not None and gpu.memory.on_device(thing)


def _as_bytes(storage: Any) -> torch.Tensor:
    with modes_off():
        return whole(storage)


def _moved(storage: Any, device: Any, **options: bool) -> Any:
    return active.require().functions.to(_as_bytes(storage), device, **options).untyped_storage()


def _to(original: Any, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    if is_cuda(device) or _is_on_device(storage):
        return _moved(storage, device, non_blocking=non_blocking)
    return original(storage, device=device, non_blocking=non_blocking)


def _cuda(_: Any, storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    return _moved(storage, CUDA if device is None else device, non_blocking=non_blocking)


def _cpu(original: Any, storage: Any) -> Any:
    return _moved(storage, "cpu") if _is_on_device(storage) else original(storage)


def _clone(original: Any, storage: Any) -> Any:
    if _find(storage) or is_hollow(storage):
        return _moved(storage, storage.device, copy=True)
    return original(storage)


def _address(original: Any, storage: Any) -> Any:
    buffer = _find(storage)
    return buffer.allocation.address if buffer and buffer.on_device else original(storage)


def _resize(original: Any, storage: Any, nbytes: int) -> Any:
    buffer = _find(storage)
    if is_hollow(storage):
        original = hollow.resize
    if buffer is None:
        with modes_off():
            original(storage, nbytes)
        for tracker in active.require().memory.listeners:
            tracker.resized(storage)
        return storage
    if not buffer.on_device:
        raise refusal("resizing a pinned storage", "Make a new tensor.")
    gpu = active.require()
    with gpu.machine.lock, modes_off():
        gpu.memory.listeners.before(())
        gpu.memory.require_room_for(nbytes)
        original(storage, nbytes)
        gpu.transfers.follow_resize(storage)
    return storage


def _write_file(original: Any, storage: Any, *args: Any) -> Any:
    return original(_moved(storage, "cpu") if _is_on_device(storage) else storage, *args)


def _read_file(original: Any, storage: Any, *args: Any) -> Any:
    if not _is_on_device(storage):
        return original(storage, *args)
    read = original(torch.UntypedStorage(storage.nbytes()), *args)
    return storage.copy_(read)


def _share(original: Any, storage: Any, *args: Any, **kwargs: Any) -> Any:
    """Shared memory would be real, and would hold zeros."""
    return storage if is_hollow(storage) else original(storage, *args, **kwargs)


def _refuse_to_export(original: Any, thing: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(thing, torch.Tensor) and hollow.has_no_values(thing):
        raise refusal("DLPack, for a tensor that has no values", "Run it with values=True.")
    if _find(thing):
        what = "DLPack" if "dlpack" in original.__name__ else "sharing memory with another process"
        raise refusal(f"{what}, for device or pinned memory", "Use an ordinary CPU copy.")
    return original(thing, *args, **kwargs)


def patches() -> Iterator[Patch]:
    device_of = inspect.getattr_static(torch.UntypedStorage, "device").__get__
    device = property(lambda it: CUDA if _is_on_device(it) else device_of(it))
    yield torch.UntypedStorage, "device", device
    methods: dict[str, Any] = {"to": _to, "cuda": _cuda, "cpu": _cpu, "clone": _clone}
    for name, method in {**methods, "data_ptr": _address, "resize_": _resize}.items():
        yield around(f"{_STORAGE}.{name}")(method)
    yield around(replaced.WRITE_STORAGE)(_write_file)
    yield around(replaced.READ_STORAGE)(_read_file)
    yield around(f"{_STORAGE}.share_memory_")(_share)
    for name in ("torch.utils.dlpack.to_dlpack", "torch.to_dlpack", replaced.SHARE_STORAGE):
        yield around(name)(_refuse_to_export)
