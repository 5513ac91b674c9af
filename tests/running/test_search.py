"""`fit --largest`: the search itself, on needs that a formula gives, and then the command."""

import random
from statistics import mean
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stridewise.cuda.cards import CARDS, GIB
from stridewise.running import scratch
from stridewise.running.report import Ending, Need, Report
from stridewise.running.search import find_largest
from stridewise.running.verdict import Answer, judge

SCRIPT = """
import sys, torch
rows = int(sys.argv[1].partition("=")[2])
if rows > {fails_above}: raise ValueError("no such batch")
open("log.txt", "w").write("a run")
x = torch.ones(rows, 2**28, device="cuda")  # 1 GiB for each row
"""


def verdict_on(peak, fragmentation=0.0):
    if peak is None:
        return judge(Report(Ending.FAILED), CARDS["l4"])
    found, room = SimpleNamespace(peak_bytes=int(peak)), int(peak * (1 + fragmentation))
    report = Report(Ending.FINISHED, findings=found, operations=1, need=Need(room, 0, int(peak)))
    return judge(report, CARDS["l4"])


def search(low, high, verdict_of, at_once=2):
    rounds = []

    def measure(numbers):
        assert numbers and all(low <= number <= high for number in numbers)
        rounds.append(numbers)
        return list(map(verdict_of, numbers))

    return find_largest(low, high, measure, at_once), rounds


def training(weights, each, squared=0.0, noise=0.0):
    """The peak is in the optimizer's step until the activations outgrow it."""

    def verdict_of(n):
        peak = max(5 * weights, 3 * weights + each * n + squared * n * n) * GIB
        return verdict_on(peak, noise * random.Random(n).random())

    return verdict_of


@given(
    st.floats(0.01, 5),
    st.floats(0.001, 30),
    st.sampled_from([0, 1e-6, 1e-3]),
    st.sampled_from([0, 0.02, 0.3]),
    st.integers(0, 40),
    st.sampled_from([0, 1, 7, 500, 10**6]),
    st.integers(1, 4),
)
def test_the_result_fits_and_the_next_number_does_not(
    weights, each, squared, noise, low, width, at_once
):
    verdict_of, high = training(weights, each, squared, noise), low + width
    found, rounds = search(low, high, verdict_of, at_once)
    if found.largest is None:
        assert found.shown == low and found.tried[low].is_too_large
    else:
        assert found.tried[found.largest].answer is Answer.FITS
        assert found.largest == high or found.tried[found.largest + 1].is_too_large
    assert len(rounds) <= 2 * width.bit_length() + 2


def test_a_usual_search_takes_few_rounds():
    cases = [(weights, each) for weights in (0.5, 2, 4) for each in (0.05, 0.11, 0.4, 1.3, 3)]
    rounds = [len(search(1, 512, training(*case, noise=0.02))[1]) for case in cases]
    assert mean(rounds) < 3.6 and max(rounds) <= 5


@pytest.mark.parametrize(
    ("fails", "largest"),
    [
        (lambda n: n > 100, 21),  # the card is full long before that
        (lambda n: n > 10, None),
        (lambda n: n == 22, None),
        (lambda n: True, None),
    ],
)
def test_a_failure_is_never_taken_as_too_large(fails, largest):
    found, _ = search(1, 512, lambda n: verdict_on(None if fails(n) else n * GIB))
    assert found.largest == largest
    assert largest or found.tried[found.shown].answer is Answer.FAILED


@pytest.mark.slow
def test_the_command_confirms_its_number_and_keeps_one_runs_files(fit, project):
    result = fit(SCRIPT.format(fails_above=999), "--largest", "1:512", arguments=["--rows={}"])
    assert result.answer.startswith("Fits: the largest number that fits is 21. With that number")
    assert (result.code, result.json["largest"], result.json["peak_bytes"]) == (0, 21, 21 * GIB)
    tried = {row["number"]: row["verdict"] for row in result.json["tried"]}
    assert (tried[21], tried[22]) == ("fits", "does_not_fit")
    assert "With 22: does not fit" in result.errors and not (project / "log.txt").exists()
    assert len(list(scratch.home().glob("run-*"))) == 1


@pytest.mark.slow
def test_the_command_reports_a_failure_as_a_failure(fit):
    result = fit(SCRIPT.format(fails_above=9), "--largest", "1:16", arguments=["--rows={}"])
    assert (result.code, result.json["verdict"], result.json["largest"]) == (2, "failed", None)
    assert "no such batch" in result.text and "does not show that the number is too" in result.text


@pytest.mark.parametrize(
    ("bounds", "argument", "said"),
    [("8", "{}", "not a range"), ("9:3", "{}", "smaller one first"), ("1:9", "4", "needs {}")],
)
def test_a_wrong_range_runs_nothing(fit, bounds, argument, said):
    result = fit("1 / 0", "--largest", bounds, arguments=[argument])
    assert result.code == 2 and said in result.errors and result.json is None
