"""Whole jobs need what they need with torch's CUDA build on a null driver."""

import json

import pytest
from jobs import CARDS, JOBS, peaks_of
from operator_cases import DATA, installed_version

import stridewise as sw
from stridewise.trace.allocator import CachingAllocator

RECORDED = json.loads((DATA / "jobs.json").read_text()).get(installed_version())


@pytest.mark.skipif(not RECORDED, reason="nothing is recorded for this version of torch")
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow_after(4)
def test_the_peaks_of_allocated_and_reserved_memory(name, card, monkeypatch):
    monkeypatch.setattr(CachingAllocator, "lend", lambda *_: None)  # its cuDNN takes no workspace
    with sw.simulate_cuda("256GiB", values=False, gpu=card):
        peaks = peaks_of(name)
    assert peaks == pytest.approx(tuple(RECORDED[card][name]), rel=0.02)
