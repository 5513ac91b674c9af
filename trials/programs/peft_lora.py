"""peft's LoRA: train an adapter, save it, load it and merge it into the base model."""

import copy
import os
import tempfile

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
base = LlamaForCausalLM(config).to(device)
lora = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=["q_proj", "v_proj"])
model = get_peft_model(copy.deepcopy(base), lora)
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
tokens = torch.randint(3, 64, (4, 12), device=device)

losses = []
for _ in range(5):
    optimizer.zero_grad()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder, save_embedding_layers=False)
    merged = PeftModel.from_pretrained(base, folder).merge_and_unload()

assert merged.device.type == device
if "NO_VALUES" not in os.environ:
    assert losses[-1] < losses[0], losses
    torch.testing.assert_close(merged(tokens).logits, model(tokens).logits, atol=1e-4, rtol=1e-4)
