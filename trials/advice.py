"""Compares each figure of `fit --advise` with the same change made by hand, in real libraries."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 0.03
MODEL = """
import sys, torch, transformers
hand = sys.argv[1]
config = transformers.LlamaConfig(
    vocab_size=32000, hidden_size=2048, intermediate_size=5632, num_hidden_layers=6,
    num_attention_heads=16,
)
model = transformers.LlamaForCausalLM(config)
if hand == "16-bit weights":
    model.to(torch.bfloat16)
is_narrow = hand in ("autocast to bfloat16", "16-bit weights")
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32000, (18, 1024))]
"""
SCRIPTS = {
    "Trainer": """
optimizers = {"fused optimizer": "adamw_torch_fused", "8-bit optimizer state": "adamw_bnb_8bit"}
arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=6, num_train_epochs=1, save_strategy="no", bf16=is_narrow,
    optim=optimizers.get(hand, "adamw_torch"), gradient_checkpointing=hand == "checkpointing",
)
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
if hand == "activations on the CPU":
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        trainer.train()
else:
    trainer.train()
""",
    "Lightning": """
import contextlib, lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model
    def training_step(self, batch, _):
        on_cpu = torch.autograd.graph.save_on_cpu(pin_memory=True)
        with on_cpu if hand == "activations on the CPU" else contextlib.nullcontext():
            return self.net(**batch).loss
    def configure_optimizers(self):
        if hand == "8-bit optimizer state":
            import bitsandbytes
            return bitsandbytes.optim.AdamW8bit(self.parameters())
        return torch.optim.AdamW(self.parameters(), fused=hand == "fused optimizer" or None)
    def on_train_batch_end(self, *_):
        if hand == "earlier zero_grad":
            self.optimizers().zero_grad()
if hand == "checkpointing":
    model.gradient_checkpointing_enable({"use_reentrant": False})
precision = "bf16-mixed" if is_narrow else "32-true"
trainer = lightning.Trainer(max_epochs=1, precision=precision, enable_checkpointing=False)
trainer.fit(Task(), torch.utils.data.DataLoader(rows, batch_size=6))
""",
}
EXPANDABLE = """
import os, sys
if sys.argv[1] == "expandable segments":
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
"""


def fit(script: Path, hand: str, *options: str) -> dict:
    report = script.with_suffix(".json")
    command = [sys.executable, "-m", "stridewise", "fit", "--gpu", "a100-80gb", *options]
    done = subprocess.run(
        [*command, "--json", report, script, hand], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(report.read_text())


def main() -> int:
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        for name, body in SCRIPTS.items():
            (script := Path(folder, "train.py")).write_text(EXPANDABLE + MODEL + body)
            for row in fit(script, "nothing", "--advise")["advice"]:
                ours, by_hand = row["needed_bytes"], fit(script, row["remedy"])["needed_bytes"]
                errors.append(ours / by_hand - 1)
                print(
                    f"{name:10}{row['remedy']:25}{by_hand >> 20:7} MiB {errors[-1]:+.2%}",
                    flush=True,
                )
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
