"""Random programs on torch's own allocator and in the simulator, compared after every step.

python trials/on_null_gpu.py --mib 600 trials/allocator.py [--seeds 10] [--record]

It also records some programs with several options, and compares `read_snapshot` with torch's peak.
"""

import argparse
import ctypes
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS / "support"))
os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # torch warns of each failed attempt

import allocator_programs as programs  # noqa: E402
from torch import cuda  # noqa: E402

import stridewise as sw  # noqa: E402

REFERENCE = TESTS / "simulator" / "allocator_reference.json"
LENGTH = 400
# Each comes with the words by which a report admits that its peak may not be torch's.
RECORDINGS: list[tuple[dict[str, Any], str | None]] = [
    ({}, None),
    ({"skip_actions": ["oom", "snapshot"]}, None),
    ({"skip_actions": ["free_requested"]}, "no free_requested events"),
    ({"skip_actions": ["free_completed"]}, "no free_completed events"),
    ({"skip_actions": ["free_requested", "free_completed"]}, "cannot be known"),
    ({"skip_actions": ["alloc"]}, "cannot be known"),
    ({"skip_actions": ["segment_alloc", "segment_map"]}, "skip_actions"),
    ({"skip_actions": ["segment_free", "segment_unmap"]}, "skip_actions"),
    ({"max_entries": 101}, "may have been higher"),
    ({"enabled": "state"}, "has no history"),
]


def set_busy(is_busy: bool) -> None:
    ctypes.CDLL(None).null_gpu_set_busy(is_busy)


@contextmanager
def idle() -> Iterator[None]:
    set_busy(False)
    yield
    set_busy(True)


def in_a_new_process(job: Callable[..., Any], kind: str, *arguments: Any) -> Any:
    """Torch reads its settings once, and never forgets an expandable segment that stayed empty."""
    with programs.environment_for(kind), get_context("fork").Pool(1, set_busy, [True]) as pool:
        return pool.apply(job, (kind, *arguments))


def dump(kind: str, seed: int, options: dict[str, Any], path: Path) -> int:
    cuda.memory._record_memory_history(**options, context=None)
    for step, _ in enumerate(programs.steps(kind, seed, LENGTH, idle), 1):
        if step == LENGTH:  # while the tensors are alive
            cuda.memory._dump_snapshot(path)
    return cuda.max_memory_allocated()


def first_difference(theirs: list[Any], ours: list[Any]) -> str:
    for step, (expected, got) in enumerate(zip(theirs, ours, strict=True)):
        for name in expected | got:
            if expected.get(name) != got.get(name):
                return f"step {step}, {name}: {expected.get(name)}, not {got.get(name)}"
    return ""


def simulator_faults(kind: str, seed: int) -> Iterator[str]:
    theirs = in_a_new_process(programs.transcript, kind, seed, LENGTH, idle)
    memory = programs.DEVICE_MIB * programs.MIB
    with programs.environment_for(kind), sw.simulate_cuda(memory, values=False):
        ours = programs.transcript(kind, seed, LENGTH)
    if difference := first_difference(theirs, ours):
        yield difference


def reader_faults(kind: str, seed: int, path: Path) -> Iterator[str]:
    for options, admission in RECORDINGS:
        expected = in_a_new_process(dump, kind, seed, options, path)
        try:
            found = sw.read_snapshot(path)
            peak, words = found.peak_bytes, " ".join(repr(found).split())
        except ValueError as error:
            peak, words = None, str(error)
        is_right, is_estimate = peak == expected, "only an estimate" in words
        if kind.startswith("switching"):  # a snapshot has only the latest settings
            is_right, is_estimate = is_right or is_estimate, False
        if is_estimate or not (is_right or (admission and admission in words)):
            yield f"with {options}, the peak is {expected}, not {peak}"


def record() -> None:
    rows = []
    for kind in programs.KINDS:
        states = in_a_new_process(programs.transcript, kind, 0, programs.RECORDED_LENGTH, idle)
        rows.append(f"  {json.dumps(kind)}: {json.dumps(programs.summary(states))}")
    REFERENCE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="programs for each kind of setting")
    parser.add_argument("--snapshots", type=int, default=2, help="how many of those to record")
    parser.add_argument("--record", action="store_true", help=f"write {REFERENCE.name}")
    options = parser.parse_args()
    if os.environ.get("NULL_GPU_MIB") != str(programs.DEVICE_MIB):
        parser.error(f"run this with trials/on_null_gpu.py --mib {programs.DEVICE_MIB}")
    if options.record:
        record()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in programs.KINDS:
            faults = []
            for seed in range(options.seeds):
                found = list(simulator_faults(kind, seed))
                if seed < options.snapshots:
                    found += reader_faults(kind, seed, Path(folder, "run.pickle"))
                faults += [f"  seed {seed}, {fault}" for fault in found]
            failures += len(faults)
            print(f"{kind}: {len(faults)} differences", *faults, sep="\n", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
