"""A job with one process for each GPU. The simulator runs one of those processes, its *rank*."""

import os
from dataclasses import dataclass, field

from stridewise._text.frames import SourceLine
from stridewise.trace.settings import MIB

# What NCCL takes for one process group, outside torch's allocator. NVIDIA/nccl#964 measured 544 and
# 688 MB on A100s, and #864 about 1.6 GB on another machine.
NCCL, MOST_FOR_NCCL = 688 * MIB, 1600 * MIB
MOST_RANKS = 2**17
GPUS_IN_A_MACHINE = 8


@dataclass
class World:
    size: int = 1
    rank: int = 0
    has_a_group: bool = False
    communicators: int = 0  # the groups that have used NCCL
    first_collective: SourceLine | None = None
    has_chosen_its_gpu: bool = False  # with `set_device`
    visible_at_first: str | None = field(default_factory=lambda: os.getenv("CUDA_VISIBLE_DEVICES"))
    stray: SourceLine | None = None  # the first line at which every rank would use GPU 0
    stray_bytes: int | None = None  # that were there before `set_device`; None if it never ended


def environment_of(size: int, rank: int = 0) -> dict[str, str]:
    """What torchrun gives a worker. Our rank always has the first GPU of its machine."""
    return {
        **dict.fromkeys(["RANK", "ROLE_RANK"], str(rank)),
        **dict.fromkeys(["LOCAL_RANK", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT"], "0"),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(size)),
        "GROUP_WORLD_SIZE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
    }
