"""The switches of lesson 27: small optimizer state, LoRA, checkpointing, offloading and 4 bits."""

import os
import tempfile
from contextlib import AbstractContextManager

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    BitsAndBytesConfig,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2
)
tokens = torch.randint(3, 64, (2, 12))


def state_per_parameter(folder: str, optim: str) -> float:
    model = LlamaForCausalLM(config)
    arguments = TrainingArguments(
        folder, max_steps=1, optim=optim, save_strategy="no", report_to=[]
    )
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    weight = model.model.layers[0].mlp.up_proj.weight
    state = trainer.optimizer.state[weight].values()
    return sum(value.nbytes for value in state if torch.is_tensor(value)) / weight.numel()


with tempfile.TemporaryDirectory() as folder:
    assert state_per_parameter(folder, "adamw_8bit") < 2.5
    assert state_per_parameter(folder, "adafactor") < 0.5
    LlamaForCausalLM(config).save_pretrained(folder)
    bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    base = LlamaForCausalLM.from_pretrained(folder, device_map=device, quantization_config=bits)

assert not base.training
mlp = base.model.layers[0].mlp
assert mlp.up_proj.weight.nbytes == 64 * 128 // 2
model = get_peft_model(base, LoraConfig(r=16, target_modules="all-linear"))
model.gradient_checkpointing_enable()
calls = []
mlp.register_forward_pre_hook(lambda *_: calls.append(None))


def step(saving: AbstractContextManager) -> tuple[int, list[torch.Tensor]]:
    """How often the layer ran, and the gradients of the adapters."""
    calls.clear()
    model.zero_grad()
    with saving:
        loss = model(tokens.to(device), labels=tokens.to(device), use_cache=False).loss
    loss.backward()
    return len(calls), [p.grad.cpu() for p in model.parameters() if p.requires_grad]


runs_in_eval_mode, expected = step(torch.enable_grad())
model.train()
runs_in_training_mode, gradients = step(torch.autograd.graph.save_on_cpu(pin_memory=True))
assert (runs_in_eval_mode, runs_in_training_mode) == (1, 2)
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(gradients, expected)
