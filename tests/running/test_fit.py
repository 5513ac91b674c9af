"""`stridewise fit`, as a user runs it."""

import os
import re
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from stridewise.cli import main, progress

GIB = 2**30
MODEL = """
import itertools, os, random, sys, threading, torch
from torch.utils.data import DataLoader
model = torch.nn.Linear(1024, 65536, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
def step(x):
    (loss := model(x.cuda()).square().mean()).backward()
    optimizer.step(); optimizer.zero_grad()
    return loss
def rows(n): return torch.ones(n, 1024)
@torch.no_grad()
def evaluate(): return model(rows(100_000).cuda()).mean().item()  # 24.4 GiB
"""
ROUTER = """
class Router(torch.nn.Module):
    @torch.no_grad()
    def forward(self, x):
        counts = (x @ model.weight[:8].T).argmax(1).bincount()
        return [model(part).sum() for part in x.split(counts.tolist())]
step(rows(8)); step(rows(8))
"""


def test_the_whole_need_is_found_past_the_limit(fit):
    result = fit(
        """
        import torch
        print("building")
        layers = [torch.nn.Linear(16384, 16384, bias=False, device="cuda") for _ in range(16)]
        optimizer = torch.optim.AdamW((model := torch.nn.Sequential(*layers)).parameters())
        while True:
            (loss := model(torch.randn(8, 16384, device="cuda")).sum()).backward()
            optimizer.step(); optimizer.zero_grad(); print(loss.item())
        """,
        card=("--gpu", "RTX 4090"),
    )
    assert result.answer == "Does not fit: it needs 80.3 GiB, and an RTX 4090 has 23.6."
    assert result.code == 1 and "waited" not in result.text and "meta" not in result.text
    figures = result.json
    assert (figures["format"], figures["verdict"]) == (1, "does_not_fit")
    assert figures["by_kind"]["optimizer state"] == 32 * GIB
    assert sum(figures["by_kind"].values()) == figures["peak_bytes"] < figures["needed_bytes"]
    assert (figures["capacity_bytes"], figures["kv_cache_bytes"]) == (round(23.6 * GIB), 0)


CASES = {
    "an endless loop that prints": ("while True: print(step(rows(8)).item())", 0, "Fits"),
    "a second optimizer": (
        """
large = torch.nn.Linear(65536, 32768, device="cuda")
second = torch.optim.Adam(large.parameters())
for i in itertools.count(1):
    step(rows(8))
    if i % 80 == 0:
        large(model(rows(8).cuda())).sum().backward(); second.step()
""",
        1,
        "optimizer state",
    ),
    "an evaluation after the epochs": (
        "for epoch in range(1000):\n    for x in DataLoader(rows(200)): step(x)\nevaluate()",
        1,
        "of 1,000 train.py:13",
    ),
    "a periodic evaluation": (
        "for i in range(1, 10**6):\n    step(rows(8))\n    if i % 5000 == 0: evaluate()",
        1,
        "train.py:12",
    ),
    "a periodic branch that only logs": (
        "speed = type('Meter', (), {'estimate': print})()\n"
        "for i in range(10**6):\n    step(rows(8))\n    if i % 500 == 0: speed.estimate(i)",
        0,
        "Fits",
    ),
    "a method with the name of torch's function": (
        "class Saver:\n    def save(self, at):\n        if at > 9: evaluate()\n"
        "torch.save(step(rows(8)).item(), 'loss.pt')",
        0,
        "Fits",
    ),
    "one long batch": (
        "lengths = [*[8] * 900, 50_000, *[8] * 99]\n"
        "for x in DataLoader(lengths, collate_fn=lambda n: rows(*n)): step(x)",
        1,
        "Does not fit",
    ),
    "a long batch from next": (
        "lengths = [*[8] * 900, 50_000, *[8] * 999]\n"
        "batches = iter(DataLoader(lengths, collate_fn=lambda n: rows(*n)))\n"
        "for _ in range(1500): step(next(batches))",
        1,
        "Does not fit",
    ),
    "a periodic leak": (
        "kept = []\nfor i in range(10**5):\n    step(rows(8))\n"
        "    if i % 100 == 0: kept.append(rows(9999).cuda())",
        3,
        "memory keeps growing",
    ),
    "a counter of the script's own": (
        "steps = 0\nfor x in DataLoader(range(10**5)):\n"
        "    steps += 1; step(rows(8 if steps < 90_000 else 50_000))",
        3,
        "a skipped iteration",
    ),
    "random lengths": ("while True: step(rows(random.randint(8, 99)))", 3, "vary here"),
    "a leak": (
        "kept = []\nfor i in range(10**5): step(rows(8)); kept.append(rows(999).cuda())",
        3,
        "memory keeps growing",
    ),
    "a made-up size": ("step(rows(int(step(rows(8)) * 64)))", 3, "made-up value, at train.py:13"),
    "a made-up branch": ("if step(rows(8)).item() < 0.5: evaluate()", 3, "chose a branch"),
    "a router": (ROUTER + "Router()(rows(4096).cuda())", 0, "spread evenly"),
    "a router with little room": (ROUTER + "Router()(rows(300_000).cuda())", 3, "unevenly"),
    "a caught error": (
        "try: evaluate()\nexcept RuntimeError: pass\nsys.stdout = None\nos._exit(0)",
        1,
        "request for 24.4 GiB",
    ),
    "a thread": ("threading.Thread(target=evaluate).start()", 1, "request for 24.4 GiB"),
    "a bug": ("step(rows(8))\n1 / 0", 2, "ZeroDivisionError"),
    "a refusal": ("rows(8).to('cuda:1')", 3, "does not model a second GPU"),
    "a caught refusal": (
        "try: model.bias.long().bincount()\nexcept RuntimeError: pass",
        3,
        "could not be simulated",
    ),
}


SLOW = ("random lengths", "a leak", "a second optimizer", "a thread", "a periodic evaluation")
SLOW += ("a router", "a periodic branch that only logs")
SLOW += ("a method with the name of torch's function",)
SLOW += ("a long batch from next", "a periodic leak", "a counter of the script's own")


@pytest.mark.parametrize(
    "case", [pytest.param(it, marks=[pytest.mark.slow] if it in SLOW else []) for it in CASES]
)
@pytest.mark.slow_after(3)
def test_the_verdict(fit, case):
    body, code, words = CASES[case]
    result = fit(MODEL + body)
    assert result.code == code and words in result.text, result.text


def test_a_script_that_never_uses_the_gpu_gets_no_verdict_and_still_ends(fit):
    result = fit(
        MODEL.replace("65536", "8").replace('"cuda"', '"cpu"').replace(".cuda()", "")
        + "while True: step(rows(8))"
    )
    assert (result.code, result.answer) == (3, "Cannot tell: nothing ran on the GPU.")


@pytest.mark.slow
def test_with_steps_the_report_says_what_was_not_reached(fit):
    result = fit(MODEL + "for i in range(9): step(rows(8))\nevaluate()", "--steps", "2")
    assert result.code == 3 and "after 2 steps" in result.text
    assert "train.py:14 evaluate()" in result.text


def test_a_module_runs_in_an_environment_that_has_only_torch(fit, project, monkeypatch):
    venv.create(theirs := project.parent / "env", symlinks=os.name != "nt")
    [packages] = theirs.rglob("site-packages")
    (packages / "torch.pth").write_text("\n".join(site.getsitepackages()))  # its .pth are not read
    before = sorted(theirs.rglob("*"))
    Path("tool").mkdir()
    Path("tool/sizes.py").write_text("ROWS = 2**28")
    Path("tool/__main__.py").write_text(
        "import sys, torch\nfrom .sizes import ROWS\nprint(sys.prefix, sys.argv[1:])\n"
        "torch.ones(ROWS, device='cuda')"
    )
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    result = fit(None, "--python", str(theirs), "-m", "tool", arguments=["--lr", "3"])
    assert result.code == 0 and f"{theirs} ['--lr', '3']" in result.text, result.text
    assert result.json["peak_bytes"] == GIB and sorted(theirs.rglob("*")) == before
    assert re.match(r"Running for \d+ s", result.errors)
    (packages / "torch.pth").unlink()
    assert "does not have torch" in fit("", "--python", str(theirs)).text


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["fit", "t.py"], "Name the card"),
        (["fit", "--gpu", "gtx9", "t.py"], "give its size with --memory"),
        (["fit", "--gpu", "t4", "--memory", "16", "t.py"], "not both"),
        (["fit", "--memory", "lots", "t.py"], "as it is sold"),
        (["fit", "--gpu", "t4", "none.py"], "There is no file"),
        (["fit", "--gpu", "t4", "--python", "none", "t.py"], "not a Python"),
        (["fit", "--gpu", "t4", "--json", "best.pt", "t.py"], "did not write it"),
        (["fit", "t.py", "--gpu", "t4"], "came after the script's name"),
        (["simulate", "t.py", "--no-values"], "came after the script's name"),
        (["profile", "t.py", "--steps=2"], "came after the script's name"),
    ],
)
def test_a_wrong_command_runs_nothing(project, capfd, words, said):
    Path("t.py").write_text("print('it' + ' ran')")
    assert main(words) == 2
    printed = capfd.readouterr()
    assert said in printed.err and not printed.out


@pytest.mark.slow
def test_an_option_that_the_script_has_too_goes_to_it_with_a_note(fit):
    result = fit("import sys; assert sys.argv[1] == '--steps'", arguments=["--steps", "9"])
    assert result.code == 3 and "--steps came after the script's name" in result.text


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("try: evaluate()\nexcept RuntimeError: os._exit(0)", 0, "ran out of memory 1 time"),
        ("sys.stdout = None\nthreading.Thread(target=evaluate).start()", 2, "24.4 GiB t.py:12"),
    ],
)
@pytest.mark.slow
def test_simulate_reports_an_error_that_the_script_hides(project, capfd, body, code, said):
    Path("t.py").write_text(MODEL + body)
    assert main(["simulate", "--no-values", "--gpu", "l4", "t.py"]) == code
    assert said in " ".join(capfd.readouterr().out.split())


def test_the_parent_loads_no_torch():
    check = "import sys, stridewise.cli.fitting; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


WITH_GRAPHS = """
import torch
step = torch.compile(lambda x: x.exp().exp().sum(), mode="reduce-overhead")
torch.compiler.cudagraph_mark_step_begin()
step(torch.zeros({}, device="cuda"))
"""


def test_it_allows_for_compiled_code_and_shows_the_note_on_graphs(fit):
    result = fit(WITH_GRAPHS.format(2**30), card=("--gpu", "rtx4060"))
    assert result.answer.startswith("Cannot tell: compiled code may need less")
    assert "CUDA graphs" in result.text


@pytest.mark.slow
def test_it_allows_for_the_pool_of_cuda_graphs(fit):
    result = fit(WITH_GRAPHS.format(2**29), card=("--gpu", "rtx4060"))
    assert result.answer.startswith("Cannot tell: CUDA graphs keep memory of their own")
