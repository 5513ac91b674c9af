"""Mixtures of experts from transformers, with the default implementation and with the eager one."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "output_router_logits": True}
qwen = {"num_experts": 6, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
ids = torch.randint(3, 64, (2, 32)).to(device)

for name, extra in {"mixtral": {"num_local_experts": 4}, "qwen2_moe": qwen}.items():
    for options in ({}, {"experts_implementation": "eager"}):
        config = AutoConfig.for_model(name, **sizes, **extra)
        model = AutoModelForCausalLM.from_config(config, **options).to(device)
        model(ids, labels=ids).loss.backward()
        assert all(weight.grad is not None for weight in model.parameters())
        model.config.output_router_logits = False
        result = model.generate(ids, min_new_tokens=2, max_new_tokens=2, pad_token_id=0)
        assert result.shape == (2, 34)
