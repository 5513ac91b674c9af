"""nn.DataParallel on one GPU, with inputs that it copies from the CPU."""

import copy
import os

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
reference = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
model = nn.DataParallel(copy.deepcopy(reference)).to(device)
x, labels = torch.randn(16, 8), torch.randint(2, (16,))

for net in (reference, model):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        logits = net(x)
        nn.functional.cross_entropy(logits, labels.to(logits.device)).backward()
        optimizer.step()

assert logits.device.type == device
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(
        model.module.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-4, check_device=False
    )
