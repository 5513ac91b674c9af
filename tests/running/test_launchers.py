"""Launchers, and torch.distributed, with one process."""

import gc
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

from stridewise.cuda.adapter.simulation import simulating
from stridewise.running.inside import launchers, one_process

WEIGHT = 4 * 2**20


@pytest.fixture
def job():
    with (
        simulating(None, None, has_values=False),
        launchers.in_this_process(print),
        one_process.as_the_whole_job(),
    ):
        yield
        if dist.is_initialized():
            dist.destroy_process_group()
        gc.collect()


def test_torchrun_runs_its_one_worker_on_the_simulated_gpu(fit):
    Path("site-packages").mkdir()  # a library's own script is the user's code too
    Path("site-packages/helper.py").write_text(
        "import torch\nones = lambda n: torch.ones(n).cuda()"
    )
    Path(worker := "site-packages/worker.py").write_text(
        "import os, sys, torch, helper\n"
        "torch.distributed.init_process_group('nccl')\n"
        "x = helper.ones(int(sys.argv[1])).to(int(os.environ['LOCAL_RANK']))\n"
        "torch.distributed.all_reduce(x)\n"
    )
    result = fit(None, arguments=["torchrun", "--nproc_per_node=1", worker, str(2**20)])
    assert (result.code, result.json["peak_bytes"]) == (0, WEIGHT)
    assert "NCCL" in result.text
    assert "worker.py:3" in result.text


def test_a_module_moves_to_a_gpu_by_its_number(job):
    assert torch.nn.Linear(2, 2).to(0).weight.is_cuda
    with pytest.raises(NotImplementedError, match="a second GPU"):
        torch.nn.Linear(2, 2).to(device=1)


def test_spawn_calls_its_one_worker_here(job):
    seen = []
    mp.spawn(lambda rank, word: seen.append((rank, word)), args=("hello",))
    assert mp.spawn(seen.append, join=False).join()
    assert seen == [(0, "hello"), 0]


def test_more_processes_are_refused_by_name(job):
    from torch.distributed import run

    with pytest.raises(NotImplementedError, match="spawn with 2 processes"):
        mp.spawn(print, nprocs=2)
    with pytest.raises(NotImplementedError, match="torchrun with 4 processes"):
        run.main(["--nproc_per_node=4", "worker.py"])
    with pytest.raises(NotImplementedError, match="distributed with 2 processes"):
        dist.init_process_group("nccl", rank=0, world_size=2)


def test_a_collective_of_one_process_copies(job):
    dist.init_process_group("nccl", rank=0, world_size=1)
    ids, objects = torch.arange(3).cuda(), [None]
    gathered = torch.zeros_like(ids)
    dist.all_gather([gathered], ids)
    dist.all_gather_object(objects, "hello")
    dist.barrier()
    assert (gathered.tolist(), objects) == ([0, 1, 2], ["hello"])


@pytest.mark.parametrize(("gives_views", "copies"), [(False, 3), (True, 2)])
def test_ddp_holds_a_copy_of_the_gradients_unless_they_are_views(job, gives_views, copies):
    dist.init_process_group("nccl", rank=0, world_size=1)
    layer = torch.nn.Linear(1024, 1024, bias=False).to(0)
    model = DistributedDataParallel(layer, [0], gradient_as_bucket_view=gives_views)
    for _ in range(3):
        model.zero_grad()
        model(torch.ones(1, 1024, device="cuda")).sum().backward()
    assert torch.cuda.memory_allocated() == copies * WEIGHT


@pytest.mark.parametrize(
    ("command", "words"), [("python", "Leave out `python`"), ("deepspeed", "not simulated")]
)
def test_other_commands_are_explained(fit, command, words):
    assert words in fit(None, arguments=[command, "train.py"]).errors
