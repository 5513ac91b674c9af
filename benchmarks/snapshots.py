"""Reading a snapshot takes time in proportion to its size.

Run: .venv/bin/python benchmarks/snapshots.py
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from ratios import Work, compare

import stridewise as sw

MIB = 2**20


def reading(folder: str, tensors: int, is_expandable: bool) -> Work:
    """With the default settings, each tensor has a segment of its own."""
    path = Path(folder, f"{tensors}-{is_expandable}.pickle")
    new = partial(torch.empty, 12 * MIB, dtype=torch.uint8, device="cuda")
    with sw.simulate_cuda(values=False):
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{is_expandable}")
        torch.cuda.memory._record_memory_history(context=None)
        kept = [new() for _ in range(tensors)]
        for _ in range(3):
            for place in range(tensors):
                kept[place] = new()
        torch.cuda.memory._dump_snapshot(str(path))
    return partial(sw.read_snapshot, path)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        results = [
            compare(
                f"4,000 tensors against 400, in {kind} segments",
                reading(folder, 4000, kind == "expandable"),
                reading(folder, 400, kind == "expandable"),
                at_most=13,
                base_runs=10,
            )
            for kind in ("ordinary", "expandable")
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
