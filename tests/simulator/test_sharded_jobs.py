"""DDP, FSDP and tensor parallelism: their memory, against the null GPU's, and no false race."""

import json
import tempfile

import pytest
import sharded_jobs
import torch
import torch.distributed as dist
import torch.distributed.checkpoint
from operator_cases import DATA, installed_version
from sharded_jobs import JOBS, RANKS
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import stridewise as sw
from stridewise.checks.streams import on_every_rank
from stridewise.cuda.adapter import active

RECORDED = json.loads((DATA / "ranks.json").read_text()).get(installed_version())
QUICK = ("ddp with views", "fsdp1", "fsdp2")
EACH_JOB = [pytest.param(job, marks=[] if job in QUICK else [pytest.mark.slow]) for job in JOBS]
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


@pytest.mark.skipif(not RECORDED, reason="nothing is recorded for this version of torch")
@pytest.mark.parametrize("job", EACH_JOB)
def test_the_peaks_of_allocated_and_reserved_memory(job):
    with sw.simulate_cuda(values=False, gpu="a100-80gb", ranks=RANKS) as gpu:
        active.require().machine.duration_of = lambda *_: 0  # as on the null GPU
        sharded_jobs.join()
        peaks = sharded_jobs.peaks_of(job)
    assert peaks == pytest.approx(tuple(RECORDED[job]), rel=0.02)
    assert not gpu.races


@pytest.mark.slow
@pytest.mark.parametrize(
    "job", ["ddp with a hook", "fsdp1 with offload", "tensor parallel with fsdp2"]
)
def test_with_values_there_is_no_race_and_a_note_says_what_was_assumed(job):
    with sw.simulate_cuda(ranks=RANKS) as gpu:
        sharded_jobs.join()
        sharded_jobs.peaks_of(job, width=32, length=8)
    assert not gpu.races
    assert ("gave NaN" if "fsdp" in job else "the same values") in " ".join(gpu.notes)


def test_a_sharded_model_gives_nan_and_never_a_plausible_loss():
    with sw.simulate_cuda(ranks=RANKS):
        sharded_jobs.join()
        model = sharded_jobs.fsdp2(sharded_jobs.Model(32))
        assert model(torch.zeros(2, 8, dtype=torch.long).cuda()).isnan()


def gradients(rank, wrap):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).cuda()
    model.register_parameter("spare", nn.Parameter(torch.ones(3).cuda()))
    wrapped, rows = wrap(model), torch.randn(3, 5, 4).cuda()
    for _ in range(2):
        model.zero_grad()
        wrapped(rows[rank]).square().sum().backward()
    assert model.spare.grad is None
    return torch.cat([weight.grad.flatten() for weight in list(model.parameters())[1:]]).cpu()


@pytest.mark.parametrize(
    "options",
    [{"find_unused_parameters": True, "gradient_as_bucket_view": True}, {"static_graph": True}],
    ids=str,
)
def test_ddp_gives_every_rank_the_mean_of_the_gradients(options):
    with sw.simulate_cuda():
        mean = sum(gradients(rank, lambda model: model) for rank in range(3)) / 3

    def program(rank, gpu):
        result = gradients(rank, lambda model: DistributedDataParallel(model, [0], **options))
        assert not gpu.races
        return result

    for result in on_every_rank(3, program):
        torch.testing.assert_close(result, mean)


def test_ddp_says_so_if_a_parameter_gets_no_gradient():
    with sw.simulate_cuda(ranks=2), pytest.raises(RuntimeError, match=r"finished reduction.*spare"):
        dist.init_process_group("nccl")
        gradients(0, DistributedDataParallel)


def test_the_report_calls_buckets_gradients_and_gathered_weights_parameters():
    def kinds(job):
        with sw.simulate_cuda(values=False, ranks=RANKS), sw.profile() as found:
            sharded_jobs.join()
            model = sharded_jobs.WRAPS[job](sharded_jobs.Model(1024))
            whole = 4 * sum(weight.numel() for weight in model.parameters())
            for _ in range(2):
                model.zero_grad()
                model(torch.zeros(64, 512, dtype=torch.long).cuda()).backward()
        return {
            kind: sum(row.nbytes for row in found.at_peak if row.kind == kind) / whole
            for kind in ("parameters", "gradients")
        }

    assert kinds("ddp") == pytest.approx({"parameters": 1, "gradients": 1}, abs=0.02)
    assert kinds("fsdp2, stage 2")["parameters"] == pytest.approx(1 + 1 / RANKS, abs=0.02)


def test_made_up_shards_never_replace_a_checkpoint(tmp_path):
    (path := tmp_path / "best.pt").write_text("real weights")
    with sw.simulate_cuda(ranks=RANKS):
        sharded_jobs.join()
        whole = sharded_jobs.fsdp2(sharded_jobs.Model(32)).head.weight.full_tensor()
        with pytest.raises(PermissionError, match="with a sharded model"):
            torch.save(whole, path)
    assert path.read_text() == "real weights"


@pytest.mark.slow
def test_sharded_state_can_be_saved_in_a_dry_run():
    with sw.simulate_cuda(values=False, ranks=RANKS) as gpu:
        sharded_jobs.join()
        model = sharded_jobs.fsdp2(sharded_jobs.Model(32))
        folder = tempfile.mkdtemp()
        torch.distributed.checkpoint.save(model.state_dict(), checkpoint_id=folder)
        with pytest.raises(NotImplementedError, match="only this rank has saved"):
            torch.distributed.checkpoint.load(model.state_dict(), checkpoint_id=folder)
        model = sharded_jobs.fsdp1(sharded_jobs.Model(32), use_orig_params=True)
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.zeros(2, 8, dtype=torch.long).cuda()).backward()
        optimizer.step()
        state = model.optim_state_dict(model, optimizer)["state"]
        assert state["head.weight"]["exp_avg"].shape == (128, 32)
    assert not gpu.races
