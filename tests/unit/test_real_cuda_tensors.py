"""The tools on the tensors of torch's CUDA build. No test reads a value, so the null GPU will do:

python trials/on_null_gpu.py -- -m pytest tests/unit/test_real_cuda_tensors.py
"""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import stridewise as sw
from stridewise import testing
from stridewise.grading.supervisor import Grader

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no real GPU here")
MIB = 2**20


@pytest.fixture
def x():
    gc.collect()
    return torch.ones(1024, 1024, device="cuda")


def ever_allocated():
    return torch.cuda.memory_stats()["allocated_bytes.all.allocated"]


def train(x):
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Softmax(0)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        torch.nn.functional.mse_loss(model(x) + model(x), x).backward()
        optimizer.step()


def on_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(x.view(-1).sort).result()


each_program = pytest.mark.parametrize(
    "program", [torch.neg, lambda x: x @ x, lambda x: x.view(-1).sort(), train, on_a_thread]
)


@each_program
def test_allocations_counts_what_the_allocator_counts(program, x):
    before = ever_allocated()
    with sw.allocations() as made:
        program(x)
    on_the_gpu = ever_allocated() - before
    on_the_cpu = 4 * MIB if program is train else 0  # the model, before it moves
    counted = sum(line.nbytes for line in made.lines if not line.in_python)
    assert counted == pytest.approx(on_the_gpu + on_the_cpu, rel=0.001)


@each_program
def test_the_peak_is_the_allocators(program, x):
    torch.cuda.reset_peak_memory_stats()
    with sw.profile() as found:
        program(x)
    assert found.peak_bytes == torch.cuda.max_memory_allocated()


def test_a_kernels_temporaries_count_after_an_earlier_peak_which_is_kept(x):
    torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda")
    earlier, limit = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated() + 16 * MIB
    with testing.assert_peak_at_most(limit):
        torch.empty_like(x), torch.empty_like(x, dtype=torch.int64)  # as large as the results
    with pytest.raises(AssertionError, match="temporaries"), testing.assert_peak_at_most(limit):
        x.view(-1).sort()
    assert torch.cuda.max_memory_allocated() == earlier


def test_pinned_memory_counts(x):
    for pin in (
        lambda: torch.empty(2**20, pin_memory=True),
        lambda: x.to("cpu", non_blocking=True),
    ):
        with pytest.raises(AssertionError, match="4 MiB"), testing.assert_allocates_at_most(MIB):
            pin()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_pinned_batches_grow_only_if_they_are_kept(workers):
    loader, kept = DataLoader(torch.ones(6, 1024), num_workers=workers, pin_memory=True), []
    with testing.assert_no_growth() as run:
        for batch in loader:
            batch.cuda()
            run.step()
    with pytest.raises(AssertionError, match="4,096 bytes in"), testing.assert_no_growth() as run:
        for batch in loader:
            kept.append(batch)
            run.step()
    for _ in loader:  # its thread pins the next batches meanwhile
        with sw.allocations() as made:
            time.sleep(0.01)
        assert all(line.in_python for line in made.lines)
    with pytest.raises(AssertionError), testing.assert_allocates_at_most(4096):
        for _ in loader:
            pass


@pytest.mark.parametrize(
    "tool",
    [
        testing.assert_no_syncs,
        testing.assert_no_races,
        sw.simulate_cuda,
        lambda: sw.simulate_cuda("4MiB", values=False),
    ],
)
def test_the_simulator_refuses_real_memory(tool, x):
    model, pinned = torch.nn.Linear(2, 2).cuda(), torch.ones(2).pin_memory()
    for work in (x.sum, x.cuda, lambda: model(torch.ones(2, device="cuda")), pinned.cuda):
        with pytest.raises(NotImplementedError, match="real"), tool():
            work()
    before = ever_allocated()
    with tool():
        torch.ones(2, device="cuda", requires_grad=True).sum().backward()
        torch.vmap(torch.func.grad(torch.sin))(torch.ones(2))
    assert ever_allocated() == before and model.weight.is_cuda


def test_the_inspector(x):
    assert sw.shares_memory(x, x[1:]) and sw.relate(x[0], x[1]).same_storage
    assert sw.overlaps_itself(x[0].expand(2, -1)) and not sw.overlaps_itself(x)
    assert "4 MiB" in repr(sw.audit(row=x[0]))
    assert "4 MiB" in repr(sw.saved_tensors(x.clone().requires_grad_().exp().sum()))
    assert repr(sw.show(x=x[:2, :2])) and repr(sw.explain_view(x.T, -1))
    with sw.writes(x=x) as found:
        x.data.zero_()
    assert [write.operation for write in found] == ["zero_"]
    testing.assert_shares(x=x, row=x[0])
    with pytest.raises(AssertionError, match="shares memory"):
        testing.assert_independent(x=x, row=x[0])
    with pytest.raises(AssertionError, match="still alive"), testing.assert_freed(x=x):
        pass
    with pytest.raises(AssertionError, match="add_"), testing.assert_unchanged(x=x):
        x.add_(1)


HAS_NO_CONTEXT = "assert not torch._C._cuda_hasPrimaryContext(0), 'it opened a context'\n"
STEP = """
import torch
device = "cuda" if torch.cuda.is_available() else "cpu"
weight = torch.ones(2**20, device=device, requires_grad=True)
for _ in range(3):
    weight.sum().backward()
    torch.optim.SGD([weight]).step()
"""


def test_the_graders_worker_does_not_see_the_gpu(course):
    exercise, grader = course.exercises["own_copy"], Grader(course)
    source = f"{exercise.solution.reference.source}{STEP}assert not torch.cuda.is_initialized()"
    try:
        assert grader.grade(exercise, source.encode(), Path("own_copy.py")).solved
    finally:
        grader.close()


@pytest.mark.parametrize("command", [["simulate"], ["fit", "--gpu", "l4"]])
def test_a_simulated_script_opens_no_context(command, tmp_path):
    (tmp_path / "train.py").write_text(STEP + HAS_NO_CONTEXT)
    program = [sys.executable, "-m", "stridewise", *command, "train.py"]
    done = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_profile_command_counts_a_kernels_temporaries(tmp_path):
    script = "import torch; torch.ones(2**28, device='cuda').sort()\n"
    script += "print(f'{torch.cuda.max_memory_allocated() / 2**30:.0f}')"
    (tmp_path / "sort.py").write_text(script)
    program = [sys.executable, "-m", "stridewise", "profile", "sort.py"]
    printed = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True).stdout
    assert f"The peak was {printed.split()[0]}" in printed
