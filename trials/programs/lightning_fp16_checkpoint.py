"""Lightning's Trainer with 16-mixed precision, gradient clipping and a resumed checkpoint."""

import os
import tempfile

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
losses = []


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        losses.append(loss.detach())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=2e-2)


x = torch.randn(32, 8)
loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), batch_size=32)
options = {"devices": 1, "precision": "16-mixed", "gradient_clip_val": 1.0, "logger": False}
with tempfile.TemporaryDirectory() as folder:
    first = lightning.Trainer(max_epochs=4, default_root_dir=folder, **options)
    first.fit(Classifier(), loader)
    resumed = lightning.Trainer(max_epochs=8, default_root_dir=folder, **options)
    resumed.fit(Classifier(), loader, ckpt_path=first.checkpoint_callback.best_model_path)

assert [loss.device.type for loss in losses] == [device] * 8
if "NO_VALUES" not in os.environ:
    assert losses[7] < losses[4] < losses[0], losses
