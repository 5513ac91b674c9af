"""transformers' generate with the default KV cache: greedy search, beam search and sampling."""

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
expected = [model.generate(prompt, num_beams=beams, **options) for beams in (1, 2)]

model.to(device)
results = [model.generate(prompt.to(device), num_beams=beams, **options) for beams in (1, 2)]
sampled = model.generate(prompt.to(device), do_sample=True, top_k=8, top_p=0.9, **options)

assert (sampled.device.type, sampled.shape) == (device, (2, 11))
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close([result.cpu() for result in results], expected)
