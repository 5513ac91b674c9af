"""A search and advice, against one run of `fit`. Run: .venv/bin/python benchmarks/advice.py"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from ratios import compare

SCRIPT = f"""
import sys, torch
sys.path.insert(0, {str(Path(__file__).parent)!r})
from language_models import LanguageModel, train

model = LanguageModel(50257, int(sys.argv[2]), 12, 16).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1000):
    train(model, optimizer, torch.randint(50257, (int(sys.argv[1]), 256)).cuda())
"""


def fit(script: Path, options: list[str], *arguments: str) -> None:
    command = [sys.executable, "-m", "stridewise", "fit", "--gpu", "l4", *options, str(script)]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(SCRIPT)
        cases = {
            "--largest 1:512": (["--largest", "1:512"], "{}", "1024"),
            "--advise, where one remedy is enough": (["--advise"], "64", "1024"),
            "--advise, where a set is needed": (["--advise"], "48", "2560"),
        }
        met = [
            compare(
                what,
                partial(fit, script, options, batch, width),
                partial(fit, script, [], batch.format(32), width),
                5,
                pairs=3,
            )
            for what, (options, batch, width) in cases.items()
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
