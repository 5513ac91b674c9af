"""What more ranks cost. Run: .venv/bin/python benchmarks/ranks.py"""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from ratios import report, seconds

SCRIPT = f"""
import sys, torch
from torch.distributed.fsdp import fully_shard
sys.path.insert(0, {str(Path(__file__).parent)!r})
from language_models import seven_billion, train

torch.distributed.init_process_group("nccl")
torch.cuda.set_device(0)
with torch.device("meta"):
    model = seven_billion()
if sys.argv[1] == "FSDP2":
    for part in (*model.blocks, model):
        fully_shard(part)
    model.to_empty(device="cuda")
else:
    model = torch.nn.parallel.DistributedDataParallel(model.to_empty(device="cuda"))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(2):
    train(model, optimizer, torch.randint(32000, (1, 512)).cuda())
print(*(line for line in open("/proc/self/status") if "VmHWM" in line))
"""


def run(script: Path, wrapper: str, ranks: int, peaks: list[int]) -> None:
    command = [sys.executable, "-m", "stridewise", "fit", "--gpu", "h100", "--ranks", str(ranks)]
    done = subprocess.run([*command, str(script), wrapper], capture_output=True, text=True)
    peaks.append(int(re.findall(r"VmHWM:\s*(\d+)", done.stdout)[0]) // 1024)


def main() -> int:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(SCRIPT)
        for wrapper in ("FSDP2", "DDP"):
            peaks: dict[int, list[int]] = {1024: [], 8: []}
            sides = [partial(run, script, wrapper, *side) for side in peaks.items()]
            times = [[seconds(side) for side in sides] for _ in range(3)]
            detail = "{:.1f} s against {:.1f} s".format(*times[-1])
            met.append(report(f"{wrapper}, time", median(a / b for a, b in times), 1.5, detail))
            many, few = map(max, peaks.values())
            met.append(report(f"{wrapper}, memory", many / few, 1.5, f"{many} MiB against {few}"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
