"""No assertion passes on work that it did not see: on another device, or in borrowed memory."""

import sys
from functools import lru_cache
from types import ModuleType

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import stridewise as sw
from stridewise.testing import (
    assert_allocates_at_most,
    assert_no_growth,
    assert_no_races,
    assert_no_syncs,
    assert_peak_at_most,
    assert_unchanged,
)

GIB = 2**30


def gibibytes(count, device):
    """On the CPU, nothing is written, so it needs no RAM."""
    return torch.empty(count * GIB, dtype=torch.uint8, device=device)


def faked(device):
    with FakeTensorMode():
        return torch.empty(4, device=f"{device}:0")


@pytest.mark.parametrize(("large", "small"), [("meta", "cpu"), ("cpu", "cuda"), ("meta", "cuda")])
def test_the_limit_holds_for_each_device_unless_one_is_named(large, small):
    def work():
        return torch.ones(4, device=small) + 1, gibibytes(2, large).numel()

    with sw.simulate_cuda():
        with pytest.raises(AssertionError, match="2 GiB"), assert_peak_at_most("1GiB"):
            work()
        with assert_peak_at_most("1GiB", device=small):
            work()


def test_older_tensors_on_the_cpu_do_not_count_against_the_gpu():
    dataset = gibibytes(2, "cpu")
    with sw.simulate_cuda(), assert_peak_at_most("1GiB"):
        dataset[:4].clone().cuda()


@pytest.mark.parametrize("device", ["mps", "xpu", "cuda:7"])
def test_a_named_accelerator_with_no_tensors_is_refused(device):
    with pytest.raises(RuntimeError, match="No tensor was on"), sw.profile(device):
        torch.ones(4)
    with pytest.raises(RuntimeError, match="No tensor was on"), assert_peak_at_most(0, device):
        torch.ones(4)


def test_tensors_on_mps_are_counted():
    with FakeTensorMode():
        with sw.profile("mps") as found:
            gibibytes(1, "mps:0")
        with sw.allocations() as made:
            gibibytes(1, "mps:0")
    assert found.peak_bytes - found.findings.start_bytes == made.total_bytes == GIB


@pytest.mark.parametrize(
    "borrow",
    [
        torch.from_numpy,
        torch.as_tensor,
        torch.from_dlpack,
        lambda array: torch.frombuffer(array, dtype=torch.uint8),
    ],
)
def test_a_tensor_on_borrowed_memory_counts(borrow):
    kept = []
    with pytest.raises(AssertionError, match="1 MiB in each"), assert_no_growth() as run:
        for _ in range(3):
            kept.append(borrow(np.empty(2**20, np.uint8)))
            run.step()


class Hiding(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return cls(func(args[0].inner))


def test_a_tensor_that_hides_its_memory_is_refused_or_counted():
    x = Hiding(torch.ones(2**18))
    with pytest.raises(RuntimeError, match=r"cannot judge.*Hiding"), assert_peak_at_most("1024GiB"):
        x.neg()
    with pytest.raises(AssertionError, match="1 MiB"), assert_allocates_at_most(2**19):
        x.neg()


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_a_write_to_a_tensor_with_no_values_is_a_change(device):
    with sw.simulate_cuda(values=False):
        x = torch.ones(4, device=device)
        with assert_unchanged(x=x):
            x.data.neg()
        with pytest.raises(AssertionError, match="zero_"), assert_unchanged(x=x):
            x.data[1:].zero_()


@pytest.mark.parametrize("assertion", [assert_no_races, assert_no_syncs])
def test_a_block_that_does_not_use_the_gpu_is_refused(assertion):
    with sw.simulate_cuda():
        earlier = torch.ones(2, device="cuda")
    for work in (int, lambda: torch.ones(2).pin_memory().sum().item(), earlier.neg):
        with pytest.raises(RuntimeError, match="nothing in it ran"), assertion():
            work()


def test_a_block_inside_a_simulation_may_only_keep_a_tensor_of_the_gpu():
    with sw.simulate_cuda():
        loss, kept = torch.ones((), device="cuda"), []
        for work in (lambda: kept.append(loss), loss.detach):
            with assert_no_syncs():
                work()
        with pytest.raises(RuntimeError, match="nothing in it ran"), assert_no_syncs():
            torch.ones(()).item()


@pytest.mark.parametrize("device", ["mps", "xpu"])
def test_the_simulator_hides_and_refuses_another_accelerator(device, monkeypatch):
    x = faked(device)
    for module in (torch.backends.mps, torch.mps, torch.xpu):
        monkeypatch.setattr(module, "is_available", lambda: True)
    with sw.simulate_cuda():
        assert not any(it.is_available() for it in (torch.backends.mps, torch.mps, torch.xpu))
        for work in (
            lambda: torch.ones(2, device=device),
            lambda: torch.nn.Linear(2, 2).to(device),
            lambda: torch.ones(2).cuda().to(device),
            lambda: torch.cat([x, x]),
            x.cuda,
        ):
            with pytest.raises(NotImplementedError, match=device):
                work()
    assert torch.backends.mps.is_available()


def test_a_refusal_that_the_program_catches_still_fails_the_assertion():
    x = faked("mps")
    with pytest.raises(RuntimeError, match=r"cannot judge.*mps"), assert_no_syncs():
        torch.ones(2, device="cuda")
        with pytest.raises(NotImplementedError):
            x.sum()


def test_a_library_does_not_remember_a_device_across_the_start_or_the_end(monkeypatch):
    library = ModuleType("transformers.utils.import_utils")
    library.is_torch_mps_available = lru_cache(lambda: torch.backends.mps.is_available())
    monkeypatch.setitem(sys.modules, library.__name__, library)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert library.is_torch_mps_available()
    with sw.simulate_cuda():
        assert not library.is_torch_mps_available()
    assert library.is_torch_mps_available()
