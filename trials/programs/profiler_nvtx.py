"""torch.profiler with CUDA activity and a Chrome trace, and NVTX ranges."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
activities = [ProfilerActivity.CPU]
if device == "cuda":
    activities.append(ProfilerActivity.CUDA)
nvtx_range = torch.cuda.nvtx.range if device == "cuda" else contextlib.nullcontext
model = torch.nn.Linear(8, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(32, 8, device=device)

losses = []
with profile(activities=activities, record_shapes=True, profile_memory=True) as profiler:
    for step in range(3):
        with record_function("train_step"), nvtx_range(f"step {step}"):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), x[:, :1])
            loss.backward()
            optimizer.step()
        losses.append(loss.item())

with tempfile.TemporaryDirectory() as folder:
    profiler.export_chrome_trace(f"{folder}/trace.json")
    events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]

assert loss.device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
assert sum(event.get("name") == "train_step" for event in events) >= 3
