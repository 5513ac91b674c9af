"""Reads one of PyTorch's memory snapshots, safely."""

import io
import pickle
import pickletools
from collections import defaultdict
from dataclasses import dataclass, replace
from math import gcd
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from stridewise._text.words import plain
from stridewise.trace.events import Action, Event, Frame, Stack
from stridewise.trace.ids import GPU, DeviceId, StreamId
from stridewise.trace.settings import INTERVALS, Settings, UnmodelledSettingError

_LARGEST_FILE = 2**30
_LARGEST_CHECKED = 2**24  # the check takes about a second for each 4 MiB
_LONGEST_TEXT = 2000
_OTHER_FILES = {
    b"PK": "a zip file, such as torch.save writes",
    b"\x1f\x8b": "a gzip file; unpack it first",
    b"{": "JSON",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_ACTIONS = {action.value: action for action in Action}
_HOW_TO_MAKE = "Make one with torch.cuda.memory._dump_snapshot(filename)."


class SnapshotError(ValueError):
    """The message names the cause and the next step."""


class RecordedBlock(NamedTuple):
    address: int
    size: int
    requested: int
    is_allocated: bool  # if not, it is held for another stream
    stack: Stack


class RecordedSegment(NamedTuple):
    address: int
    size: int
    stream: StreamId
    is_small: bool
    is_expandable: bool  # then it is one run of mapped pages
    active: list[RecordedBlock]


@dataclass(frozen=True)
class Recording:
    """One device's part of a snapshot: its events, and its segments after the last of them."""

    device: DeviceId
    events: list[Event]
    segments: list[RecordedSegment]
    settings: Settings


class _OnlyData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and a snapshot is plain data")


def read(path: Path) -> list[Recording]:
    """No code from the file is run."""
    name = plain(str(path))
    if path.exists() and not path.is_file():
        raise SnapshotError(f"{name} is not a file, so it is not a snapshot. {_HOW_TO_MAKE}")
    if path.stat().st_size > _LARGEST_FILE:
        raise SnapshotError(f"{name} is over 1 GiB. Record again, with a smaller max_entries.")
    data = path.read_bytes()
    try:
        _require_a_pickle(data)
        snapshot = _in_full(_OnlyData(io.BytesIO(data)).load())
        _require_no_repeats(snapshot, len(data))
        return _recordings(snapshot)
    except Exception as error:  # a damaged pickle can raise almost anything
        is_ours = isinstance(error, SnapshotError | pickle.UnpicklingError)
        problem = plain(f"{'' if is_ours else f'{type(error).__name__}: '}{str(error)[:200]}")
        raise SnapshotError(
            f"{name} is damaged, or is not a memory snapshot ({problem}). {_HOW_TO_MAKE}"
        ) from None


def _require_a_pickle(data: bytes) -> None:
    for start, what in _OTHER_FILES.items():
        if data.startswith(start):
            raise SnapshotError(f"it looks like {what}")
    if not data:
        raise SnapshotError("it is empty")
    if len(data) <= _LARGEST_CHECKED:  # one wrong index would make pickle allocate gigabytes
        for code, argument, _ in pickletools.genops(data):
            if code.name.endswith("PUT") and int(argument or 0) > len(data):
                raise SnapshotError("it refers to more objects than it has")


def _in_full(snapshot: Any) -> Any:
    """`torch.cuda.memory_snapshot()` returns only the list of segments, as old versions did."""
    if isinstance(snapshot, list) and all(isinstance(entry, dict) for entry in snapshot):
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        raise SnapshotError('it has no "segments"')
    return {"device_traces": [], **snapshot}


def _require_no_repeats(snapshot: dict[str, Any], file_bytes: int) -> None:
    """A pickle can list one list many times, and so describe far more than it contains."""
    entries = sum(map(len, snapshot["device_traces"])) + len(snapshot["segments"])
    if entries + sum(len(entry["blocks"]) for entry in snapshot["segments"]) > file_bytes // 4:
        raise SnapshotError("it repeats its own entries")


def _recordings(snapshot: dict[str, Any]) -> list[Recording]:
    stacks, segments = _Stacks(), defaultdict[int, list[RecordedSegment]](list)
    for entry in snapshot["segments"]:
        segments[int(entry["device"])].append(_segment(entry, stacks))
    traces = {number: trace for number, trace in enumerate(snapshot["device_traces"]) if trace}
    settings = _settings(snapshot.get("allocator_settings", {}))
    return [
        Recording(
            device := DeviceId(GPU.kind, number),
            _events(traces.get(number, []), device, stacks),
            segments[number],
            _with_page_of(segments[number], settings),
        )
        for number in sorted({*segments, *traces})
    ]


def _settings(entry: dict[str, Any]) -> Settings:
    """Those at the moment of the snapshot. The text is only the latest that was given."""
    try:
        settings = Settings().updated(str(entry.get("PYTORCH_CUDA_ALLOC_CONF", ""))[:_LONGEST_TEXT])
    except (ValueError, UnmodelledSettingError):  # another version of torch has other names
        settings = Settings()
    if (limit := int(entry.get("max_split_size", -1))) > 0:
        settings = replace(settings, max_split_size=limit)
    if by_size := entry.get("roundup_power2_divisions"):
        divisions = tuple(int(by_size.get(str(2**power), 0)) for power in range(INTERVALS))
        settings = replace(settings, divisions=divisions)
    return settings


def _with_page_of(segments: list[RecordedSegment], settings: Settings) -> Settings:
    """The size of a page may have been set by an earlier text."""
    sizes = [part.size for part in segments if part.is_expandable and not part.is_small]
    if any(size % settings.large_segment for size in sizes):
        return replace(settings, large_segment=gcd(*sizes))
    return settings


def _events(trace: list[dict[str, Any]], device: DeviceId, stacks: "_Stacks") -> list[Event]:
    events = [_event(entry, device, stacks) for entry in trace if entry["action"] in _ACTIONS]
    if len(trace) == 1:  # with enabled="state", torch keeps the last event, which is no history
        return [event for event in events if event.action is Action.OUT_OF_MEMORY]
    return events


def _stack(entry: dict[str, Any]) -> Stack:
    """Frames of C++ are left out."""
    frames = (it for it in entry.get("frames") or () if not it["filename"].startswith("??"))
    return tuple(
        Frame(str(it["filename"]), int(it["line"]), str(it["name"]))
        for it in frames
        if it["filename"].endswith((".py", ">", ".ipynb"))
    )


class _Stacks(dict[int, Stack]):
    """Many entries share one list of frames."""

    def of(self, entry: dict[str, Any]) -> Stack:
        if (key := id(entry.get("frames"))) not in self:
            self[key] = _stack(entry)
        return self[key]


def _size(value: Any) -> int:
    if not 0 <= int(value) < 2**63:
        raise SnapshotError("it has a size or an address that is impossible")
    return int(value)


def _event(entry: dict[str, Any], device: DeviceId, stacks: _Stacks) -> Event:
    address = int(entry.get("addr", entry.get("device_free", 0)))
    stream, time = StreamId(int(entry["stream"])), int(entry.get("time_us", 0))
    action, nbytes = _ACTIONS[entry["action"]], _size(entry["size"])
    return Event(action, device, address, nbytes, stream, stacks.of(entry), time)


def _segment(entry: dict[str, Any], stacks: _Stacks) -> RecordedSegment:
    address, active = int(entry["address"]), []
    for block in entry["blocks"]:  # older versions give a block no address
        size, state = _size(block["size"]), block["state"]
        if state != "inactive":
            # Older versions keep the stack and the requested size in the block's history.
            latest = (block.get("history") or [block])[0]
            requested = _size(block.get("requested_size", latest.get("real_size", size)))
            stack = stacks.of(block) or stacks.of(latest)
            active.append(
                RecordedBlock(address, size, requested, state == "active_allocated", stack)
            )
        address += size
    return RecordedSegment(
        int(entry["address"]),
        _size(entry["total_size"]),
        StreamId(int(entry.get("stream", 0))),
        entry["segment_type"] == "small",
        bool(entry.get("is_expandable")),
        active,
    )
