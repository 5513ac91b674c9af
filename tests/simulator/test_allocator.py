"""The caching allocator, as a program sees it through torch's own functions."""

import pickle
import random
import subprocess
import sys

import pytest
import torch
from commands import run_module
from torch import cuda
from torch.cuda import _memory_viz, memory_allocated

import stridewise as sw
from stridewise.trace import snapshots
from stridewise.trace.replay import replay

MIB = 2**20


def new(mib):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize(
    ("mib", "allocated", "reserved"),
    [(0, 0, 0), (1, 1, 2), (1.5, 1.5, 20), (9.5, 9.5, 20), (10.5, 10.5, 12), (11, 12, 12)],
)
def test_segment_sizes_and_splitting(mib, allocated, reserved):
    with sw.simulate_cuda():
        _kept = new(mib)
        assert (cuda.memory_allocated() / MIB, cuda.memory_reserved() / MIB) == (
            allocated,
            reserved,
        )


def test_the_best_fit_is_taken_and_neighbours_merge():
    with sw.simulate_cuda():
        a, b, c, d, _e = new(4), new(2), new(3), new(2), new(2)
        start, gap = a.data_ptr(), c.data_ptr()
        del a, c
        assert new(3).data_ptr() == gap == start + 6 * MIB
        del b, d
        assert new(11).data_ptr() == start and cuda.memory_reserved() == 20 * MIB


def test_a_small_tensor_keeps_a_large_segment():
    with sw.simulate_cuda():
        new(24)
        lasting = new(2)
        cuda.empty_cache()
        assert cuda.memory_stats()["inactive_split_bytes.large_pool.current"] == 22 * MIB
        del lasting
        cuda.empty_cache()
        assert (cuda.memory_reserved(), cuda.max_memory_reserved()) == (0, 24 * MIB)


def test_max_split_size_keeps_large_blocks_whole(monkeypatch):
    with sw.simulate_cuda(memory="200MiB"):
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:50")
        new(100)
        _small = new(30)
        assert cuda.memory_reserved() == 130 * MIB
        assert new(90).untyped_storage().nbytes() == 90 * MIB
        assert cuda.max_memory_allocated() == 130 * MIB
        new(150)  # the oversize block is too small for this, so torch empties the whole cache
        assert (cuda.memory_reserved(), cuda.memory_stats()["num_alloc_retries"]) == (180 * MIB, 1)


def test_addresses_are_the_simulated_ones():
    with sw.simulate_cuda():
        x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        assert x.data_ptr() == x.untyped_storage().data_ptr() == y.data_ptr() - 512
        assert x[1:].data_ptr() == x.data_ptr() + 4
        assert sw.shares_memory(x, x[1:]) and not sw.shares_memory(x, y)


def test_a_full_device_releases_its_cache_and_then_raises():
    with sw.simulate_cuda(memory="100MiB"):
        new(60)
        kept = new(80)
        assert cuda.memory_stats()["num_alloc_retries"] == 1
        assert cuda.mem_get_info() == (20 * MIB, 100 * MIB)
        with pytest.raises(torch.OutOfMemoryError) as raised:
            kept + 1
        assert str(raised.value).startswith(
            "CUDA out of memory. Tried to allocate 80.00 MiB. GPU 0 has a total capacity of 100.00 "
            "MiB of which 20.00 MiB is free. Including non-PyTorch memory, this process has 80.00 "
            "MiB memory in use. Of the allocated memory 80.00 MiB is allocated by PyTorch, and 0 "
            "bytes is reserved by PyTorch but unallocated."
        )
        assert new(20).is_cuda and cuda.memory_stats()["num_ooms"] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.zeros(2**40, device="cuda"),
        lambda x: x[:, None] * x.expand(2**10, 1, -1),
        lambda x: torch.zeros(1).expand(2**40).cuda(),
    ],
)
def test_a_tensor_too_large_for_the_host_too_gets_the_gpus_error(make):
    with (
        sw.simulate_cuda(memory=2**30),
        pytest.raises(torch.OutOfMemoryError, match=r"4096\.00 GiB"),
    ):
        make(torch.zeros(2**15, device="cuda"))


def test_a_full_device_waits_for_held_blocks():
    with sw.simulate_cuda(memory="30MiB") as gpu:
        side = cuda.Stream()
        for _ in range(3):
            x = new(20)
            side.wait_stream(cuda.current_stream())
            with cuda.stream(side):
                x.fill_(1)
            x.record_stream(side)
            del x
        assert cuda.memory_stats()["num_alloc_retries"] == 2 and not gpu.races


def test_the_memory_fraction_is_a_limit_too():
    with sw.simulate_cuda(memory="100MiB"):
        cuda.set_per_process_memory_fraction(0.25)
        with pytest.raises(cuda.OutOfMemoryError, match=r"25\.00 MiB allowed"):
            new(30)


@pytest.mark.parametrize("memory", ["lots", 0, -1, "24 GiBs", True])
def test_a_bad_size_is_named(memory):
    with pytest.raises(ValueError, match="24GiB"), sw.simulate_cuda(memory=memory):
        pass


def test_every_spelling_gives_the_same_number():
    with sw.simulate_cuda():
        _kept = new(1)
        spellings = [memory_allocated, cuda.memory_allocated, cuda.memory.memory_allocated]
        spellings += [torch.accelerator.memory_allocated, torch.accelerator.memory.memory_allocated]
        assert {function(it) for function in spellings for it in (None, 0, "cuda")} == {MIB}
        assert "1024 KiB" in cuda.memory_summary()
        new(1)
        cuda.memory.reset_peak_memory_stats()
        assert torch.accelerator.max_memory_allocated() == MIB
        assert cuda.memory.mem_get_info() == torch.accelerator.get_memory_info()
    assert memory_allocated() == 0


def random_use(seed, steps):
    pick, streams, alive = random.Random(seed), [cuda.current_stream(), cuda.Stream()], {}
    for _ in range(steps):
        with cuda.stream(pick.choice(streams)):
            alive[pick.randrange(8)] = x = new(pick.choice([0.01, 0.3, 1.2, 3, 11]) * pick.random())
            cuda._sleep(10**5)
        x.record_stream(pick.choice(streams))
        if pick.random() < 0.05:
            cuda.empty_cache()
    return alive


@pytest.fixture
def dumped(tmp_path):
    """A recording that begins mid-run."""
    with sw.simulate_cuda():
        _before = random_use(0, 20)
        cuda.memory._record_memory_history(max_entries=10_000)
        _during = random_use(1, 100)
        del _before
        cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
        snapshot = cuda.memory._snapshot()
        assert sum(it["allocated_size"] for it in snapshot["segments"]) == cuda.memory_allocated()
        assert sum(it["total_size"] for it in snapshot["segments"]) == cuda.memory_reserved()
    return tmp_path / "snapshot.pickle"


def test_torchs_viewer_opens_what_is_dumped(dumped):
    snapshot = pickle.loads(dumped.read_bytes())
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    assert "cudaMalloc" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot) and _memory_viz.segment_plot(snapshot)
    first = next(it for it in snapshot["device_traces"][0] if it["action"] == "alloc")
    assert [frame["name"] for frame in first["frames"][:2]] == ["new", "random_use"]


def test_a_replay_predicts_each_address_and_counts_a_miss(dumped):
    [recording] = snapshots.read(dumped)
    assert (replay(recording).predicted, replay(recording).allocations) == (100, 100)
    last = next(it for it in reversed(recording.events) if it.action == "alloc")
    segment = last._replace(action=snapshots.Action.RESERVE, address=2**50, nbytes=2 * MIB)
    recording.events.extend([segment, last._replace(address=2**50 + 512, nbytes=512)])
    assert (replay(recording).predicted, replay(recording).allocations) == (100, 101)


class Runs:
    def __reduce__(self):
        return exec, ("raise SystemExit(7)",)


@pytest.mark.parametrize("content", [None, b"", b"text", pickle.dumps([1]), pickle.dumps(Runs())])
def test_the_replay_command(dumped, course, content):
    if content is not None:
        dumped.write_bytes(content)
    program = [sys.executable, course.root / "tools" / "replay.py", dumped]
    done = subprocess.run(program, capture_output=True, text=True)
    if content is None:
        assert done.returncode == 0 and "100 of 100 addresses" in done.stdout
    else:
        assert done.returncode == 2 and "not a memory snapshot" in done.stderr


def test_the_simulate_command_takes_a_size(tmp_path):
    (script := tmp_path / "big.py").write_text("import torch\ntorch.ones(2**30, device='cuda')")
    done = run_module("stridewise", "simulate", "--memory", "1GiB", script)
    assert done.returncode == 2 and "Tried to allocate 4.00 GiB" in done.stderr


def test_large_results_keep_their_values_while_the_cache_is_trimmed():
    with sw.simulate_cuda() as gpu:
        kept = [torch.full((1000,), 3.0, device="cuda")]
        for rows in range(600, 2400, 300):
            x = torch.ones(rows, 2048, device="cuda") @ torch.eye(2048, device="cuda")[:, :64]
            kept.append((torch.ones(rows, 4096, device="cuda") * x[0, 0]).sum())
        assert [it.max().item() for it in kept] == [3, *(4096 * n for n in range(600, 2400, 300))]
    assert not gpu.races
