"""Where the host waits for the device."""

import pytest
import torch
from waiting import DOES_NOT_WAIT, WAITS, variables

import stridewise as sw
from stridewise.testing import assert_no_syncs

CASES = [(it, True) for it, _ in WAITS] + [(it, False) for it, _ in DOES_NOT_WAIT]


def raises_in_debug_mode(statement):
    names = variables()
    torch.cuda.set_sync_debug_mode("error")
    try:
        exec(statement, names)
    except RuntimeError as error:
        assert "synchronizing" in str(error)
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


@pytest.mark.parametrize(("statement", "waits"), CASES)
def test_the_host_waits_where_torchs_source_says(statement, waits):
    with sw.simulate_cuda() as gpu:
        names = variables()
        before = len(gpu.syncs)
        exec(statement, names)
        assert (len(gpu.syncs) > before) == waits, gpu.syncs
    assert not gpu.races


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no real GPU here")
def test_on_a_real_gpu():
    assert [it for it, waits in CASES if raises_in_debug_mode(it) != waits] == []


def test_a_copy_into_pinned_memory_with_gaps_waits():
    with sw.simulate_cuda() as gpu:
        pinned, x = torch.empty(2, 2).pin_memory(), torch.ones(2, device="cuda")
        pinned[0].copy_(x, non_blocking=True)
        assert not gpu.syncs
        pinned[:, 0].copy_(x, non_blocking=True)
    assert [it.why for it in gpu.syncs] == ["a copy through a temporary"]


def test_the_debug_mode_raises_or_warns():
    with sw.simulate_cuda():
        assert raises_in_debug_mode("s.item()") and not raises_in_debug_mode("s + 1")
        x = torch.ones(1).cuda()
        torch.cuda.set_sync_debug_mode("warn")
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            x.item()
    assert caught[0].filename == __file__


def test_waits_are_counted_by_line_and_a_long_list_is_folded():
    with sw.simulate_cuda() as gpu:
        x = torch.ones(1, device="cuda")
        for _ in range(3):
            x.item()
        exec("x.item()\n" * 20)
    assert (gpu.syncs[0].count, gpu.syncs[0].filename, len(gpu.syncs)) == (3, __file__, 21)
    assert "23 times" in repr(gpu.syncs) and "13 other places" in repr(gpu.syncs)


def test_assert_no_syncs_lists_only_the_waits_of_its_block():
    with sw.simulate_cuda():
        x = torch.ones(1).cuda()
        with assert_no_syncs():
            x + 1
        with pytest.raises(AssertionError, match=r"(?s)1 time:.*item"), assert_no_syncs():
            x.item()
    with pytest.raises(AssertionError, match="blocking copy"), assert_no_syncs():
        torch.ones(1).cuda()


def test_a_tensor_is_still_pinned_in_the_next_block():
    with sw.simulate_cuda():
        cached = torch.zeros(2).pin_memory()
    for value in (1.0, 2.0):
        with sw.simulate_cuda():
            assert cached.is_pinned()
            cached.copy_(torch.full((2,), value, device="cuda"), non_blocking=True)
            torch.cuda.synchronize()
            assert cached.cuda(non_blocking=True).tolist() == [value, value]
        assert cached.tolist() == [value, value]
