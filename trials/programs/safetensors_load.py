"""safetensors' save_file from the GPU, and load_file and safe_open with device="cuda"."""

import os
import tempfile

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
expected = {"weight": torch.randn(8, 4), "bias": torch.randn(8).bfloat16(), "ids": torch.arange(5)}

with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/model.safetensors"
    save_file({name: value.to(device) for name, value in expected.items()}, path)
    loaded = load_file(path, device=device)
    with safe_open(path, framework="pt", device=device) as file:
        rows = file.get_slice("weight")[2:5]

    assert {value.device.type for value in [*loaded.values(), rows]} == {device}
    if "NO_VALUES" not in os.environ:
        torch.testing.assert_close(loaded, expected, check_device=False)
        torch.testing.assert_close(rows.cpu(), expected["weight"][2:5])
