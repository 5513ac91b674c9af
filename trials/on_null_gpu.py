"""Runs Python with torch's CUDA build on a null driver, whose kernels do nothing.

Everything after the options goes to Python. The first run installs torch and builds the driver.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TRIALS = Path(__file__).resolve().parent
SOURCES = TRIALS / "null_gpu"
# `===` passes over a CPU build of the same version.
PACKAGES = ["torch===2.14.1", "torchvision", "expecttest", "hypothesis", "pytest-xdist"]
# Torch opens its compiler by this name. The real compiler crashes with no real driver.
PRELOADED = "libnvrtc.so.13"
# These need answers that only the real library has, so they fail, and give no wrong figure.
FAILING = re.compile(r"cusolver|cusparse|cufft|cudnn(Backend|\w*(RNN|CTC|Dropout))")
SUCCEEDING = re.compile(
    r"_*cuda[A-Z]|cu[A-Z]|cublas|nccl|nvrtc|cudnn(?!Get(Cudart)?Version|GetProperty)"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def installed() -> Path:
    folder = TRIALS / ".versions" / "cuda"
    python, finished = folder / "bin" / "python", folder / "finished"
    if not finished.exists():
        print(f"Installing torch's CUDA build, about 6 GB, into {folder}", file=sys.stderr)
        output_of(sys.executable, "-m", "venv", folder)
        output_of(python, "-m", "pip", "install", *PACKAGES, "-e", TRIALS.parent)
        finished.touch()
    return python


def stubs(packages: Path, headers: Path) -> str:
    """A weak function for each name that torch uses, so that our own definitions win."""
    listed = output_of("nm", "-D", "--undefined-only", *packages.glob("torch/lib/*.so"))
    names = set(re.findall(r" [Uw] (\w+)", listed))
    for header in ("cuda.h", "nvrtc.h"):  # torch looks these names up while it runs
        names |= set(re.findall(r"\b(?:cu|nvrtc)[A-Z]\w+", (headers / header).read_text()))
    return "".join(
        f"__attribute__((weak)) int {name}() {{ return {int(bool(FAILING.match(name)))}; }}\n"
        for name in sorted(names)
        if FAILING.match(name) or SUCCEEDING.match(name)
    )


def built(python: Path) -> Path:
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = Path(output_of(python, "-c", where).strip())
    headers = packages / "nvidia" / "cu13" / "include"
    if not headers.exists():
        sys.exit(f"{python} has no build of torch for CUDA 13. Leave out --python to install one.")
    inputs = b"".join(path.read_bytes() for path in sorted([*SOURCES.iterdir(), Path(__file__)]))
    inputs += str(sorted(packages.glob("torch-*"))).encode()
    folder = TRIALS / ".versions" / f"null-gpu-{hashlib.sha256(inputs).hexdigest()[:12]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(exist_ok=True)
    work = Path(tempfile.mkdtemp(dir=folder.parent))
    (work / "stubs.c").write_text(stubs(packages, headers))
    output_of("gcc", "-w", "-fPIC", "-c", work / "stubs.c", "-o", work / "stubs.o")
    more_headers = packages / "triton" / "backends" / "nvidia" / "include"
    options = ["-std=c++20", "-fPIC", "-shared", "-isystem", headers, "-isystem", more_headers]
    output_of("g++", *options, *SOURCES.glob("*.cpp"), work / "stubs.o", "-o", work / "null.so")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1", PRELOADED):
        (work / name).symlink_to("null.so")
    return work.replace(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--python", type=Path, help="a Python that has torch's CUDA build")
    parser.add_argument("--sm", default="80", choices=["75", "80", "86", "89", "90", "120"])
    parser.add_argument("--mib", type=int, default=81152, help="the memory of the card")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="put -- before -m or -c")
    options = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("The null GPU needs Linux, with gcc and g++.")
    python = options.python or installed()
    folder = built(python)
    arguments = options.arguments[1:] if options.arguments[:1] == ["--"] else options.arguments
    environment = {
        "LD_LIBRARY_PATH": str(folder),
        "LD_PRELOAD": PRELOADED,
        "NULL_GPU_SM": options.sm,
        "NULL_GPU_MIB": str(options.mib),
        "USE_PYTORCH_KERNEL_CACHE": "0",  # a real GPU must never load what was compiled here
        "TORCH_CUDNN_V8_API_DISABLED": "1",  # the older interface is far smaller
    }
    os.execve(python, [python, *arguments], {**os.environ, **environment})


if __name__ == "__main__":
    main()
