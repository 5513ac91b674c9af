"""A transformers text-generation pipeline with batches."""

import os

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, pipeline

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(64)}, unk_token="w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w2")
tokenizer.padding_side = "left"
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
model = LlamaForCausalLM(config).eval()
prompts = ["w5 w6 w7", "w8 w9", "w10 w11 w12 w13"]
options = {"max_new_tokens": 4, "do_sample": False, "batch_size": 2}

expected = pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")(prompts, **options)
generator = pipeline("text-generation", model, tokenizer=tokenizer, device=device)
result = generator(prompts, **options)

assert generator.model.device.type == device
if "NO_VALUES" not in os.environ:
    assert result == expected, (result, expected)
