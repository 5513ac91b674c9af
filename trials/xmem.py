"""Compares the simulator with xMem's published runs of convolutional nets. See docs/real_gpus.md.

FOLDER is a folder of results in your own checkout of Stone-ResearchLife/xMem. Only its JSON files
are read. The models are torchvision's, and the training loop is ours, with the settings of xMem's.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from statistics import median

import torch
import torchvision

import stridewise as sw

MIB = 2**20
STEPS, IMAGE = 4, (3, 86, 86)
MODELS = {  # by xMem's names: torchvision's name, and the number of classes
    "ConvNeXtBase": ("convnext_base", 1000),
    "ConvNeXtTiny": ("convnext_tiny", 1000),
    "MnasNet": ("mnasnet1_0", 10),
    "MobeNetV3Large": ("mobilenet_v3_large", 10),
    "MobeNetV3Small": ("mobilenet_v3_small", 10),
    "MobileNetV2": ("mobilenet_v2", 1000),
    "RegNetX32GF": ("regnet_x_32gf", 1000),
    "RegNetX400MF": ("regnet_x_400mf", 1000),
    "RegNetY32GF": ("regnet_y_32gf", 1000),
    "RegNetY400MF": ("regnet_y_400mf", 1000),
    "ResNet101": ("resnet101", 1000),
    "ResNet152": ("resnet152", 1000),
    "ResNet50": ("resnet50", 1000),
    "VGG11": ("vgg11", 1000),
    "VGG16": ("vgg16", 1000),
    "VGG19": ("vgg19", 1000),
}
NEARLY_FULL = 0.9  # of the card

Peak = int | None  # None if the run ran out of memory


@dataclass(frozen=True)
class Run:
    model: str
    optimizer: str
    batch_size: int
    card: str
    total: int
    real_peak: Peak
    xmem_peak: Peak

    @classmethod
    def read(cls, path: Path) -> "Run":
        result = json.loads(path.read_text())
        job, xmem = result["train info"], result["solution"]
        if job["zero_grad_mode"] not in (None, 1):
            raise SystemExit(f"{path} calls zero_grad() in another place than our loop does.")
        return cls(
            job["model"],
            job["optimiser"],
            job["batch_size"],
            job["gpu_name"],
            job["total_gpu_memory"],
            None if xmem["real_oom"] else xmem["ground"],
            None if xmem["oom"] else xmem["memory"],
        )


def halves() -> dict[str, list[str]]:
    models = sorted(MODELS)
    random.Random(0).shuffle(models)
    return {"tuning": models[:8], "held-out": models[8:]}


def train(name: str, optimizer_name: str, batch_size: int) -> None:
    architecture, classes = MODELS[name]
    model = torchvision.models.get_model(architecture, num_classes=classes).cuda()
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), lr=0.001)
    for _ in range(STEPS):
        images, labels = torch.empty(batch_size, *IMAGE), torch.zeros(batch_size, dtype=torch.long)
        images, labels = images.cuda(), labels.cuda()
        scores = model(images)
        loss = torch.nn.functional.cross_entropy(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        _best = scores.max(dim=1)


def simulated_peak(run: Run) -> Peak:
    with sw.simulate_cuda(values=False, gpu=run.card):
        try:
            train(run.model, run.optimizer, run.batch_size)
        except torch.OutOfMemoryError:
            return None
        return torch.cuda.max_memory_reserved()


def verdict_of_fit(run: Run) -> str:
    with tempfile.TemporaryDirectory() as folder:
        script, report = Path(folder, "train.py"), Path(folder, "report.json")
        script.write_text(
            f"import sys\nsys.path.insert(0, {str(Path(__file__).resolve().parent)!r})\n"
            f"import xmem\nxmem.train{run.model, run.optimizer, run.batch_size}\n"
        )
        command = ["-m", "stridewise", "fit", "--gpu", run.card, "--json", report, script]
        subprocess.run([sys.executable, *command], capture_output=True, check=False)
        return str(json.loads(report.read_text())["verdict"])


def summary(tool: str, runs: list[Run], peaks: list[Peak], kept: list[bool]) -> tuple[float, int]:
    """The median error on the runs that are kept, and the number of wrong verdicts on all runs."""
    pairs = [(run.real_peak, peak) for run, peak in zip(runs, peaks, strict=True)]
    errors = [abs(peak / real - 1) for real, peak in compress(pairs, kept)]
    wrong = sum((real is None) != (peak is None) for real, peak in pairs)
    print(f"{tool}: {len(runs) - wrong} of {len(runs)} verdicts are right")
    if errors:
        print(f"  on {len(errors)} runs: median error {median(errors):.2%}, most {max(errors):.1%}")
    return median(errors or [0]), wrong


def compare(runs: list[Run], *, asks_fit: bool) -> bool:
    """Whether the goal is met."""
    ours, is_fit_right = [], True
    for run in runs:
        ours.append(simulated_peak(run))
        line = f"{run.model:15}{run.optimizer:8}{run.batch_size:4} {run.card[-8:]}"
        for label, peak in (("real", run.real_peak), ("xMem", run.xmem_peak), ("ours", ours[-1])):
            line += f"  {label} {peak // MIB if peak else 'full':>5}"
        is_full = ours[-1] is None or (run.real_peak or run.total) >= NEARLY_FULL * run.total
        if asks_fit and is_full:
            line += f"  fit: {(verdict := verdict_of_fit(run))}"
            is_fit_right &= verdict == ("fits" if run.real_peak else "does_not_fit")
        print(line, flush=True)
    kept = [all((run.real_peak, run.xmem_peak, peak)) for run, peak in zip(runs, ours, strict=True)]
    xmem_error, _ = summary("xMem", runs, [run.xmem_peak for run in runs], kept)
    error, wrong = summary("ours", runs, ours, kept)
    return error < xmem_error and not wrong and is_fit_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--half", choices=halves(), help="only the models of that half")
    parser.add_argument("--fit", action="store_true", help="also ask `fit`, on a nearly full card")
    options = parser.parse_args()
    runs = [Run.read(path) for path in sorted(options.folder.rglob("evaluation_result.json"))]
    goals = []
    for half, models in halves().items():
        chosen = [run for run in runs if run.model in models]
        if chosen and options.half in (None, half):
            print(f"The {half} half. Peaks are in MiB.")
            goals.append(compare(chosen, asks_fit=options.fit))
    if not goals:
        parser.error(f"{options.folder} has no such runs of convolutional nets.")
    return 0 if all(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
