"""The need of a job follows the allocator's settings."""

import random

import pytest
import torch

import stridewise as sw
from stridewise.cuda.adapter.simulation import simulating
from stridewise.cuda.cards import CARDS
from stridewise.running.fit_text import Result
from stridewise.running.report import Ending, Need, Report
from stridewise.running.verdict import judge
from stridewise.trace.allocator import CachingAllocator, OutOfMemory
from stridewise.trace.demand import Demand
from stridewise.trace.ids import DEFAULT_STREAM
from stridewise.trace.settings import MIB, Settings


@pytest.mark.parametrize(("is_expandable", "gib"), [(False, 32), (True, 17)])
def test_expandable_segments_lower_the_need_of_a_fragmented_job(monkeypatch, is_expandable, gib):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{is_expandable}")
    with simulating(None, CARDS["l4"], has_values=False) as gpu:
        pools = gpu.machine.pools
        pools.allocator.ceiling, pools.demand = 2**43, Demand()
        torch.empty(16 * 2**28, device="cuda")
        _state = torch.empty(2**28, device="cuda")
        torch.empty(16 * 2**28, device="cuda")
        assert pools.demand.room_needed(pools.allocator) == pytest.approx(gib * 2**30, abs=20 * MIB)


@pytest.mark.parametrize(("gib", "is_advised"), [(17, True), (25, False)])
def test_the_setting_is_advised_only_if_the_tensors_alone_would_fit(gib, is_advised):
    with sw.simulate_cuda(values=False), sw.profile() as found:
        torch.ones(gib * 2**28, device="cuda")
    need = Need(32 * 2**30, 0, 0)
    report = Report(Ending.FINISHED, findings=found.findings, operations=1, need=need)
    assert (
        "expandable_segments" in Result(judge(report, CARDS["l4"]), []).as_words()
    ) == is_advised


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
