"""Seeded random uses of the allocator, which run on torch's CUDA build and in the simulator."""

import json
import os
import random
import re
import zlib
from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch import cuda

MIB = 2**20
DEVICE_MIB, RECORDED_LENGTH = 600, 250
EXPANDABLE = "expandable_segments:True"
COLLECTING = "per_process_memory_fraction:0.9,garbage_collection_threshold:0.5"
# A program starts with the first settings of its kind, and switches between all of them.
KINDS = {
    "default": [""],
    "fraction": ["per_process_memory_fraction:0.7"],
    "max_split_size": ["max_split_size_mb:32"],
    "max_non_split_rounding": ["max_split_size_mb:24,max_non_split_rounding_mb:60"],
    "large_segment": ["large_segment_size_mb:33"],
    "roundup": ["roundup_power2_divisions:4"],
    "roundup by size": ["roundup_power2_divisions:[2:8,8:1,16:2,32:0,>:4]"],
    "garbage collection": [COLLECTING],
    "expandable": [EXPANDABLE],
    "expandable, fraction": [f"{EXPANDABLE},{COLLECTING}"],
    "expandable, other pages": [
        f"{EXPANDABLE},large_segment_size_mb:12,roundup_power2_divisions:2"
    ],
    "expandable, max_split_size": [f"{EXPANDABLE},max_split_size_mb:40"],
    "switching": [EXPANDABLE, "expandable_segments:False", "roundup_power2_divisions:2"],
    "switching, max_split_size": [
        f"expandable_segments:{state},max_split_size_mb:40" for state in (False, True)
    ],
}


def environment_for(kind):
    return patch.dict(os.environ, PYTORCH_CUDA_ALLOC_CONF=KINDS[kind][0])


def configure(text):
    torch._C._accelerator_setAllocatorSettings(text)


def new(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def random_size(pick):
    size = pick.randint(1, pick.choice([4096, MIB, 3 * MIB, 12 * MIB, 60 * MIB, 200 * MIB]))
    return size if pick.random() < 0.7 else -(-size // MIB) * MIB  # limits are whole numbers


def steps(kind, seed, length, idle=nullcontext):
    """Yields each step's error, or "". Outside `idle`, the last stream's work must never end."""
    pick, alive = random.Random(f"{kind} {seed}"), {}
    cuda.init()
    *owners, reader = (cuda.Stream() for _ in range(3))
    for _ in range(length):
        draw, slot, error = pick.random(), pick.randrange(24), ""
        if draw < 0.65:
            with cuda.stream(pick.choice([cuda.default_stream()] * 3 + owners)):
                try:
                    alive[slot] = new(random_size(pick))
                except torch.OutOfMemoryError as failure:
                    # The null GPU has no list of processes.
                    error = re.sub(r"Including non-PyTorch.*?in use\. ", "", str(failure))
        elif draw < 0.82:
            alive.pop(slot, None)
        elif draw < 0.92 and slot in alive:
            with cuda.stream(reader):
                cuda._sleep(10**12)
            alive.pop(slot).record_stream(reader)
        elif 0.92 <= draw < 0.94:
            cuda.empty_cache()
        elif 0.94 <= draw < 0.97:
            with idle():
                cuda.synchronize()
                new(1)  # torch asks about held blocks only when it allocates
        elif draw >= 0.97:
            configure(pick.choice(KINDS[kind]))
        yield error


def state():
    """Every counter, and every block. Only the addresses of segments are the driver's choice."""
    segments = [
        (
            segment["segment_type"],
            segment["is_expandable"],
            [(block["size"], block["state"]) for block in segment["blocks"]],
        )
        for segment in cuda.memory_snapshot()
    ]
    counters = cuda.memory_stats_as_nested_dict()
    return {**counters, "free": cuda.mem_get_info()[0], "segments": segments}


def transcript(kind, seed, length, idle=nullcontext):
    """The state after each step, and then the events."""
    cuda.memory._record_memory_history(context=None)
    states = [{"error": error, **state()} for error in steps(kind, seed, length, idle)]
    by_stream = {}  # the driver decides which stream's segments are released first
    for event in cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] != "snapshot":
            by_stream.setdefault(event["stream"], []).append((event["action"], event["size"]))
    return [*states, {"events": list(by_stream.values())}]


def summary(states):
    """A few final figures for a person to read, and a checksum of every figure at every step."""
    final = states[-2]
    # The advice at the end of an error depends on the version of torch.
    text = re.sub(r' If reserved but[^"]*', "", json.dumps(states, sort_keys=True))
    return {
        "most reserved": final["reserved_bytes"]["all"]["peak"],
        "retries": final["num_alloc_retries"],
        "failures": final["num_ooms"],
        "checksum": zlib.crc32(text.encode()),
    }
