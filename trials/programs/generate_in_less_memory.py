"""The switches of lesson 28: last-token logits, chunked prefill, and reduced logits in Trainer."""

import os
import tempfile

import torch
from transformers import EvalPrediction, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
model = LlamaForCausalLM(config).eval().to(device)
prompts = torch.randint(3, 64, (2, 8))
tokens = prompts.to(device)

with torch.no_grad():
    whole, last = model(tokens), model(tokens, logits_to_keep=1).logits
assert last.shape == (2, 1, 64)
assert whole.past_key_values.layers[0].keys.shape == (2, config.num_key_value_heads, 8, 8)

read, scored = [], []
model.model.embed_tokens.register_forward_pre_hook(lambda _, args: read.append(args[0].shape[1]))
model.lm_head.register_forward_pre_hook(lambda _, args: scored.append(args[0].shape[1]))
options = {"min_new_tokens": 2, "max_new_tokens": 2, "pad_token_id": 0}
expected = model.generate(tokens, **options)
assert read == [8, 1] and scored == [1, 1], (read, scored)
read.clear()
chunked = model.generate(tokens, prefill_chunk_size=4, **options)
assert read == [4, 4, 1], read
if "NO_VALUES" not in os.environ:
    torch.testing.assert_close(last, whole.logits[:, -1:])
    torch.testing.assert_close(chunked, expected)


def metrics(result: EvalPrediction) -> dict[str, int]:
    return {"kept": result.predictions.size}


rows = [{"input_ids": row, "labels": row} for row in prompts]
for reduce, per_token in ((None, 64), (lambda logits, labels: logits.argmax(dim=-1), 1)):
    with tempfile.TemporaryDirectory() as folder:
        args = TrainingArguments(folder, report_to="none", disable_tqdm=True)
        trainer = Trainer(
            model, args, compute_metrics=metrics, preprocess_logits_for_metrics=reduce
        )
        assert trainer.evaluate(rows)["eval_kept"] == prompts.numel() * per_token
