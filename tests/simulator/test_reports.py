import os
import sys
from xml.etree import ElementTree

import pytest
import torch
from commands import run_module

import stridewise as sw
from stridewise.figures.timeline_chart import MOST_ROWS


def racing_loop(steps, quiet_before=0):
    with sw.simulate_cuda() as gpu:
        x, side = torch.zeros(2, device="cuda"), torch.cuda.Stream()
        for _ in range(quiet_before):
            x.mul_(1)
        for _ in range(steps):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x.add_(1)
            (x < 1).sum()
    return gpu


def test_a_race_in_a_loop_is_one_report_with_both_sides():
    [race] = racing_loop(50).races
    assert (race.first.filename, race.second.lineno) == (__file__, race.first.lineno + 1)
    lines = str(race).splitlines()
    assert lines[1].split()[:3] == ["1st", "side", "writes"] and "x.add_(1)" in lines[1]
    assert "default stream  reads" in lines[2]
    assert "the default stream must wait for `side`" in lines[3]


def test_the_timeline_has_lanes_arrows_and_the_race():
    figure = sw.show(racing_loop(1).timeline)
    assert figure.text.splitlines()[0].split() == ["CPU", "default", "stream", "side"]
    assert "+--" in figure.text and "->" in figure.text
    words = list(ElementTree.fromstring(figure.svg).itertext())
    assert {"2 add_ !1st", "3 lt !2nd", "3 (x < 1).sum()"} <= set(words)


def test_two_streams_of_one_name_are_told_apart_and_a_nameless_one_has_a_number():
    with sw.simulate_cuda() as gpu:
        for _ in range(2):
            worker = torch.cuda.Stream()
            with worker:
                torch.ones(1, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.ones(1, device="cuda")
    heading = sw.show(gpu).text.splitlines()[0]
    assert " ".join(heading.split()) == "CPU worker #1 worker #2 stream 3"


def test_a_long_timeline_is_cut_down_to_its_race():
    text = sw.show(racing_loop(100, quiet_before=300)).text
    assert "!1st" in text and "!2nd" in text and " more" in text
    assert len(text.splitlines()) <= MOST_ROWS + 6


def test_an_empty_timeline_draws():
    with sw.simulate_cuda() as gpu:
        pass
    assert sw.show(gpu).text.startswith("CPU")


SCRIPT = """
import sys, torch
from neighbour import SIZE
host = torch.ones(SIZE, device="cuda").to("cpu", non_blocking=True)
if "--wait" in sys.argv:
    torch.cuda.synchronize()
print(host.tolist(), __name__)
if "--fail" in sys.argv:
    torch.ones(1, device="cuda:1")
if "--interrupt" in sys.argv:
    raise KeyboardInterrupt
if "--base" in sys.argv:
    raise GeneratorExit
if "--thread" in sys.argv:
    import threading
    threading.Timer(0.2, lambda: torch.ones(1, device="cuda").item()).start()
"""


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 1, ["[nan] __main__", "train.py:4", "train.py:7", "1 race in"]),
        (["--wait"], 0, ["[1.0]", "No races"]),
        (["--wait", "--fail"], 2, ["line 9", "second GPU", "before the script failed"]),
        (["--wait", "--base"], 2, ["GeneratorExit", "before the script failed"]),
        (["--interrupt"], 1, ["host-RAW", "before you stopped"]),
        (["--wait", "--interrupt"], 130, ["No races"]),
        (["--wait", "--thread"], 0, ["waited for the GPU 2 times", "train.py:16"]),
    ],
)
@pytest.mark.slow_after(2)
def test_the_simulate_command(tmp_path, arguments, status, said):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("SIZE = 1")
    svg = tmp_path / "timeline.svg"
    done = run_module("stridewise", "simulate", "--svg", svg, tmp_path / "train.py", *arguments)
    assert done.returncode == status, done.stderr
    assert all(words in done.stdout + done.stderr for words in said), done.stdout + done.stderr
    assert "functions.py" not in done.stderr
    assert "default stream" in list(ElementTree.parse(svg).getroot().itertext())


@pytest.mark.slow
def test_a_simulator_that_cannot_start_is_no_race(tmp_path):
    (tmp_path / "train.py").write_text("")
    (tmp_path / "sitecustomize.py").write_text("import torch; del torch.cuda._sleep")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    done = run_module("stridewise", "simulate", tmp_path / "train.py", PYTHONPATH=paths)
    assert done.returncode == 2 and "could not start" in done.stderr


def test_a_missing_script_gets_a_sentence(tmp_path):
    done = run_module("stridewise", "simulate", tmp_path / "nothing.py")
    assert done.returncode == 2 and done.stderr.startswith("There is no file")
