"""`with simulate_cuda(values=False)` changes nothing of the user's, and leaves nothing behind."""

import copy
import gc
import io
import os
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from writers import IN_C, IN_PYTHON, REAL, script, state_of

import stridewise as sw
from stridewise.guard import audit, python
from stridewise.profiling.storages import instances_of


def refuses(project, way):
    before = state_of(project.parent)
    with pytest.raises(Exception) as caught, sw.simulate_cuda(values=False):
        exec(script(way), {})
    assert state_of(project.parent) == before
    assert "values" in " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


@pytest.mark.parametrize("way", [*IN_PYTHON, *(IN_C if python.SEES_NATIVE_CODE else ())])
def test_a_write_is_refused(project, way):
    refuses(project, {**IN_PYTHON, **IN_C}[way])


@pytest.mark.slow  # an audit hook stays, and slows the tests after it
@pytest.mark.parametrize("way", IN_PYTHON)
def test_the_guard_for_macos_refuses_it_too(project, way, monkeypatch):
    monkeypatch.setattr(python, "_file_hooks", audit.hooked)
    refuses(project, IN_PYTHON[way])


def test_a_file_that_was_open_before_the_block_gets_no_made_up_value(project):
    features = np.memmap("best.pt", mode="r+")
    with sw.simulate_cuda(values=False):
        x = torch.randn(len(features), device="cuda")
        with pytest.raises(PermissionError, match=r"best\.pt was opened for writing"):
            features[:] = x.cpu().numpy()
    assert features.tobytes() == REAL


def test_reading_temporary_files_snapshots_and_other_threads_still_work(project):
    go = threading.Event()
    (other := threading.Thread(target=lambda: go.wait() and Path("log").write_text("1"))).start()
    with sw.simulate_cuda(values=False), tempfile.TemporaryDirectory() as folder:
        Path("checkpoint-100").mkdir(exist_ok=True)
        torch.save(torch.ones(4, device="cuda"), Path(folder, "x.pt"))
        assert torch.load(Path(folder, "x.pt")).is_cuda and Path("best.pt").read_bytes() == REAL
        torch.cuda.memory._dump_snapshot("run.pickle")
        go.set()
        other.join()
    assert Path("run.pickle").exists() and Path("log").exists()


def test_no_patch_outlives_the_block(project):
    def everything():
        owners = (torch, torch.serialization, torch.Tensor, nn.Module, os, tempfile, socket.socket)
        return [dict(vars(it)) for it in (*owners, subprocess.Popen)]

    with sw.simulate_cuda(values=False):  # torch imports some modules on first use
        pass
    before = everything()
    with pytest.raises(PermissionError), sw.simulate_cuda(values=False):
        torch.save(1, "best.pt")
    assert everything() == before
    torch.save(1, "best.pt")
    assert torch.load("best.pt") == 1


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_an_older_model_and_its_optimizer_are_as_they_were(device):
    def step(x):
        model(x).sum().backward()
        optimizer.step()

    def state():
        gradients = [it.grad for it in model.parameters()]
        return [model.state_dict(), gradients, optimizer.state_dict()["state"], small]

    model = nn.Sequential(nn.Linear(1024, 512), nn.BatchNorm1d(512))
    optimizer, small = torch.optim.Adam(model.parameters()), torch.arange(4.0)
    step(torch.randn(2, 1024))
    before = copy.deepcopy(state())
    with sw.simulate_cuda(values=False):
        model.to(device).half().float()
        optimizer.load_state_dict(optimizer.state_dict())
        step(torch.randn(2, 1024, device=device))
        optimizer.zero_grad()
        model.eval().requires_grad_(False)
        model[0] = nn.Linear(1024, 512, device=device)
        small.copy_(torch.zeros(4, device="cuda"))
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert model.training
    step(torch.randn(2, 1024))
    assert not torch.equal(model[0].weight, before[0]["0.weight"])


def test_a_leftover_tensor_fails_loudly_and_still_serves_another_such_block():
    with sw.simulate_cuda(values=False):
        model, x = nn.Linear(4, 4).cuda(), torch.randn(4, device="cuda")
        torch.save(x, saved := io.BytesIO())
    uses = [lambda: x + 1, x.tolist, x.numpy, lambda: model(torch.ones(4))]
    uses += [lambda: torch.ones(4).copy_(x), lambda: torch.save(model.state_dict(), io.BytesIO())]
    for use in uses:
        with pytest.raises(RuntimeError, match="has no values"):
            use()
    with pytest.raises(RuntimeError, match="no real tensors"):
        torch.load(io.BytesIO(saved.getvalue()), "cpu", weights_only=False)
    assert x.shape == (4,) and "no values" in repr(x)
    with sw.simulate_cuda(values=False):
        assert model.cuda()(x.cuda()).shape == (4,)


def test_a_model_that_the_garbage_collector_has_frozen_is_kept_too():
    model = nn.Linear(4, 4)
    before = model.weight.tolist()
    gc.freeze()
    try:
        with sw.simulate_cuda(values=False):
            model.cuda()
    finally:
        gc.unfreeze()
    assert model.weight.tolist() == before and model.weight.sum() == torch.tensor(before).sum()


def test_one_block_leaves_no_tensor_for_the_next_to_find():
    def tensors_after_a_block():
        with sw.simulate_cuda(values=False):
            pass
        return len(instances_of(torch.Tensor))

    older = torch.ones(1)
    gc.disable()
    try:
        assert tensors_after_a_block() == tensors_after_a_block() and older.item() == 1
    finally:
        gc.enable()


def test_a_log_that_is_open_counts_and_output_that_pytest_has_moved_does_not(project):
    def read_a_value():
        with sw.simulate_cuda(values=False):
            return torch.randn(1, device="cuda").item()

    moved = os.open("output.txt", os.O_WRONLY | os.O_CREAT)
    try:
        assert read_a_value() == 1
    finally:
        os.close(moved)
    with Path("log.txt").open("a"), pytest.raises(PermissionError, match=r"log\.txt was opened"):
        read_a_value()
