"""What identifies a device, a stream and a thread. A name for display is never an identity."""

from typing import NamedTuple, NewType

StreamId = NewType("StreamId", int)
ThreadId = NewType("ThreadId", int)

DEFAULT_STREAM = StreamId(0)


class DeviceId(NamedTuple):
    kind: str  # as in torch.device.type
    number: int = 0
    is_fake: bool = False  # its tensors only say that they are there


CPU = DeviceId("cpu")
GPU = DeviceId("cuda")
SIMULATED = DeviceId("simulated")
META = DeviceId("meta")


def in_words(device: DeviceId) -> str:
    names = {"simulated": "the simulated GPU", "cpu": "the CPU", "meta": "the meta device"}
    kind = "GPU" if device.kind == GPU.kind else device.kind
    return names.get(kind, f"{kind} {device.number}") + " (fake tensors)" * device.is_fake
