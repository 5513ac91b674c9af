"""Runs programs on published packages under `simulate` and `fit`. See README.md, beside this."""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
VERSIONS = HERE / ".versions"


def simulate(program: Path, packages: Path | None = None) -> tuple[int, str]:
    """The exit code, and the verdict in a few words."""
    paths = filter(None, [str(packages or ""), os.environ.get("PYTHONPATH")])
    settings = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "stridewise", "simulate", str(program)]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    kinds = ", ".join(sorted(set(re.findall(r"^Race \((.*?)\)", done.stdout, re.MULTILINE))))
    if "simulated operation" not in done.stdout or (done.returncode and not kinds):
        return 2, f"FAILED\n{done.stderr[-2000:]}"
    return done.returncode, kinds or "no races"


def installed(requirements: list[str]) -> Path:
    """A folder with these versions, which go before those of the environment."""
    folder = VERSIONS / requirements[0].replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(folder), *requirements], check=True)
    return folder


def programs() -> bool:
    codes = []
    for program in sorted(HERE.glob("programs/*.py")):
        code, verdict = simulate(program)
        print(f"{program.stem:32} {verdict}", flush=True)
        codes.append(code)
    print(f"{codes.count(0)} of {len(codes)} ran with no race.")
    return not any(codes)


def fit() -> bool:
    """NO_VALUES tells a program to skip the checks of its own values."""
    settings = {**os.environ, "HF_HUB_OFFLINE": "1", "NO_VALUES": "1"}
    command, codes = [sys.executable, "-m", "stridewise", "fit", "--gpu", "a100-80gb"], []
    for program in sorted(HERE.glob("programs/*.py")):
        done = subprocess.run(
            [*command, str(program)], env=settings, capture_output=True, text=True, check=False
        )
        said = done.stdout + done.stderr if done.returncode else done.stdout.partition("\n")[0]
        print(f"{program.stem:32} {said}", flush=True)
        codes.append(done.returncode)
    print(f"{codes.count(0)} of {len(codes)} ran to the end, and fit.")
    return not any(codes)


def fixes() -> bool:
    is_right = True
    for name, sides in tomllib.loads((HERE / "fixes/versions.toml").read_text("utf-8")).items():
        for side, expected in (("before", 1), ("after", 0)):
            code, verdict = simulate(HERE / "fixes" / f"{name}.py", installed(sides[side]))
            print(f"{side:7} {sides[side][0]:24} {verdict}", flush=True)
            is_right &= code == expected
    return is_right


if __name__ == "__main__":
    trials = {"programs": programs, "fit": fit, "fixes": fixes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    sys.exit(not trials[parser.parse_args().trial]())
