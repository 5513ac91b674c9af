"""Launchers, and `--ranks`."""

from pathlib import Path

import pytest

from stridewise.cli import main
from stridewise.cuda.cards import CONTEXT
from stridewise.cuda.world import NCCL

WEIGHT = 4 * 2**20
SPAWNED = """
import torch, torch.distributed as dist, torch.multiprocessing as mp
def work(rank, size):
    dist.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=rank, world_size=size)
    {start}
    handle = dist.all_reduce(x := torch.ones({elements}, device="cuda"), async_op=True)
    x.div_(size)
if __name__ == "__main__":
    mp.spawn(work, (torch.cuda.device_count(),), nprocs=torch.cuda.device_count())
"""
SHARDED = """
import os, torch
from torch.distributed.fsdp import fully_shard
torch.distributed.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
model = torch.nn.Sequential(*(torch.nn.Linear(16384, 16384, bias=False) for _ in range(16)))
for part in (*model, model):
    fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(2):
    model(torch.ones(2, 16384, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.slow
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


def test_a_launchers_own_number_of_ranks_counts_and_nccl_gets_room(fit):
    Path("worker.py").write_text(SHARDED)
    result = fit(None, arguments=["torchrun", "--nnodes=2", "--nproc_per_node=8", "worker.py"])
    assert result.code == 0 and "on each of 16 GPUs" in result.answer
    assert result.json["by_kind"]["optimizer state"] == pytest.approx(2 * 2**30, rel=1e-4)
    assert result.json["ranks"] == 16
    assert result.json["needed_bytes"] >= result.json["peak_bytes"] + CONTEXT + NCCL
    assert "allowance for the buffers of NCCL" in result.text and "race" not in result.text


def test_simulate_finds_a_missing_wait_in_a_spawned_worker(project, capfd):
    Path("t.py").write_text(SPAWNED.format(start="torch.cuda.set_device(rank)", elements=4))
    Path("t.py").write_text(Path("t.py").read_text() + "open('best.pt', 'w').write('made up')")
    before = Path("best.pt").read_bytes()
    assert main(["simulate", "--ranks", "4", "t.py"]) == 1
    said = " ".join(capfd.readouterr().out.split())
    assert "t.py:7 x.div_(size)" in said and "assumed to give the same values" in said
    assert Path("best.pt").read_bytes() == before


@pytest.mark.slow
def test_ranks_that_share_gpu_0_get_no_fits(fit):
    result = fit(SPAWNED.format(start="", elements=2**30), "--ranks", "8")
    assert result.answer == "Cannot tell: every rank would use GPU 0, at train.py:6."


@pytest.mark.slow
def test_a_script_with_no_group_is_told_that_ranks_change_nothing(fit):
    result = fit("import torch; torch.ones(1).to(0)", "--ranks", "8")
    assert result.code == 0 and "made no process group" in result.text


@pytest.mark.slow
def test_the_advice_tries_more_ranks(fit):
    result = fit(SHARDED, "--ranks", "2", "--advise", card=("--gpu", "t4"))
    rows = {row["ranks"]: row for row in result.json["advice"] if "ranks" in row["remedy"]}
    assert rows[4]["verdict"] == "does_not_fit" and rows[16]["remedy"] == "more ranks (16)"
    by_hand = fit(SHARDED, "--ranks", "16", card=("--gpu", "t4"))
    assert (by_hand.code, by_hand.json["needed_bytes"]) == (0, rows[16]["needed_bytes"])


@pytest.mark.parametrize(
    ("command", "words"), [("python", "Leave out `python`"), ("deepspeed", "not simulated")]
)
def test_other_commands_are_explained(fit, command, words):
    assert words in fit(None, arguments=[command, "train.py"]).errors
