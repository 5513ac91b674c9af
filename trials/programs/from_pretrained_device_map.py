"""transformers' from_pretrained with device_map="cuda" and with device_map="auto"."""

import os
import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
original = LlamaForCausalLM(config).eval()
tokens = torch.randint(3, 64, (2, 8))

with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
    expected = original(tokens).logits
    original.save_pretrained(folder)
    for device_map in (device, "auto"):
        model = AutoModelForCausalLM.from_pretrained(folder, device_map=device_map)
        logits = model(tokens.to(model.device)).logits
        assert {weight.device.type for weight in model.parameters()} == {device}, device_map
        if "NO_VALUES" not in os.environ:
            torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=1e-4)
