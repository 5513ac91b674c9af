"""Hugging Face Trainer with bf16, gradient checkpointing, and a resumed checkpoint."""

import os
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
data = [{"input_ids": row, "labels": row} for row in torch.randint(3, 64, (4, 12))]

with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(
        folder,
        use_cpu=device == "cpu",
        bf16=True,
        gradient_checkpointing=True,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        max_steps=6,
        save_steps=3,
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
    )
    first = Trainer(LlamaForCausalLM(config), args, train_dataset=data)
    first.train()
    resumed = Trainer(LlamaForCausalLM(config), args, train_dataset=data)
    resumed.train(resume_from_checkpoint=f"{folder}/checkpoint-3")

losses = [entry["loss"] for entry in resumed.state.log_history if "loss" in entry]
assert resumed.model.device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
    torch.testing.assert_close(
        resumed.model.state_dict(), first.model.state_dict(), atol=2e-3, rtol=0
    )
