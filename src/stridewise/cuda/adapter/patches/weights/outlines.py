"""An *outline* is a safetensors file that lists tensors with no values in its metadata.

Such a tensor takes no room in the file, and only a run with no values finds it there.
"""

import json
import shutil
import struct
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.guesses import Assumption

KEY = "stridewise: tensors with no values"
METADATA = "__metadata__"
LENGTH = struct.Struct("<Q")  # of the header, with which a safetensors file starts
_LARGEST_READ = 2**14


class Entry(NamedTuple):
    dtype: str  # as safetensors names it, such as "BF16"
    shape: list[int]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Entry":
        names = {dtype: name for name, dtype in _dtypes().items()}
        return cls(names[tensor.dtype], list(tensor.shape))

    def on_meta(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=_dtypes()[self.dtype], device="meta")

    def is_a_weight(self) -> bool:
        """Small tables of integers are not. They hold positions, or a quantizer's settings."""
        tensor = self.on_meta()
        return tensor.is_floating_point() or tensor.nbytes > _LARGEST_READ


def _dtypes() -> dict[str, torch.dtype]:
    return dict(import_module("safetensors.torch")._TYPES)


def listed_in(metadata: Mapping[str, str] | None) -> dict[str, Entry]:
    listed = json.loads((metadata or {}).get(KEY, "{}"))
    return {name: Entry(*entry) for name, entry in listed.items()}


def write(
    path: Path,
    absent: Mapping[str, Entry],
    metadata: Mapping[str, str],
    present: Mapping[str, tuple[Entry, bytes]],
) -> None:
    header: dict[str, Any] = {METADATA: {**metadata, KEY: json.dumps(absent)}}
    # The widest first, so that each tensor starts at a multiple of its element's size.
    ordered = sorted(present.items(), key=lambda item: -item[1][0].on_meta().itemsize)
    end = 0
    for name, (entry, data) in ordered:
        header[name] = {**entry._asdict(), "data_offsets": [end, end := end + len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % LENGTH.size)
    path.write_bytes(b"".join([LENGTH.pack(len(text)), text, *(data for _, (_, data) in ordered)]))


def save_file(original: Any, tensors: Any, filename: Any, metadata: Any = None, **more: Any) -> Any:
    """The weights of a large model would fill the disk with zeros."""
    if not isinstance(tensors, dict):
        return original(tensors, filename, metadata, **more)
    absent = {
        name: Entry.of(tensor)
        for name, tensor in tensors.items()
        if isinstance(tensor, torch.Tensor) and has_no_values(tensor)
    }
    if absent:
        metadata = {**(metadata or {}), KEY: json.dumps(absent)}
    present = {name: tensor for name, tensor in tensors.items() if name not in absent}
    return original(present, filename, metadata, **more)


def note(name: str, source: str) -> None:
    words = f"The weights of {name} were not loaded. Their shapes and dtypes came from {source}."
    active.require().note(Assumption(words))


class Folder:
    """The outlines of one run. It is never inside a library's cache."""

    def __init__(self) -> None:
        self._root: Path | None = None

    def new(self) -> Path:
        self._root = self._root or Path(tempfile.mkdtemp(prefix="stridewise-outlines-"))
        (inner := self._root / ".cache").mkdir(exist_ok=True)  # a dry run does not list such files
        return Path(tempfile.mkdtemp(dir=inner))

    def remove(self) -> None:
        if self._root:
            shutil.rmtree(self._root, ignore_errors=True)
