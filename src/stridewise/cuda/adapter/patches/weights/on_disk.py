"""Opens files of weights, and checkpoints, without reading their tensors into RAM."""

import io
import json
import mmap
import os
import re
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stridewise._text.frames import running_frames
from stridewise._torch.modes import modes_off
from stridewise.cuda.adapter.hollow import Layout, forget_values, hollow
from stridewise.cuda.adapter.patches.weights import outlines
from stridewise.cuda.adapter.patches.weights.outlines import Entry
from stridewise.trace.settings import MIB

# The names that Hugging Face's libraries give to weights. Another file may hold the script's data.
_WEIGHTS = re.compile(r"(adapter_|(diffusion_)?pytorch_)?model([._-].+)?\.(safetensors|bin)")
_IN_THE_CACHE = re.compile(r"models--(.+?)[/\\]snapshots")
_LARGEST_READ_WHOLE = 64 * MIB
_STARTED = time.time()


def _holds_weights(path: Path) -> bool:
    return bool(_WEIGHTS.fullmatch(path.name))


def _note(path: Path) -> None:
    cached = _IN_THE_CACHE.search(str(path))
    outlines.note(cached[1].replace("--", "/") if cached else str(path.parent), "its files")


def _tensor(entry: Entry) -> Tensor:
    with modes_off():
        return hollow(Layout.of(entry.on_meta()), 1)


def safe_open(original: Any, filename: Any, framework: str, *args: Any, **kwargs: Any) -> Any:
    file = original(filename, framework, *args, **kwargs)
    if framework not in ("pt", "torch", "pytorch"):
        return file
    absent = outlines.listed_in(file.metadata())
    is_pretrained = any(frame.f_code.co_name == "from_pretrained" for frame in running_frames())
    if not absent and (is_pretrained or _holds_weights(Path(filename))):
        parts = {name: file.get_slice(name) for name in sorted(file.keys())}
        entries = {name: Entry(part.get_dtype(), part.get_shape()) for name, part in parts.items()}
        absent = {name: entry for name, entry in entries.items() if entry.is_a_weight()}
        _note(Path(filename))
    device = args[0] if args else kwargs.get("device")
    return _File(file, absent, "cpu" if device is None else device) if absent else file


def load_bytes(original: Any, data: bytes) -> dict[str, Tensor]:
    tensors, start = original(data), outlines.LENGTH.size
    header = json.loads(data[start : start + outlines.LENGTH.unpack_from(data)[0]])
    absent = outlines.listed_in(header.get(outlines.METADATA))
    return {**tensors, **{name: _tensor(entry) for name, entry in absent.items()}}


class _Slice:
    def __init__(self, entry: Entry, device: Any) -> None:
        self._entry, self._device = entry, device

    def get_shape(self) -> list[int]:
        return list(self._entry.shape)

    def get_dtype(self) -> str:
        return self._entry.dtype

    def __getitem__(self, index: Any) -> Tensor:
        return _tensor(self._entry)[index].to(self._device)


class _File:
    """What `safe_open` gives, for a file in which some tensors have no values."""

    def __init__(self, file: Any, absent: Mapping[str, Entry], device: Any) -> None:
        self._file, self._absent, self._device = file, absent, device

    def __enter__(self) -> "_File":
        return self

    def __exit__(self, *error: Any) -> None:
        self._file.__exit__(*error)

    def metadata(self) -> dict[str, str] | None:
        metadata = self._file.metadata() or {}
        return {key: value for key, value in metadata.items() if key != outlines.KEY} or None

    def offset_keys(self) -> list[str]:
        return list(dict.fromkeys([*self._file.offset_keys(), *self._absent]))

    def keys(self) -> list[str]:
        return sorted({*self._file.keys(), *self._absent})

    def get_slice(self, name: str) -> Any:
        if name in self._absent:
            return _Slice(self._absent[name], self._device)
        return self._file.get_slice(name)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...] if name in self._absent else self._file.get_tensor(name)

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}


def load(original: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    """`torch.load` maps a large file, so that only the tensors that the CPU uses are read."""
    path = _path_of(f)
    if path is None:
        return original(f, *args, **kwargs)
    if _can_be_mapped(path):
        f, kwargs = str(path), {**kwargs, "mmap": True}
    loaded = original(f, *args, **kwargs)
    if _holds_weights(path) and isinstance(loaded, dict):
        for tensor in loaded.values():
            is_dense = isinstance(tensor, Tensor) and tensor.layout is torch.strided
            if is_dense and tensor.is_floating_point() and not tensor.is_meta:
                forget_values(tensor.untyped_storage())
        _note(path)
    return loaded


def _path_of(file: Any) -> Path | None:
    """Lightning opens the file itself, through fsspec, which keeps the real file as `f`."""
    if isinstance(file, str | os.PathLike):
        return Path(file)
    opened = getattr(file, "f", file)
    is_plain = isinstance(opened, io.BufferedReader) and isinstance(opened.name, str)
    return Path(opened.name) if is_plain and opened.seekable() and not opened.tell() else None


def _can_be_mapped(path: Path) -> bool:
    """A file that this run wrote could be written again, and its mapping would then crash."""
    is_private = torch.serialization.get_default_mmap_options() != getattr(mmap, "MAP_SHARED", -1)
    return (
        is_private
        and path.is_file()
        and path.stat().st_size > _LARGEST_READ_WHOLE
        and path.stat().st_mtime < _STARTED
        and zipfile.is_zipfile(path)
    )
