"""transformers' generate: greedy, with sampling, with beams and with a static cache."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
model = LlamaForCausalLM(config).eval().to(device)
prompt = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]]).to(device)
common = {"attention_mask": prompt.ne(0).long(), "pad_token_id": 0, "eos_token_id": 1}

for options in (
    {},
    {"do_sample": True, "top_k": 8, "top_p": 0.9, "repetition_penalty": 1.2},
    {"num_beams": 3},
    {"num_beams": 2, "do_sample": True, "no_repeat_ngram_size": 2},
    {"cache_implementation": "static"},
):
    result = model.generate(prompt, min_new_tokens=4, max_new_tokens=4, **common, **options)
    assert result.shape == (2, 8), (options, result.shape)
