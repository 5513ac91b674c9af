"""What was allocated and freed, when, where and by which line."""

from enum import StrEnum
from typing import NamedTuple

from stridewise.trace.ids import DEFAULT_STREAM, DeviceId, StreamId


class Action(StrEnum):
    """Spelled as in PyTorch's snapshots."""

    ALLOCATE = "alloc"
    FREE = "free_requested"
    REUSABLE = "free_completed"  # later than FREE, if record_stream holds the block
    RESERVE = "segment_alloc"
    RELEASE = "segment_free"
    MAP = "segment_map"  # pages of an expandable segment
    UNMAP = "segment_unmap"
    OUT_OF_MEMORY = "oom"
    SNAPSHOT = "snapshot"


class Frame(NamedTuple):
    filename: str
    line: int
    name: str = ""


Stack = tuple[Frame, ...]  # innermost first


class Event(NamedTuple):
    action: Action
    device: DeviceId
    address: int  # for OUT_OF_MEMORY, the bytes that were free on the device
    nbytes: int  # as requested, before any rounding
    stream: StreamId = DEFAULT_STREAM
    stack: Stack = ()
    microseconds: int = 0
