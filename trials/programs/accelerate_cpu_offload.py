"""accelerate's cpu_offload, which copies each layer's weights to the GPU when the layer runs."""

import os

import torch
from accelerate import cpu_offload
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
model = LlamaForCausalLM(config).eval()
tokens = torch.randint(3, 64, (2, 8))

with torch.no_grad():
    expected = model(tokens).logits
    cpu_offload(model, execution_device=torch.device(device))
    results = [model(tokens.to(device)).logits for _ in range(2)]

assert model.lm_head.weight.is_meta
for logits in results:
    assert logits.device.type == device
    if "NO_VALUES" not in os.environ:
        torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=1e-4)
