"""torch.distributed.checkpoint's async_save with no process group, while training continues."""

import os
import tempfile

import torch
import torch.distributed.checkpoint as dcp
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(32, 8, device=device)


def step() -> None:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()


step()
expected = {name: value.clone() for name, value in model.state_dict().items()}
with tempfile.TemporaryDirectory() as folder:
    saving = dcp.async_save(model.state_dict(), checkpoint_id=folder, no_dist=True)
    for _ in range(3):
        step()
    saving.result()
    if "NO_VALUES" not in os.environ:
        assert not torch.equal(model[0].weight, expected["0.weight"])
    dcp.load(model.state_dict(), checkpoint_id=folder, no_dist=True)

assert model[0].weight.device.type == device
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(model.state_dict(), expected)
