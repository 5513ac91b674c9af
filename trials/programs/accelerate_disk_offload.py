"""accelerate's disk_offload, and dispatch_model with layers on the GPU, the CPU and the disk."""

import copy
import os
import tempfile

import torch
from accelerate import disk_offload, dispatch_model
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
gpu = 0 if device == "cuda" else "cpu"
model = nn.Sequential(*[nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(3)])
x = torch.randn(4, 16)

with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
    expected = model(x)
    on_disk = disk_offload(copy.deepcopy(model), f"{folder}/all", torch.device(device))
    split = dispatch_model(model, {"0": gpu, "1": "cpu", "2": "disk"}, offload_dir=f"{folder}/last")
    results = [on_disk(x.to(device)), split(x.to(device))]

assert split[0][0].weight.device.type == device
assert split[2][0].weight.is_meta
for result in results:
    assert result.device.type == device
    if "NO_VALUES" not in os.environ:
        torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)
