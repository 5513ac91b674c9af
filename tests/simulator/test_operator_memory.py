"""Operators and modules need what they need with torch's CUDA build on a null driver."""

import re
from pathlib import Path

import pytest
from operator_cases import FIGURES, installed_version, is_close, read_cases, simulated

VERSION, PARTS = installed_version(), 6
CASES = [case for case in read_cases() if case.figures.get(VERSION)]
OPERATORS = sorted({case.operator for case in CASES})
PAGE = (Path(__file__).parents[2] / "docs" / "null_gpu.md").read_text("utf-8")
# The page is the only list of them, so that a new difference cannot go unlisted.
LISTED = set(re.findall(r"^\| (`.*?) \|", PAGE.partition("### The rest")[2].split("\n#")[0], re.M))
LISTED = {name for cell in LISTED for name in re.findall("`(.*?)`", cell)}

pytestmark = pytest.mark.skipif(not CASES, reason="nothing is recorded for this version of torch")


def test_at_least_95_percent_of_the_operators_are_checked():
    assert (
        set(OPERATORS) >= LISTED and len(LISTED) <= 0.05 * len(OPERATORS) and len(OPERATORS) > 700
    )


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.slow_after(1)
def test_each_figure_is_within_5_percent_or_4_mib(part):
    names = set(OPERATORS[part::PARTS]) - LISTED
    differences = [
        f"{case.call} on {case.card}: {figures}, and torch has {case.figures[VERSION]}"
        for case, figures in simulated([case for case in CASES if case.operator in names])
        if isinstance(figures, str) or not is_close(figures, case.figures[VERSION])
    ]
    assert not differences, "\n".join([f"MiB of {FIGURES}", *differences])


def test_the_page_counts_the_operators_that_agree():
    assert f"{len(OPERATORS) - len(LISTED)} of {len(OPERATORS)} " in PAGE
