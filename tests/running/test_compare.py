"""`stridewise compare`, the JSON that it reads, and the pages that --html writes."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reports import MIB, report_of, row

import stridewise as sw
from stridewise.cli import main

FORMAT_1 = Path(__file__).parents[1] / "data" / "report_format_1.json"
SCRIPT = """
import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Tanh()).to(sys.argv[1])
model(torch.ones(int(sys.argv[2]), 1024, device=sys.argv[1])).sum().backward()
"""


@pytest.fixture
def compare(project, capfd):
    def compare(first, second, *options, status=0):
        for name, content in (("a.json", first), ("b.json", second)):
            Path(name).write_bytes(
                content if type(content) is bytes else json.dumps(content).encode()
            )
        assert main(["compare", *options, "a.json", "b.json"]) == status
        return " ".join("".join(capfd.readouterr()).split())

    return compare


def test_it_says_what_changed_by_kind_module_and_line(compare):
    weights = row(100, "parameters", "Net.head", 3, "model = Net()")
    old = report_of(weights, row(50, "activations", "Net.body.up", 7, "y = f(x)"), torch="2.11")
    new = report_of(
        {**weights, "line": 5, "file": "C:\\work\\train.py"},  # it has only moved
        row(80, "activations", "Net.body.up", 9, "y = f(x)"),
        row(20, "temporaries", "Net.head", 7, "z = y.float()"),
        torch="2.14",
    )
    text = compare(old, new)
    assert text.startswith("The peak grew by 50 MiB (33%), from 150 MiB to 200 MiB.")
    assert "torch from 2.11 to 2.14" in text and "+30 MiB 50 MiB 80 MiB activations" in text
    assert "+30 MiB 50 MiB 80 MiB Net.body.up +20 MiB 100 MiB 120 MiB Net.head" in text
    assert text.endswith("80 MiB train.py:9 y = f(x) +20 MiB 0 20 MiB train.py:7 z = y.float()")
    assert compare(new, old).startswith("The peak shrank by 50 MiB (25%)")
    assert "No line has more or less" in compare(old, old)


@pytest.mark.slow
def test_two_runs_and_a_snapshot(fit, compare, capfd):
    small = fit(SCRIPT, "--html", "fit.html", arguments=["cuda", "1024"]).json
    assert "the card&#x27;s memory: 22.05 GiB" in Path("fit.html").read_text()
    options = ["--json", "cpu.json", "--html", "cpu.html"]
    assert main(["profile", *options, "train.py", "cpu", "65536"]) == 0
    capfd.readouterr()
    assert "<svg" in Path("cpu.html").read_text()
    text = compare(small, Path("cpu.json").read_bytes())
    assert "The peak grew" in text and "train.py:4" in text and "Sequential.1" in text
    with sw.simulate_cuda():
        torch.cuda.memory._record_memory_history()
        torch.ones(MIB, device="cuda")
        snapshot = pickle.dumps(torch.cuda.memory._snapshot())
    assert "to 4 MiB" in (text := compare(small, snapshot)) and "no table of modules" in text
    assert "the same in both" in compare(snapshot, snapshot)


def test_a_file_of_format_1_still_opens(compare):
    stored = FORMAT_1.read_bytes()
    assert "+1 MiB 0 1 MiB train.py:1" in compare(stored, report_of(row(1, "other", "", 1, "x")))
    report = json.loads(stored)
    for saved in (stored.decode().encode("utf-16"), b"\xef\xbb\xbf" + stored, {**report, "new": 1}):
        assert "the same in both" in compare(stored, saved)
    promised = ["format", "verdict", "peak_bytes", "needed_bytes", "capacity_bytes", "by_kind"]
    assert "no table of lines" in compare({key: report[key] for key in promised}, stored)


GOOD = report_of(row(1, "other", "Net", 1, "x"))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not valid JSON"),
        (json.dumps(GOOD).encode()[:90], "it is damaged"),
        (b"[" * 100_000, "not valid JSON"),
        (b"PK\x03\x04\xff", "not a snapshot"),
        (pickle.dumps(print), "snapshot"),
        ([1], "Stridewise did not write it"),
        ({"format": 1, "hidden_size": 4}, "Stridewise did not write it"),
        ({**GOOD, "format": 2}, "Upgrade Stridewise"),
        ({**GOOD, "at_peak": [{"bytes": 1}]}, "damaged, at at_peak.0"),
        ({**GOOD, "needed_bytes": "many"}, "damaged, at needed_bytes"),
        ({**GOOD, "peak_bytes": 7}, "does not add up"),
        ({**GOOD, "peak_bytes": None}, "has no figures"),
    ],
    ids=range(12),
)
def test_a_damaged_or_foreign_file_gets_a_clear_error(compare, content, said):
    text = compare(GOOD, content, status=2)
    assert said in text and "b.json" in text


def test_names_stay_text_and_no_file_of_the_users_is_replaced(compare):
    odd = report_of(row(2, "other", "Net.<b>\x1b[2J", 1, "</pre><script>alert(1)</script>"))
    assert "\x1b" not in compare(GOOD, odd, "--html", "page.html")
    assert "<script" not in (page := Path("page.html").read_text()) and "&lt;b&gt;" in page
    compare(odd, GOOD, "--html", "page.html")
    Path("page.html").write_text("<p>mine")
    assert "did not write it" in compare(GOOD, odd, "--html", "page.html", status=2)
    assert "no input" in compare(GOOD, odd, "--html", "a.json", status=2)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sh"), reason="the recipe is for a POSIX shell")
def test_the_recipe_for_ci_fails_and_says_what_grew(fit, course):
    [recipe] = re.findall(r"```sh\n(.*?)```", (course.root / "docs/advice.md").read_text(), re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    Path("memory-baseline.json").write_bytes(FORMAT_1.read_bytes())
    for rows, status in ((1, 0), (30, 1)):
        Path("train.py").write_text(f"import torch; torch.ones({rows}, 2**28, device='cuda')")
        done = subprocess.run(
            ["sh", "-ec", recipe], env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        assert (done.returncode, "The peak grew" in done.stdout) == (status, bool(status))
