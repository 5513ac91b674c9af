"""Collectives: their values, their stream, and what they keep alive.

The errors and the lifetimes are those of torch 2.14.1 on the null GPU.
"""

import os
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.multiprocessing as mp

import stridewise as sw
from stridewise.checks.streams import on_every_rank
from stridewise.cuda.adapter.ranks.store import empty_store

MIB = 2**20
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@contextmanager
def job(ranks=2, backend="nccl", **options):
    with sw.simulate_cuda(ranks=ranks, **options) as gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(backend)
        yield gpu


def ones(*shape):
    return torch.ones(shape, device="cuda")


def test_a_block_is_rank_0_and_leaves_nothing_behind():
    before = dict(os.environ)
    with job(8):
        assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (0, 8, "nccl")
        assert torch.cuda.device_count() == 8
    assert not dist.is_initialized() and dict(os.environ) == before
    with pytest.raises(ValueError, match="whole number"), sw.simulate_cuda(ranks=0):
        pass


@pytest.mark.parametrize("values", [True, False])
def test_the_other_ranks_give_what_we_give_and_a_note_says_so(values):
    with job(4, values=values) as gpu:
        dist.all_reduce(total := torch.tensor([1, 2]).cuda())
        dist.all_gather_into_tensor(gathered := total.new_empty(8), total)
        dist.all_gather_object(objects := [None] * 4, "x" * 50_000)
        assert (gathered.tolist(), objects) == ([4, 8] * 4, ["x" * 50_000] * 4)
        with pytest.raises(NotImplementedError, match="broadcast from rank 3"):
            dist.broadcast(total, 3)
    assert "assumed to give the same values" in " ".join(gpu.notes)


def test_a_program_can_say_what_the_other_ranks_hold():
    with job(3) as gpu:
        gpu.other_ranks_hold(lambda rank, ours: ours + 10 * rank)
        dist.all_reduce(total := ones(2))
        dist.broadcast(received := ones(1), 2)
        assert (total.tolist(), received.item()) == ([33, 33], 21)
        gpu.other_ranks_hold(lambda rank, ours: torch.ones(5))
        with pytest.raises(RuntimeError, match="rank 1 gives 5 elements"):
            dist.all_reduce(total)
    assert not gpu.notes


def everything(rank, gpu):
    own, results = torch.arange(3.0).cuda() + 10 * rank, {}

    def run(name, collective, output):
        collective(output)
        results[name] = (torch.cat(output) if isinstance(output, list) else output).tolist()

    run("max", lambda out: dist.all_reduce(out, dist.ReduceOp.MAX), own.clone())
    run("mean", lambda out: dist.all_reduce(out, dist.ReduceOp.AVG), own.clone())
    run("reduce", lambda out: dist.reduce(out, 1), own.clone())
    run("broadcast", lambda out: dist.broadcast(out, 2), own.clone())
    run("uneven", lambda out: dist.all_gather(out, own[:rank]), [ones(n) for n in range(3)])
    run("part of sum", lambda out: dist.reduce_scatter_tensor(out, own), ones(1))
    run("part of list", lambda out: dist.reduce_scatter(out, list(own.split(1))), ones(1))
    run("all to all", lambda out: dist.all_to_all_single(out, own), ones(3))
    run("scatter", lambda out: dist.scatter(out, [*own.split(1)] * (rank == 2) or None, 2), ones(1))
    results["functional"] = functional.all_reduce(own, "sum", dist.group.WORLD).cpu().tolist()
    pair = dist.new_group([0, 2])
    if rank != 1:
        run("pair", lambda out: dist.all_reduce(out, group=pair), own.clone())
    dist.all_gather_object(objects := [None] * 3, "a" * rank)
    dist.barrier()
    assert not gpu.races and objects == ["", "a", "aa"]
    return results


def test_every_collective_gives_what_real_ranks_would():
    first, second, _ = on_every_rank(3, everything)
    assert first["pair"] == [20, 22, 24] and first["reduce"] == [0, 1, 2]
    assert second == {
        **dict.fromkeys(["max", "broadcast"], [20, 21, 22]),  # noqa: RUF024
        **dict.fromkeys(["reduce", "functional"], [30, 33, 36]),  # noqa: RUF024
        **dict.fromkeys(["part of sum", "part of list"], [33]),  # noqa: RUF024
        "mean": [10, 11, 12],
        "uneven": [10, 20, 21],
        "all to all": [1, 11, 21],
        "scatter": [21],
    }


def test_a_check_is_told_if_one_rank_skips_a_collective():
    with pytest.raises(AssertionError, match="all_reduce on rank 1, but rank 0 calls none"):
        on_every_rank(2, lambda rank, _: rank and dist.all_reduce(ones(1)))


def elsewhere(use):
    with torch.cuda.stream(torch.cuda.Stream()):
        use()


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize(
    ("afterwards", "kind"),
    [
        (lambda work, x, out: out.sum(), "RAW"),
        (lambda work, x, out: x.zero_(), "WAR"),
        (lambda work, x, out: (elsewhere(work.wait), out.sum()), "RAW"),
        (lambda work, x, out: (work.get_future().value(), out.sum()), "RAW"),
        (lambda work, x, out: (dist.all_reduce(ones(1)), out.sum()), "RAW"),
        (lambda work, x, out: x.sum(), None),
        (lambda work, x, out: (work.wait(), x.zero_(), out.sum()), None),
        (lambda work, x, out: work.get_future().then(lambda _: out * 2).wait().sum(), None),
        (lambda work, x, out: (torch.cuda.synchronize(), out.sum()), None),
    ],
)
def test_using_a_tensor_before_the_wait_is_a_race(afterwards, kind, values):
    with job(values=values) as gpu:
        x, out = ones(2), ones(4)
        afterwards(dist.all_gather_into_tensor(out, x, async_op=True), x, out)
    assert [race.kind for race in gpu.races] == [kind] * bool(kind)
    assert not kind or "Call wait() on that handle" in " ".join(repr(gpu.races).split())


def test_an_early_read_gets_the_old_values_and_a_wait_does_not_stop_the_cpu():
    with job() as gpu:
        work = dist.all_reduce(x := ones(1), async_op=True)
        early = x * 1
        work.wait()
        assert not gpu.syncs
        assert (early.item(), x.item()) == (1, 2)
    assert "collective's stream" in sw.show(gpu).svg.replace("&#x27;", "'")


def test_torchs_fake_backend_needs_no_ranks():
    with sw.simulate_cuda() as gpu:
        dist.init_process_group("fake", store=empty_store(), rank=0, world_size=8)
        dist.all_reduce(x := ones(1), async_op=True)
        x.div_(8)
    assert len(gpu.races) == 1


def test_what_a_collective_keeps_alive():
    def mib():
        return torch.cuda.memory_allocated() // MIB

    with job(values=False):
        work = dist.all_gather([ones(MIB), ones(MIB)], ones(MIB), async_op=True)
        assert mib() == 20
        work.wait()
        assert mib() == 8
        del work
        dist.all_reduce(ones(MIB), async_op=True)
        torch.cuda.synchronize()
        assert mib() == 4
        dist.all_reduce(ones(MIB))
        assert mib() == 0


def test_a_strided_tensor_gets_torchs_error_or_a_finding():
    with job() as gpu:
        columns = torch.arange(8.0).cuda().view(2, 4).t()
        with pytest.raises(ValueError, match="Tensors must be contiguous"):
            dist.all_reduce(columns)
        dist.all_gather([columns.clone(), columns.clone()], ones(4, 2))
        assert "not contiguous" not in repr(gpu.notes)
        dist.reduce_scatter_tensor(part := ones(2, 2), columns)
        assert part.tolist() == [[0, 2], [4, 6]] != (2 * columns[:2]).tolist()
    assert "reduce_scatter got a tensor that is not contiguous" in " ".join(gpu.notes)


def test_a_cpu_tensor_needs_gloo():
    with (
        job(),
        pytest.raises(RuntimeError, match="No backend type associated with device type cpu"),
    ):
        dist.all_reduce(torch.ones(1))
    with job(backend="cpu:gloo,cuda:nccl"):
        dist.all_reduce(x := torch.ones(2, 2).t())
    assert x.sum() == 8


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (lambda: torch.ones(1).cuda(), "before it calls torch.cuda.set_device"),
        (lambda: torch.ones(1, device="cuda"), "before it calls torch.cuda.set_device"),
        (lambda: (torch.cuda.set_device(0), torch.ones(1).to("cuda:0")), 'names "cuda:0"'),
        (lambda: torch.device("cuda:0"), 'names "cuda:0"'),
        (lambda: (torch.cuda.set_device(0), torch.ones(1).cuda()), ""),
        (lambda: torch.ones(1).to(f"cuda:{os.environ['LOCAL_RANK']}"), ""),
        (lambda: (dist.device_mesh.init_device_mesh("cuda", (2,)), ones(1)), ""),
    ],
)
def test_a_note_says_if_every_rank_would_use_gpu_0(start, said):
    with sw.simulate_cuda(ranks=2) as gpu:
        start()
    assert said in " ".join(gpu.notes) and bool(said) == bool(gpu.notes)


def test_what_is_not_simulated_is_refused_by_name():
    with job(4):
        for use, name in (
            (lambda: dist.send(ones(1), 1), "pipeline stages"),
            (lambda: ones(1).to(1), "the GPU of another rank"),
            (lambda: mp.spawn(print, nprocs=8), "ranks=8"),
        ):
            with pytest.raises(NotImplementedError, match=name):
                use()
    with sw.simulate_cuda(), pytest.raises(NotImplementedError, match="--ranks 2"):
        dist.init_process_group("nccl", "tcp://127.0.0.1:1", rank=0, world_size=2)


def test_a_job_needs_no_hash_store_which_windows_lacks(monkeypatch):
    monkeypatch.delattr(dist, "HashStore", raising=False)
    with sw.simulate_cuda(ranks=2):
        dist.init_process_group("nccl")
        store = dist.distributed_c10d._get_default_store()
        store.set("name", "run 1")
        assert (store.get("name"), store.add("n", 2), store.add("n", 3)) == (b"run 1", 2, 5)
        with pytest.raises(NotImplementedError, match="another rank"):
            store.get("theirs")
