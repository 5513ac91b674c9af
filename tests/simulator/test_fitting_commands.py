"""`stridewise simulate --no-values` and `stridewise profile`, as a user runs them."""

import pytest
import torch
from commands import run_module

import stridewise as sw
from stridewise.cli import main

SCRIPT = """
import sys, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
width = int(sys.argv[1])
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8))).to(device)
optimizer, outputs = torch.optim.Adam(model.parameters()), []
while True:
    try:
        output = model(torch.randn(64, width).to(device))
        output.sum().backward()
        optimizer.step()
        outputs.append(output.detach())
    except ValueError:
        pass
"""


def run(tmp_path, *arguments, width):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = run_module("stridewise", *arguments, "--steps", "3", tmp_path / "train.py", str(width))
    return done.returncode, " ".join(done.stdout.split()), done.stderr


def test_a_large_model_gets_its_peak_and_what_is_not_counted(tmp_path):
    status, said, _ = run(tmp_path, "simulate", "--no-values", "--memory", "48GiB", width=16384)
    assert status == 0
    for words in ("The peak was 40 GiB", "16 GiB 40% optimizer state", "CUDA context", "first 3"):
        assert words in said


def test_running_out_shows_the_real_error_and_then_what_was_alive(tmp_path):
    status, _, said = run(tmp_path, "simulate", "--no-values", "--memory", "24GiB", width=16384)
    error, _, alive = said.partition("Alive when the memory ran out")
    assert status == 2 and "torch.OutOfMemoryError: CUDA out of memory. Tried to" in error
    assert "parameters" in alive and "optimizer.step()" in alive


@pytest.mark.slow
def test_profile_runs_a_script_on_the_cpu_and_finds_its_leak(tmp_path):
    status, said, _ = run(tmp_path, "profile", width=64)
    assert status == 0 and "on the CPU" in said and "held by outputs[i]" in said


def test_profile_explains_a_snapshot_and_never_runs_one(tmp_path, capsys):
    with sw.simulate_cuda():
        x = torch.ones(2**18, device="cuda")
        torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    assert main(["profile", str(tmp_path / "run.pickle")]) == 0 and x.nbytes == 2**20
    assert "tensors used 1 MiB on GPU 0" in " ".join(capsys.readouterr().out.split())
    (tmp_path / "run.pickle").write_text("print('ran')")
    assert main(["profile", str(tmp_path / "run.pickle")]) == 2
    assert "not a memory snapshot" in (said := capsys.readouterr()).err and not said.out


@pytest.mark.parametrize(
    "arguments", [["profile", "nothing.py"], ["simulate", "--steps", "0", "x"]]
)
def test_a_wrong_command_is_a_usage_error(arguments):
    assert main(arguments) == 2
