"""Flash attention in transformers, on full, padded and packed batches, and in `generate`."""

import torch
from transformers import AutoModelForCausalLM, MistralConfig

device = "cuda" if torch.cuda.is_available() else "cpu"
tokens = torch.randint(3, 64, (2, 8), generator=torch.Generator().manual_seed(0)).to(device)
mask = torch.tensor([[1] * 8, [0] * 3 + [1] * 5], device=device)
positions = torch.tensor([[0, 1, 2, 3, 4, 0, 1, 2]], device=device)
batches = [
    {"input_ids": tokens},
    {"input_ids": tokens, "attention_mask": mask},
    {"input_ids": tokens[:1], "position_ids": positions},
]


def results_with(attention: str) -> list[torch.Tensor]:
    torch.manual_seed(0)
    config = MistralConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        sliding_window=4,
    )
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation=attention, dtype=torch.float16
    ).to(device)
    results = []
    for batch in batches:
        model.zero_grad()
        logits = model(**batch, use_cache=False).logits[:, 3:]
        logits.float().square().sum().backward()
        results += [logits, model.model.layers[0].self_attn.k_proj.weight.grad]
    text = model.generate(tokens, attention_mask=mask, max_new_tokens=3, min_new_tokens=3)
    assert text.shape == (2, 11)
    return results


flash = results_with("flash_attention_2" if device == "cuda" else "sdpa")
for got, expected in zip(flash, results_with("eager"), strict=True):
    assert not (got - expected).abs().max() > 0.01 * expected.abs().max()
