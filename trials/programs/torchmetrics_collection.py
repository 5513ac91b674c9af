"""A torchmetrics MetricCollection whose states are on the GPU."""

import os

import torch
from torchmetrics import AUROC, Accuracy, ConfusionMatrix, F1Score, MetricCollection

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
kinds = (Accuracy, AUROC, ConfusionMatrix, F1Score)
on_cpu = MetricCollection([kind(task="multiclass", num_classes=4) for kind in kinds])
on_gpu = on_cpu.clone().to(device)

for _ in range(3):
    scores, labels = torch.randn(32, 4).softmax(1), torch.randint(4, (32,))
    on_cpu(scores, labels)
    on_gpu(scores.to(device), labels.to(device))

results = on_gpu.compute()
assert {value.device.type for value in results.values()} == {device}
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(results, on_cpu.compute(), check_device=False)
