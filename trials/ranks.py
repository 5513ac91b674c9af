"""Records what each job of several ranks needs on the null GPU, as test data. Run it there."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import sharded_jobs
from operator_cases import DATA, installed_version


def record(name: str) -> tuple[int, int]:
    sharded_jobs.join()
    return sharded_jobs.peaks_of(name)


if __name__ == "__main__":
    path = DATA / "ranks.json"
    recorded = json.loads(path.read_text()) if path.exists() else {}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sharded_jobs", "torch._dynamo"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        peaks = pool.map(record, sharded_jobs.JOBS)
        recorded[installed_version()] = dict(zip(sharded_jobs.JOBS, peaks, strict=True))
    path.write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n")
