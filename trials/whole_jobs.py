"""Records what each whole job needs on the null GPU, as test data. Run it there."""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import torch
from jobs import CARDS, JOBS, peaks_of
from operator_cases import ARCHITECTURES, DATA, installed_version


def on_card(card: str) -> dict[str, tuple[int, int]]:
    # With room to spare, so that a peak is never hidden by an out-of-memory error.
    os.environ |= {"NULL_GPU_SM": ARCHITECTURES[card], "NULL_GPU_MIB": "262144"}
    peaks = {}
    for name in JOBS:
        peaks[name] = peaks_of(name)
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        if torch.cuda.memory_reserved():
            raise RuntimeError(f"{name} left memory behind, which would count for the next job")
    return peaks


if __name__ == "__main__":
    path = DATA / "jobs.json"
    recorded = json.loads(path.read_text()) if path.exists() else {}
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        recorded[installed_version()] = dict(zip(CARDS, pool.map(on_card, CARDS), strict=True))
    path.write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n")
