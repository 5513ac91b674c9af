import gzip
import os
import pickle
import random

import pytest
import torch
from torch import nn

import stridewise as sw

MIB = 2**20


def new(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def words(found):
    return " ".join(repr(found).split())


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """A snapshot of four steps that leak, and the live profile of the same run."""
    path, kept = tmp_path_factory.mktemp("snapshots") / "run.pickle", []
    with sw.simulate_cuda(values=False), sw.profile() as live:
        torch.cuda.memory._record_memory_history()
        model = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024)).cuda()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        for _ in range(4):
            output = model(torch.ones(2048, 1024, device="cuda"))
            output.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            kept.append(output.detach())
        torch.cuda.memory._dump_snapshot(path)
    return path, live


def total(found, kind):
    return sum(row.nbytes for row in found.at_peak if row.kind == kind)


def test_a_snapshot_gives_the_report_of_the_live_run(training):
    path, live = training
    found = sw.read_snapshot(path)
    assert found.peak_bytes == live.peak_bytes
    for kind in ("parameters", "optimizer state", "gradients"):
        assert total(found, kind) == total(live, kind) > 0
    assert [(it.lineno, it.nbytes) for it in found.growth] == [(live.growth[0].lineno, 8 * MIB)]
    assert "in backward of step 4" in words(found) and "<svg" in sw.show(found).svg


def rewritten(training, tmp_path, change):
    snapshot = pickle.loads(training[0].read_bytes())
    change(snapshot)
    (path := tmp_path / "other.pickle").write_bytes(pickle.dumps(snapshot))
    return sw.read_snapshot(path)


def test_a_recording_that_lost_its_start_has_the_same_peak(training, tmp_path):
    def drop_the_start(snapshot):
        del snapshot["device_traces"][0][:40]

    assert rewritten(training, tmp_path, drop_the_start).peak_bytes == training[1].peak_bytes


def test_fragmentation_and_running_out_are_reported(tmp_path):
    with sw.simulate_cuda("40MiB", values=False):
        torch.cuda.memory._record_memory_history()
        new(24)
        lasting = new(2)
        with pytest.raises(torch.OutOfMemoryError):
            new(30)
        torch.cuda.memory._dump_snapshot(tmp_path / "with.pickle")
        torch.cuda.memory._record_memory_history(None)
        torch.cuda.memory._dump_snapshot(tmp_path / "without.pickle")
    lost = "reserved 24 MiB, and tensors used 2 MiB of it. 22 MiB (92%) was lost to fragmentation"
    recorded, still = (sw.read_snapshot(tmp_path / f"{it}.pickle") for it in ("with", "without"))
    assert f"for a tensor of 30 MiB. Then, PyTorch had {lost}" in words(recorded)
    assert still.peak_bytes == lasting.nbytes
    assert lost in words(still) and "has no history" in words(still)


def test_a_filename_stays_text_and_no_local_file_is_shown(training, tmp_path):
    def rename(snapshot):
        for frame in (it for event in snapshot["device_traces"][0] for it in event["frames"]):
            frame["filename"] = frame["filename"].replace("test_read", "\x1b[2J<b>")

    found = rewritten(training, tmp_path, rename)
    assert "\x1b" not in repr(found) + sw.show(found).svg and "<b>" not in sw.show(found).svg
    assert {row.code for row in sw.read_snapshot(training[0]).at_peak} == {""}


class Hostile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_is_run(tmp_path):
    (path := tmp_path / "it.pickle").write_bytes(pickle.dumps(Hostile(tmp_path / "made")))
    with pytest.raises(ValueError, match="plain data"):
        sw.read_snapshot(path)
    assert not (tmp_path / "made").exists()


BLOCKS = {"blocks": [{}] * 3000}
BAD_FILES = {
    "it is empty": b"",
    "zip file": b"PK\x03\x04",
    "gzip": gzip.compress(b"x"),
    "JSON": b'{"segments": []}',
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    'no "segments"': pickle.dumps([1]),
    "more objects than it has": b"\x80\x02]r\xff\xff\xff\x7f.",
    "repeats its own entries": pickle.dumps({"segments": [BLOCKS] * 3000, "device_traces": []}),
    "The snapshot is empty": pickle.dumps({"segments": [], "device_traces": [[]]}),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_a_file_that_is_no_snapshot_gets_its_reason(reason, tmp_path):
    (path := tmp_path / "it.pickle").write_bytes(BAD_FILES[reason])
    with pytest.raises(ValueError, match=reason):
        sw.read_snapshot(path)


def test_a_file_that_is_too_large_or_a_folder_is_not_read(tmp_path):
    with (path := tmp_path / "it.pickle").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="over 1 GiB"):
        sw.read_snapshot(path)
    with pytest.raises(ValueError, match="not a file"):
        sw.read_snapshot(tmp_path)


def test_damage_gives_a_report_or_our_error(tmp_path):
    with sw.simulate_cuda(values=False):
        torch.cuda.memory._record_memory_history(context=None)
        kept = [new(size) for size in (1, 2, 30, 4)][::2]
        whole = pickle.dumps(torch.cuda.memory._snapshot())
    draw, refused = random.Random(len(kept)), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] = draw.randrange(256)
        (path := tmp_path / "it.pickle").write_bytes(damaged)
        try:
            found = sw.read_snapshot(path)
            assert "GPU" in repr(found) and sw.show(found).text
        except ValueError as error:
            refused += 1
            assert "snapshot" in str(error)
    assert 0 < refused < 300
