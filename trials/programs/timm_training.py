"""A timm model, create_loader with its prefetcher and random erasing, and ModelEmaV3."""

import os

import timm
import torch
from timm.data import create_loader
from timm.utils import ModelEmaV3
from torchvision.datasets import FakeData

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = timm.create_model("test_vit", img_size=32, num_classes=2).to(device)
ema = ModelEmaV3(model, decay=0.5)
initial = model.head.weight.detach().clone()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loader = create_loader(
    FakeData(16, (3, 32, 32), num_classes=2),
    input_size=(3, 32, 32),
    batch_size=8,
    is_training=True,
    use_prefetcher=True,
    re_prob=0.25,
    num_workers=0,
    persistent_workers=False,
    pin_memory=True,
    device=torch.device(device),
)

losses = []
for _ in range(3):
    for images, labels in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        ema.update(model)
        losses.append(loss.detach())

average = ema.module.head.weight
assert images.device.type == average.device.type == device
assert torch.stack(losses).isfinite().all(), losses
if "NO_VALUES" not in os.environ:
    assert 0 < torch.dist(average, model.head.weight) < torch.dist(initial, model.head.weight)
