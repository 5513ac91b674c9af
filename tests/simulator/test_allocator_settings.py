"""The allocator's settings. `trials/allocator.py --record` makes the reference from torch's own."""

import json
import re
from pathlib import Path

import allocator_programs as programs
import pytest
import torch
from allocator_programs import EXPANDABLE, MIB, configure
from torch import cuda

import stridewise as sw
from stridewise.trace.settings import Settings

REFERENCE = json.loads(Path(__file__).with_name("allocator_reference.json").read_text())
VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"


def new(mib):
    return programs.new(int(mib * MIB))


def is_expandable():
    _kept = new(1)
    return cuda.memory_snapshot()[0]["is_expandable"]


@pytest.mark.parametrize("kind", programs.KINDS)
@pytest.mark.slow_after(4)
def test_a_random_program_gets_the_figures_of_torchs_allocator(kind):
    memory = programs.DEVICE_MIB * MIB
    with programs.environment_for(kind), sw.simulate_cuda(memory, values=False):
        states = programs.transcript(kind, 0, programs.RECORDED_LENGTH)
    assert programs.summary(states) == REFERENCE[kind]


@pytest.mark.parametrize("memory", [None, "1GiB"])
def test_values_survive_while_an_expandable_segment_grows_and_shrinks(monkeypatch, memory):
    monkeypatch.setenv(VARIABLE, EXPANDABLE)
    with sw.simulate_cuda(memory) as gpu:
        parts = [torch.full((MIB // 4,), float(number), device="cuda") for number in range(40)]
        kept, large = parts[::13], torch.cat(parts)
        total = large[:: MIB // 4].sum()
        del parts, large
        cuda.empty_cache()
        assert cuda.memory_reserved() == 10 * MIB  # five pages of the small pool
        again = torch.full((5 * MIB,), 7.0, device="cuda")
        assert [part.min().item() for part in (*kept, total, again)] == [0, 13, 26, 39, 780, 7]
    assert not gpu.races and [part.max().item() for part in kept] == [0, 13, 26, 39]


def test_reusing_expandable_memory_too_early_is_a_race_with_wrong_values(monkeypatch):
    monkeypatch.setenv(VARIABLE, EXPANDABLE)
    with sw.simulate_cuda() as gpu:
        x, side = torch.ones(4, device="cuda"), cuda.Stream()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            cuda._sleep(10**8)
            doubled = x * 2
        del x
        _other = torch.full((4,), 5.0, device="cuda")
        cuda.synchronize()
        assert doubled.tolist() == [10] * 4
    assert [race.kind for race in gpu.races] == ["reuse"]


def test_a_block_far_into_an_expandable_segment_has_its_own_bytes(monkeypatch):
    monkeypatch.setenv(VARIABLE, f"{EXPANDABLE},large_segment_size_mb:11")
    with sw.simulate_cuda():
        near, _gap = new(2).fill_(1), new(173)
        across, far = new(2).fill_(2), new(2).fill_(3)  # the first backing ends at 176 MiB
        assert [(part.min(), part.max()) for part in (near, across, far)] == [
            (1, 1),
            (2, 2),
            (3, 3),
        ]


def test_the_error_advises_expandable_segments_as_this_torch_does(monkeypatch):
    monkeypatch.setenv(VARIABLE, EXPANDABLE)
    with sw.simulate_cuda("100MiB"), pytest.raises(torch.OutOfMemoryError) as raised:
        new(101)
    assert ("try setting" in str(raised.value)) == (torch.__version__ < "2.14")


def test_a_gpu_with_no_limit_expands_past_the_size_that_it_reports(monkeypatch):
    monkeypatch.setenv(VARIABLE, EXPANDABLE)
    with sw.simulate_cuda(values=False):
        _kept = [new(100 * 1024), new(60 * 1024), new(60 * 1024)]
        assert cuda.memory_reserved() == pytest.approx(220 * 1024 * MIB, abs=60 * MIB)


@pytest.mark.parametrize(
    ("first", "is_in_time"),
    [
        (cuda.is_available, True),
        (cuda.memory_allocated, True),
        (cuda.mem_get_info, False),
        (cuda.synchronize, False),
        (cuda.get_device_name, False),
        (lambda: torch.ones(1).pin_memory(), False),
    ],
)
def test_the_variable_counts_only_until_cuda_starts(monkeypatch, first, is_in_time):
    with sw.simulate_cuda():
        getattr(cuda, first.__name__, first)()
        monkeypatch.setenv(VARIABLE, EXPANDABLE)
        assert is_expandable() == is_in_time


def test_an_empty_variable_hides_the_newer_name(monkeypatch):
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", EXPANDABLE)
    with sw.simulate_cuda():
        assert is_expandable()
    monkeypatch.setenv(VARIABLE, "")
    with sw.simulate_cuda():
        assert not is_expandable()


def test_a_later_text_keeps_expandable_segments_and_cannot_set_the_fraction(monkeypatch):
    monkeypatch.setenv(VARIABLE, f"{EXPANDABLE},roundup_power2_divisions:2")
    with sw.simulate_cuda("100MiB"):
        new(1)
        configure("per_process_memory_fraction:0.1")
        _kept = new(33)
        assert torch._C._accelerator_getAllocatorSettings() == "per_process_memory_fraction:0.1"
        assert is_expandable() and cuda.memory_allocated() == 33 * MIB


def test_a_fraction_does_not_give_room_that_the_context_has():
    with sw.simulate_cuda(values=False, gpu="t4"):
        cuda.set_per_process_memory_fraction(0.999)
        with pytest.raises(torch.OutOfMemoryError):
            programs.new(cuda.mem_get_info()[0] + 4 * MIB)


def test_settings_that_change_no_figure_are_accepted():
    with sw.simulate_cuda():
        configure(
            "backend:native, pinned_use_cuda_host_register:True, pinned_num_register_threads:8,"
            "pinned_max_cached_size_mb:64MB,garbage_collection_threshold:0.6,"
            "release_lock_on_cudamalloc:True,throw_on_cudamalloc_oom:False,"
        )
        new(3)
        assert cuda.memory_reserved() == 20 * MIB


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync"),
        (VARIABLE, "throw_on_cudamalloc_oom:True"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    ],
)
def test_other_settings_are_refused_by_name(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with sw.simulate_cuda(), pytest.raises(NotImplementedError, match=f"not model .*{value}"):
        new(1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("expandable_segments:true", "True or False"),
        ("expandable_segments=True", "name:value"),
        ("expandable_segment:True", "use expandable_segments"),
        ("max_split_size_mb:19", "20 or more"),
        ("max_split_size_mb:30,large_segment_size_mb:40", "40 or more"),
        ("max_split_size_mb:64;expandable_segments:True", "a whole number"),
        ("roundup_power2_divisions:3", "a power of two"),
        ("roundup_power2_divisions:[3:2]", "a power of two"),
        ("roundup_power2_divisions:[4:2", "a power of two"),
        ("garbage_collection_threshold:1", "below 1"),
        ("per_process_memory_fraction:1.1", "from 0 to 1"),
        ("pinned_num_register_threads:256", "128 or less"),
        ("backend:other", "native or"),
    ],
)
def test_a_bad_setting_gets_its_reason(text, reason):
    with pytest.raises(ValueError, match=re.escape(reason)):
        Settings().updated(text)
