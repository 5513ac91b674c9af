"""Hugging Face Trainer with fp16, gradient accumulation and evaluation."""

import os
import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = BertConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
data = [{"input_ids": torch.full((8,), 5 + i % 2), "labels": i % 2} for i in range(16)]

with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(
        folder,
        fp16=device == "cuda",
        gradient_accumulation_steps=2,
        learning_rate=5e-3,
        max_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = BertForSequenceClassification(config)
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=data)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()["eval_loss"]

assert model.device.type == device
assert device == "cpu" or trainer.accelerator.scaler.is_enabled()
if "NO_VALUES" not in os.environ:
    assert after < before, (before, after)
