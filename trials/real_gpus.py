"""Compares `simulate --no-values` with snapshots from real GPUs. See docs/real_gpus.md.

FOLDER holds your own checkouts, as FOLDER/OWNER/REPOSITORY. Nothing is downloaded, and nothing in
FOLDER is changed. The code in those checkouts runs on your computer, so read it first.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import stridewise as sw

MIB = 2**20


@dataclass(frozen=True)
class Case:
    name: str
    repository: str
    snapshot: str  # the real one, in the repository
    command: tuple[str, ...] = ()  # a script of the repository, and its arguments
    call: str = ""  # our code, if the script's `__main__` does not make the snapshot
    library: str = "cs336-basics"  # the folder, from the repository, that holds the model
    options: tuple[str, ...] = ()
    autocast: bool = False
    known_miss: float | None = None  # in percent; the page gives the cause

    def verdict(self, percent: float) -> str:
        if self.known_miss is not None:
            return "known miss" if abs(percent - self.known_miss) < 1 else "UNEXPECTED"
        return "ok" if abs(percent) <= (2 if self.autocast else 1) else "UNEXPECTED"


def wedsonlin(context: int, mode: str, *, autocast: bool) -> Case:
    pattern = "full-training-step" if mode == "training" else "forward-only"
    command = (
        "cs336_systems/nsys_profile.py --memory-profile true --model_name medium --d_model 1024 "
        f"--d_ff 4096 --num_layers 24 --num_heads 16 --context_length {context} "
        f"--pattern {pattern} --autocast {str(autocast).lower()}"
    )
    return Case(
        f"Wedsonlin-{context}-{mode}",
        "Wedsonlin/assignment2-systems",
        f"results/medium_{context}_{mode}_memory_snapshot.pickle",
        tuple(command.split()),
        autocast=autocast,
    )


def kkaitlyn111(context: int, mode: str, *, autocast: bool) -> Case:
    call = f"""
import torch
from cs336_systems.benchmark import get_model_config, run_memory_foward_fullstep
run_memory_foward_fullstep(
    **get_model_config("2.7b"), context_length={context}, theta=10000, mixed_precision={autocast},
    dtype=torch.{"bfloat16" if autocast else "float32"}, forward_only={mode == "forward"},
)"""
    return Case(
        f"kkaitlyn111-{context}-{mode}{'-mixed' if autocast else ''}",
        "kkaitlyn111/cs336-a2-systems",
        f"memory_files/memory_ctx{context}_{mode}_{'mixed' if autocast else ''}.pickle",
        call=call,
        library="../cs336-assignment1",
        autocast=autocast,
    )


# The author's data and weights are not public. The real snapshot has 10 steps.
CNN = """
import pathlib, torch, omegaconf, counterfactuals
folder = pathlib.Path(counterfactuals.__file__).parent
config = omegaconf.OmegaConf.load(folder / "configs/cnn_config.yaml")
model = counterfactuals.lcnn(config).to("cuda").requires_grad_(False)
x = torch.rand(1, config.data.zlength, config.data.boxlength, config.data.boxlength)
counterfactuals.generate_counterfactuals(x, model(x.to("cuda")), 0, model, ".", epochs=10)
torch.cuda.memory._dump_snapshot("snapshot.pickle")"""


def cases() -> Iterator[Case]:
    snapshot, script = "memory_snapshot.pickle", "cs336_systems/benchmarking_script.py"
    yield Case("JasperSolt", "JasperSolt/EoR_NN", "snapshot.pickle", call=CNN, known_miss=-8.1)
    yield Case(
        "silmont2000",
        "silmont2000/assignment2-systems",
        "mem_snapshot.pickle",
        ("cs336_systems/trace_peak_memory.py",),
    )
    yield Case("MAGMA27", "MAGMA27/assignment2-systems", snapshot, (script,))
    yield Case("bcrafton", "bcrafton/assignment2-systems", snapshot, ("benchmarking_script.py",))
    # This script overwrites its snapshot in each of 40 steps. From the second, they are alike.
    steps = ("--steps", "3")
    yield Case("notHanmin", "notHanmin/assignment2-systems", snapshot, (script,), options=steps)
    for context in (128, 256, 512):
        yield kkaitlyn111(context, "forward", autocast=False)
        yield kkaitlyn111(context, "forward", autocast=True)
        yield kkaitlyn111(context, "fullstep", autocast=False)
    # The names of these files do not give the precision. Their allocations of bfloat16 weights do.
    for context in (128, 256, 512, 1024):
        yield wedsonlin(context, "inference", autocast=context == 512)
        yield wedsonlin(context, "training", autocast=context >= 512)


def simulated_peak(case: Case, repository: Path, scratch: Path) -> int:
    """The peak in the snapshot that the script writes on the simulated GPU."""
    here = scratch / "run"
    for folder in (here / "memory_files", scratch / "results"):  # the scripts write into these
        folder.mkdir(parents=True)
    for package in ("cs336_basics", "cs336_systems"):  # they ask for their installed version
        (info := scratch / f"{package}-0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 0\n", "utf-8")
    if case.call:
        (script := scratch / "call.py").write_text(case.call, "utf-8")
    else:
        script = repository / case.command[0]
    paths = [scratch, repository, repository / case.library, os.environ.get("PYTHONPATH")]
    settings = {**os.environ, "PYTHONPATH": os.pathsep.join(str(it) for it in paths if it)}
    simulate = [sys.executable, "-B", "-X", "utf8", "-m", "stridewise", "simulate", "--no-values"]
    command = [*simulate, *case.options, str(script), *case.command[1:]]
    done = subprocess.run(
        command, cwd=here, env=settings, capture_output=True, encoding="utf-8", check=False
    )
    # A dry run keeps the script's files in a folder of its own, which its report names.
    kept = re.search(r"kept for two weeks in:\n +(.+)", done.stdout)
    written = list(Path(kept[1]).rglob(Path(case.snapshot).name)) if kept else []
    if done.returncode or not written:
        raise ValueError(f"The script did not finish with a snapshot.\n{done.stderr[-2000:]}")
    return sw.read_snapshot(written[0]).peak_bytes


def row(case: Case, folder: Path, scratch: Path) -> tuple[str, bool]:
    """A line of the table, and whether the result is the expected one."""
    repository = folder / case.repository
    try:
        real = sw.read_snapshot(repository / case.snapshot).peak_bytes
        simulated = simulated_peak(case, repository, scratch / case.name)
    except (OSError, ValueError) as error:
        return f"{case.name:30} FAILED: {error}", False
    percent = 100 * (simulated - real) / real
    verdict = case.verdict(percent)
    precision = "autocast" if case.autocast else "float32"
    figures = f"{real / MIB:10.1f} {simulated / MIB:10.1f} {percent:+9.2f}%"
    return f"{case.name:30} {precision:9} {figures}  {verdict}", verdict != "UNEXPECTED"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only cases with TEXT in the name"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the simulated snapshots")
    args = parser.parse_args()
    chosen = [case for case in cases() if args.only in case.name]
    if not chosen:
        parser.error(f"No case has {args.only!r} in its name.")
    print(f"{'case':30} {'precision':9} {'real MiB':>10} {'simulated':>10} {'difference':>10}")
    is_right = True
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        folder, scratch = args.folder.resolve(), Path(args.keep or temporary).resolve()
        for line, is_expected in pool.map(lambda case: row(case, folder, scratch), chosen):
            print(line, flush=True)
            is_right &= is_expected
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
