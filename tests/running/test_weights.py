"""Weights are not loaded. The libraries are small stand-ins; trials/pretrained.py has real ones."""

import json
import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch

import stridewise as sw
from stridewise.cuda.adapter.hollow import has_no_values
from stridewise.cuda.adapter.patches.weights import hub, on_disk, outlines
from stridewise.cuda.adapter.patches.weights.outlines import Entry

TYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "I64": torch.int64}


class SafeFile(nullcontext):
    def __init__(self, path, framework, device="cpu"):
        super().__init__(self)
        content = Path(path).read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        self.header, self.data = json.loads(content[8:end]), content[end:]
        self.metadata = partial(dict, self.header.pop("__metadata__", {}))
        self.keys = self.offset_keys = self.header.keys

    def get_slice(self, name):
        fields = self.header[name]
        return SimpleNamespace(get_dtype=lambda: fields["dtype"], get_shape=lambda: fields["shape"])

    def get_tensor(self, name):
        fields = self.header[name]
        data = bytearray(self.data[slice(*fields["data_offsets"])])
        return torch.frombuffer(data, dtype=TYPES[fields["dtype"]])


@pytest.fixture
def library(monkeypatch):
    def library(name, **members):
        vars(module := ModuleType(name)).update(members)
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return library


@pytest.fixture
def safetensors(library):
    library("safetensors.torch", _TYPES=TYPES, serialize_file=print)
    return library("safetensors", safe_open=SafeFile)


def real_file(path):
    weight, ids = torch.full((2**18,), 5.0), torch.tensor([7, 3])
    tensors = {"weight": weight, "ids": ids}
    present = {name: (Entry.of(x), x.numpy().tobytes()) for name, x in tensors.items()}
    outlines.write(path, {}, {"format": "pt"}, present)
    return path


def test_weights_have_no_values_and_other_files_keep_theirs(safetensors, library, tmp_path):
    user = library("user", safe_open=safetensors.safe_open)  # imported before the block
    paths = [real_file(tmp_path / name) for name in ("model.safetensors", "data.safetensors")]
    with sw.simulate_cuda(values=False) as gpu:
        weights, data = (user.safe_open(path, "pt") for path in paths)
        assert has_no_values(weights.get_tensor("weight"))
        assert weights.get_tensor("ids").tolist() == [7, 3]
        assert data.get_tensor("weight")[0].item() == 5
    assert any("were not loaded" in note for note in gpu.notes)
    assert user.safe_open is safetensors.safe_open is SafeFile
    with sw.simulate_cuda():
        assert user.safe_open is SafeFile


def test_an_outline_needs_only_the_header_and_the_small_integers(safetensors, tmp_path):
    content, fetched = real_file(tmp_path / "real").read_bytes(), []

    def read(start, end):
        fetched.append(len(content[start:end]))
        return content[start:end]

    hub._write_outline(outline := tmp_path / "outline", read)
    assert sum(fetched) == 2**16 + 16
    assert outline.stat().st_size < 1000
    with sw.simulate_cuda(values=False):
        file = safetensors.safe_open(outline, "pt", device="cuda")
        weight = file.get_tensor("weight")
        assert (weight.shape, weight.is_cuda, has_no_values(weight)) == ((2**18,), True, True)
        assert (file.keys(), file.metadata()) == (["ids", "weight"], {"format": "pt"})


@pytest.mark.parametrize("is_a_pointer", [False, True])
def test_a_config_is_enough_and_its_folder_does_not_change(
    safetensors, library, tmp_path, is_a_pointer
):
    def find_files(pretrained_model_name_or_path):
        if not is_a_pointer:
            raise OSError("no file named model.safetensors")
        return [tmp_path / "model.safetensors"], None

    class Model(torch.nn.Sequential):
        def __init__(self, config):
            super().__init__(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9, bias=False))
            self[1].weight = self[0].weight

        @classmethod
        def from_pretrained(cls, name, *model_args, config, **model_kwargs):
            files, _ = loading._get_resolved_checkpoint_files(pretrained_model_name_or_path=name)
            return files[0], safetensors.safe_open(files[0], "pt").get_tensors()

    loading = library("transformers.modeling_utils", _get_resolved_checkpoint_files=find_files)
    library("transformers", modeling_utils=loading)
    if is_a_pointer:
        (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    before = list(tmp_path.iterdir())
    with sw.simulate_cuda(values=False):
        file, state = Model.from_pretrained(tmp_path, config=SimpleNamespace(dtype=torch.bfloat16))
        assert {name: x.dtype for name, x in state.items()} == {"0.weight": torch.bfloat16}
    assert list(tmp_path.iterdir()) == before
    assert not Path(file).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_checkpoint_is_mapped_and_does_not_change(tmp_path, monkeypatch):
    torch.save({"state": torch.ones(4), "step": 3}, path := tmp_path / "last.ckpt")
    os.utime(path, (0, 0))
    before = path.read_bytes()
    monkeypatch.setattr(on_disk, "_LARGEST_READ_WHOLE", 0)
    with sw.simulate_cuda(values=False), path.open("rb") as file:
        loaded = torch.load(file)
        assert str(path) in Path("/proc/self/maps").read_text()
        assert (loaded["step"], loaded["state"].add_(1).tolist()) == (3, [2] * 4)
    assert path.read_bytes() == before
