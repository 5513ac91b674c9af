"""Lightning's Trainer with bf16-mixed precision and a pinned DataLoader."""

import os

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
losses = []


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        prediction = self.net(batch[0])
        assert (prediction.device.type, prediction.dtype) == (device, torch.bfloat16)
        loss = nn.functional.mse_loss(prediction, batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self) -> None:
        losses.append(self.trainer.callback_metrics["loss"].item())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


x = torch.randn(32, 8)
loader = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=8, pin_memory=True)
trainer = lightning.Trainer(
    devices=1, precision="bf16-mixed", max_epochs=4, logger=False, enable_checkpointing=False
)
trainer.fit(Regression(), loader)
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
