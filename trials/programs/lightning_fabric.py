"""Lightning Fabric with bf16-mixed precision, init_module, and saving and loading."""

import os
import tempfile

import torch
from lightning.fabric import Fabric
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
fabric = Fabric(devices=1, precision="bf16-mixed")
fabric.launch()
with fabric.init_module():
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), lr=2e-2))
x = torch.randn(32, 8)
loader = fabric.setup_dataloaders(DataLoader(TensorDataset(x, x[:, :1]), batch_size=32))

losses = []
for _ in range(8):
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        fabric.backward(loss)
        fabric.clip_gradients(model, optimizer, max_norm=1.0)
        optimizer.step()
        losses.append(loss.item())

expected = model(inputs)
with tempfile.TemporaryDirectory() as folder:
    fabric.save(f"{folder}/state.ckpt", {"model": model, "optimizer": optimizer})
    nn.init.zeros_(next(model.parameters()))
    fabric.load(f"{folder}/state.ckpt", {"model": model, "optimizer": optimizer})

assert next(model.parameters()).device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
    torch.testing.assert_close(model(inputs), expected)
