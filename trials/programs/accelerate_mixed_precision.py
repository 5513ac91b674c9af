"""accelerate's Accelerator with mixed precision, gradient accumulation and saved state."""

import os
import tempfile

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
precision = "fp16" if device == "cuda" else "bf16"
accelerator = Accelerator(mixed_precision=precision, gradient_accumulation_steps=2)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
x = torch.randn(32, 8)
loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), batch_size=16, pin_memory=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

losses = []
for _ in range(8):
    for inputs, targets in loader:
        with accelerator.accumulate(model):
            loss = nn.functional.cross_entropy(model(inputs), targets)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    losses.append(accelerator.gather(loss.detach()).item())

with tempfile.TemporaryDirectory() as folder:
    accelerator.save_state(folder)
    accelerator.load_state(folder)

assert next(model.parameters()).device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
