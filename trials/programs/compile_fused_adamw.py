"""torch.compile with fused AdamW and bf16 autocast."""

import os

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1)).to(device)
# On a CPU the default backend compiles C++, which takes too long for a quick run.
compiled = torch.compile(model, backend="inductor" if device == "cuda" else "aot_eager")
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2, fused=True)
x = torch.randn(32, 8, device=device)

losses = []
for _ in range(8):
    optimizer.zero_grad()
    with torch.autocast(device, dtype=torch.bfloat16):
        loss = nn.functional.mse_loss(compiled(x), x[:, :1])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses.append(loss.item())

assert optimizer.state[model[0].weight]["exp_avg"].device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
