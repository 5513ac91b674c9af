"""Every tool sees the work of every thread, and leaves each thread as it found it."""

import _thread
import asyncio
import gc
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing.pool import ThreadPool

import pytest
import torch
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import stridewise as sw
from stridewise._text.frames import frames_of_threads
from stridewise._torch.modes import dispatch_modes, function_modes
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import around
from stridewise.testing import (
    assert_allocates_at_most,
    assert_no_growth,
    assert_no_races,
    assert_no_syncs,
    assert_peak_at_most,
)

MIB = 2**20


def mebibyte(device="cpu"):
    return torch.empty(MIB, dtype=torch.uint8, device=device)


@contextmanager
def a_server(around=nullcontext):
    """A thread that is blocked in C code before the tool starts."""
    jobs, results = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        with around():
            results.put(None)
            while job := jobs.get():
                try:
                    results.put([job()])
                except Exception as error:
                    results.put(error)

    def run(job):
        jobs.put(job)
        if isinstance(result := results.get(timeout=60), Exception):
            raise result
        return result.pop()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    results.get()
    try:
        yield run
    finally:
        jobs.put(None)
        thread.join()


@contextmanager
def an_old_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda job: pool.submit(job).result()


@contextmanager
def an_old_pool_of_multiprocessing():
    with ThreadPool(1) as pool:
        yield pool.apply


@contextmanager
def a_new_thread():
    def run(job):
        with a_server() as run_there:
            return run_there(job)

    yield run


@contextmanager
def a_raw_thread():
    results = queue.SimpleQueue()

    def run(job):
        _thread.start_new_thread(lambda: results.put(job()), ())
        return results.get(timeout=60)

    yield run


def a_thread_of_asyncio():
    return nullcontext(lambda job: asyncio.run(asyncio.to_thread(job)))


@pytest.fixture(
    params=[
        a_server,
        an_old_pool,
        an_old_pool_of_multiprocessing,
        a_new_thread,
        a_raw_thread,
        a_thread_of_asyncio,
    ]
)
def elsewhere(request):
    with request.param() as run:
        yield run


def test_allocations_counts_each_byte_once(elsewhere):
    with sw.allocations() as made:
        elsewhere(lambda: mebibyte().numel())
        mebibyte()
    assert sum(line.nbytes for line in made.lines if not line.in_python) == 2 * MIB


def test_a_tensor_that_is_freed_at_once_counts_in_the_peak(elsewhere):
    with sw.profile("meta") as found:
        elsewhere(lambda: mebibyte("meta").numel())
    assert found.peak_bytes - found.findings.start_bytes == MIB


def test_a_write_and_a_wait_are_seen(elsewhere):
    x = torch.ones(2)
    with sw.writes(x=x) as found:
        elsewhere(lambda: x.add_(1))
    assert [write.operation for write in found] == ["add_"]
    with pytest.raises(AssertionError, match="item"), assert_no_syncs():
        y = torch.ones((), device="cuda")
        elsewhere(y.item)


def test_the_assertions_fail_on_another_threads_work():
    kept = []
    with a_server() as elsewhere:
        with pytest.raises(AssertionError, match="1 MiB"), assert_no_growth() as run:
            for _ in range(4):
                kept.append(elsewhere(mebibyte))
                run.step()
        with pytest.raises(AssertionError, match="GiB"), assert_peak_at_most("1GiB"):
            elsewhere(lambda: torch.empty(2**30, device="meta").numel())
        with pytest.raises(AssertionError, match="Race"), assert_no_races():
            with torch.cuda.stream(torch.cuda.Stream()):
                x = torch.ones(2, device="cuda")
            elsewhere(lambda: x * 2)


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("simulator_first", [True, False])
def test_an_upload_on_another_thread_counts(values, simulator_first):
    x = mebibyte()
    tools = [sw.simulate_cuda(values=values), assert_allocates_at_most(MIB - 1)]
    outer, inner = tools if simulator_first else tools[::-1]
    with a_server() as elsewhere, pytest.raises(AssertionError, match="MiB"), outer, inner:
        elsewhere(lambda: x.cuda().numel())


@pytest.mark.skipif(threading.gettrace() is not None, reason="a debugger has the trace hook")
def test_the_rest_of_the_line_that_was_waiting_is_seen():
    x, numbers, is_ready = torch.ones(2), queue.SimpleQueue(), threading.Event()

    def add(x):
        is_ready.set()
        x += numbers.get()

    thread = threading.Thread(target=add, args=[x])
    thread.start()
    is_ready.wait()
    with sw.writes(x=x) as found:
        numbers.put(1)
        thread.join()
    assert [write.operation for write in found] == ["add_"]


def test_a_debuggers_hook_stays(monkeypatch):
    def debugger(*_):
        return None

    monkeypatch.setattr(threading, "_trace_hook", debugger)
    with a_server() as elsewhere:
        with sw.allocations() as made:
            elsewhere(mebibyte)
        assert made.total_bytes >= MIB and elsewhere(sys.gettrace) is debugger


@pytest.mark.parametrize("recording", [sw.allocations, torch.autograd.profiler.profile])
def test_a_second_recording_in_another_thread_is_refused(recording):
    with a_server() as elsewhere, recording(), pytest.raises(RuntimeError, match="already running"):
        elsewhere(lambda: sw.allocations().__enter__())


def test_an_older_thread_keeps_real_values_until_it_uses_the_gpu(tmp_path):
    with a_server() as elsewhere, sw.simulate_cuda(values=False):
        with sw.profile("cpu") as found:
            elsewhere(lambda: torch.save(torch.full([MIB], 3.0), tmp_path / "real.pt"))
        with pytest.raises(PermissionError):
            elsewhere(lambda: torch.save(torch.ones(2).to("cuda"), tmp_path / "made up.pt"))
    assert found.peak_bytes - found.findings.start_bytes >= 4 * MIB
    assert torch.load(tmp_path / "real.pt").sum() == 3 * MIB


def state():
    return dispatch_modes(), function_modes(), sys.gettrace(), (torch.ones(1) + 1).device


@contextmanager
def default_device():
    torch.set_default_device("meta")
    yield
    torch.set_default_device(None)


SCOPES = {
    "none": nullcontext,
    "inference": torch.inference_mode,
    "default device": default_device,
    "device": lambda: torch.device("meta"),
    "function mode": BaseTorchFunctionMode,
    "dispatch mode": lambda: FlopCounterMode(display=False),
}


@pytest.mark.parametrize("scope", SCOPES.values(), ids=SCOPES)
def test_a_threads_own_with_block_may_cross_the_start_or_the_end(scope):
    def waits():
        return torch.ones((), device="cuda").item()

    with a_server() as elsewhere:
        before = elsewhere(state)
        elsewhere((first := scope()).__enter__)
        with sw.simulate_cuda() as gpu:
            elsewhere(waits)
            elsewhere(lambda end=first.__exit__: end(None, None, None))
            elsewhere(waits)
            elsewhere((second := scope()).__enter__)
            end = second.__exit__  # as a `with` statement looks it up
        elsewhere(lambda: end(None, None, None))
        assert elsewhere(state) == before
    assert sum(sync.count for sync in gpu.syncs) == 2


def test_a_thread_that_does_not_use_torch_changes_nothing():
    stop = threading.Event()

    def tick():
        while not stop.wait(0.001):
            pass

    thread = threading.Thread(target=tick)
    thread.start()
    x = torch.ones(4)
    try:
        with assert_allocates_at_most(0):
            stop.wait(0.005)
        with assert_no_growth() as run:
            for _ in range(3):
                x.neg_()
                stop.wait(0.003)
                run.step()
    finally:
        stop.set()
        thread.join()


def test_a_thread_finishes_a_patched_call_after_the_simulation_has_ended():
    inside, ended = threading.Event(), threading.Event()

    def stand_in(_):
        inside.set()
        ended.wait()
        return active.require()

    *_, patched = around("time.monotonic")(stand_in)
    with ThreadPoolExecutor(1) as pool:
        with sw.simulate_cuda():
            call = pool.submit(patched)
            inside.wait()
        ended.set()
        assert call.result().machine.is_closed


def test_no_garbage_is_collected_while_the_frames_of_threads_are_listed(monkeypatch):
    monkeypatch.setattr(sys, "_current_frames", lambda: {0: gc.isenabled()})
    assert frames_of_threads() == {0: False} and gc.isenabled()
