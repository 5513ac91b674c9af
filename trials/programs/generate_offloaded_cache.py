"""transformers' generate with the offloaded KV cache, which prefetches on a second stream."""

import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
model = LlamaForCausalLM(config).eval()
prompt = torch.randint(3, 64, (2, 5))
options = {"min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
expected = model.generate(prompt, **options)

model.to(device)
cache = "offloaded" if device == "cuda" else "dynamic"
result = model.generate(prompt.to(device), cache_implementation=cache, **options)

assert result.device.type == device
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(result.cpu(), expected)
