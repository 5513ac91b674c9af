"""A torchvision ResNet with DataLoader workers, pinned memory, GradScaler and channels_last."""

import os

import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models.resnet import BasicBlock, ResNet


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=2)
    # Without its two widest stages, the model is small enough for a quick run.
    model.layer3, model.layer4 = torch.nn.Identity(), torch.nn.Identity()
    model.fc = torch.nn.Linear(128, 2)
    model.to(device, memory_format=torch.channels_last)
    data = TensorDataset(torch.randn(8, 3, 16, 16), torch.arange(8) % 2)
    loader = DataLoader(data, batch_size=4, pin_memory=True, num_workers=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2, momentum=0.9)
    scaler = torch.amp.GradScaler(device, init_scale=256.0)

    losses = []
    for _ in range(3):
        for images, labels in loader:
            images = images.to(device, memory_format=torch.channels_last, non_blocking=True)
            labels = labels.to(device, non_blocking=True)
            optimizer.zero_grad()
            with torch.autocast(device, dtype=torch.float16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        losses.append(loss.item())

    assert model.conv1.weight.device.type == device
    assert model.conv1.weight.is_contiguous(memory_format=torch.channels_last)
    if "NO_VALUES" not in os.environ:
        assert losses[-1] < losses[0], losses


if __name__ == "__main__":
    main()
