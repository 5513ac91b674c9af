"""Where the host waits for the device."""

from contextlib import suppress

import driver
import pytest
import torch
import waiting
import waiting_samples

import stridewise as sw
from stridewise.testing import assert_no_syncs

CONFIRMED = dict.fromkeys(waiting.WAITS, True) | dict.fromkeys(waiting.DOES_NOT_WAIT, False)
CASES = CONFIRMED | dict.fromkeys(waiting.WAITS_BY_THE_SOURCE, True)
CASES |= dict.fromkeys(waiting.DOES_NOT_WAIT_BY_THE_SOURCE, False)
NEED_VALUES = ("unique(dim", "lstsq", "SGD, x, fused", "Adagrad, x, fused")
UNSEEN_BY_DEBUG_MODE = {
    "x.unique(dim=0)",
    "x.new_zeros(3000).mode()",
    'x.T.to("cpu", torch.half, non_blocking=True)',
}


def raises_in_debug_mode(statement):
    names = waiting.variables()
    torch.cuda.set_sync_debug_mode("error")
    try:
        exec(statement, names)
    except RuntimeError as error:
        assert "synchronizing" in str(error)
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", [True, False])
def test_the_host_waits_where_torch_does(values):
    got = {}
    with sw.simulate_cuda(values=values) as gpu:
        for statement in CASES:
            names = waiting.variables()
            before = sum(sync.count for sync in gpu.syncs)
            try:
                exec(statement, names)
            except NotImplementedError:
                assert not values and any(name in statement for name in NEED_VALUES), statement
            else:
                got[statement] = sum(sync.count for sync in gpu.syncs) > before
    assert [statement for statement, waits in got.items() if waits != CASES[statement]] == []
    assert not gpu.races


@pytest.mark.skipif(not "2.13" <= torch.__version__ < "2.15", reason="recorded on 2.13 and 2.14")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", [True, False])
def test_torchs_samples_wait_as_on_the_null_gpu(values):
    """With no values, an operator that never waits takes the same path, and a slower one."""
    recorded = waiting_samples.recorded()
    lines = [line for line, letters in recorded.items() if values or "W" in letters]
    with sw.simulate_cuda(values=values) as gpu:
        got = {line: waiting_samples.in_simulator(line, gpu) for line in lines}
    assert len(lines) > 50
    assert [line for line in lines if not waiting_samples.agree(recorded[line], got[line])] == []


@pytest.mark.skipif(not driver.IS_NULL_GPU, reason="this is not the null GPU")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("statement", "waits"), CONFIRMED.items())
def test_on_the_null_gpu(statement, waits):
    names = waiting.variables()
    # After a wait, torch may reject what it has read, because no kernel has written it.
    with suppress(*[Exception] * waits), driver.logged() as calls:
        exec(statement, names)
    assert driver.blocks(calls) == waits


@pytest.mark.skipif(
    not torch.cuda.is_available() or driver.IS_NULL_GPU, reason="there is no real GPU here"
)
def test_on_a_real_gpu():
    """The debug mode misses a wait inside Thrust, and the driver's own wait for pageable memory."""
    raising = {statement for statement in CASES if raises_in_debug_mode(statement)}
    assert [statement for statement in raising if not CASES[statement]] == []
    assert {statement for statement in CASES if CASES[statement]} - raising <= UNSEEN_BY_DEBUG_MODE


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


def test_which_downloads_into_pinned_memory_are_direct():
    with sw.simulate_cuda() as gpu:
        x = torch.ones(2, 2, device="cuda")
        torch.empty(2, 2).pin_memory().copy_(x[0], non_blocking=True)
        torch.empty(2, 2).pin_memory().T.copy_(x.T, non_blocking=True)
        assert not gpu.syncs
        torch.empty(2, 2).half().pin_memory().T.copy_(x.T, non_blocking=True)
        assert gpu.syncs
