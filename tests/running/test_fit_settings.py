"""The need of a job follows the allocator's settings."""

import random

import pytest
import torch

import stridewise as sw
from stridewise.cuda.cards import CARDS
from stridewise.running.fit_text import as_words
from stridewise.running.report import Ending, Need, Report
from stridewise.running.verdict import judge
from stridewise.trace.allocator import CachingAllocator, OutOfMemory
from stridewise.trace.demand import Demand
from stridewise.trace.ids import DEFAULT_STREAM
from stridewise.trace.settings import MIB, Settings

FRAGMENTING = """
import torch
def new(gib): return torch.ones(gib * 2**30, dtype=torch.uint8, device="cuda")
new(16)
state = new(1)
new(16)
"""


def test_expandable_segments_make_a_fragmented_job_fit(fit, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    assert fit(FRAGMENTING).answer.startswith("Fits: it needs 17.")


@pytest.mark.parametrize(("gib", "is_advised"), [(17, True), (25, False)])
def test_the_setting_is_advised_only_if_the_tensors_alone_would_fit(gib, is_advised):
    with sw.simulate_cuda(values=False), sw.profile() as found:
        torch.ones(gib * 2**28, device="cuda")
    need = Need(32 * 2**30, 0, 0)
    report = Report(Ending.FINISHED, findings=found.findings, operations=1, need=need)
    assert ("expandable_segments" in as_words(judge(report, CARDS["l4"]), [])) == is_advised


def play(allocator, seed, demand=None):
    pick, alive = random.Random(seed), {}
    for step in range(60):
        if step % 30 == 0:
            text = pick.choice(["expandable_segments:True", "max_split_size_mb:30", ""])
            allocator.settings = (allocator.settings if step else Settings()).updated(text)
            if demand:
                demand.note_settings(allocator.settings)
        if block := alive.pop(slot := pick.randrange(6), None):
            allocator.free(block)
            allocator.make_reusable(block)
        alive[slot] = allocator.allocate(pick.randint(1, 80 * MIB), DEFAULT_STREAM)


def test_the_need_is_within_the_room_exactly_if_the_real_allocator_succeeds():
    fitted = 0
    for seed in range(60):
        live, demand = CachingAllocator(room := 420 * MIB), Demand()
        live.ceiling, live.record = 2**40, demand.note
        play(live, seed, demand)
        need = demand.room_needed(live)
        if need <= room:
            play(CachingAllocator(room), seed)
            fitted += 1
        else:
            with pytest.raises(OutOfMemory):
                play(CachingAllocator(room), seed)
        play(CachingAllocator(need), seed)
    assert 0 < fitted < 60
