"""Trainer, accelerate and Lightning under `fit --ranks 8`, with their DDP and FSDP settings."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = """
import sys, torch, transformers
setting = sys.argv[1]
config = transformers.LlamaConfig(
    vocab_size=8192, hidden_size=2048, intermediate_size=5632, num_hidden_layers=2,
    num_attention_heads=16,
)
model = transformers.LlamaForCausalLM(config)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8192, (48, 128))]
"""
STATE = 2 * 4 * 136_325_120  # AdamW's, for the whole model
SCRIPTS = {
    "Trainer": """
sharding = {} if setting == "ddp" else {
    "fsdp": "full_shard auto_wrap", "fsdp_config": {"version": int(setting[-1])}
}
arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=2, num_train_epochs=1, bf16=True, eval_strategy="epoch",
    logging_steps=1, **sharding,
)
transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:20]).train()
""",
    "accelerate": """
import accelerate
plugin = None if setting == "ddp" else accelerate.FullyShardedDataParallelPlugin(
    fsdp_version=int(setting[-1]), auto_wrap_policy="transformer_based_wrap", use_orig_params=True
)
accelerator = accelerate.Accelerator(mixed_precision="bf16", fsdp_plugin=plugin)
model, optimizer, batches = accelerator.prepare(
    model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(rows, batch_size=2)
)
for batch in batches:
    accelerator.backward(loss := model(**batch).loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    accelerator.print(accelerator.gather(loss.detach()).mean().item())
accelerator.save_state("out")
accelerator.end_training()
""",
    "Lightning": """
import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model
    def training_step(self, batch, _):
        self.log("loss", loss := self.net(**batch).loss, sync_dist=True)
        return loss
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
if setting == "fsdp":
    layer = type(model.model.layers[0])
    setting = lightning.pytorch.strategies.FSDPStrategy(auto_wrap_policy={layer})
trainer = lightning.Trainer(max_epochs=1, strategy=setting, devices=8, precision="bf16-mixed")
trainer.fit(Task(), torch.utils.data.DataLoader(rows, batch_size=2))
""",
}
SETTINGS = {
    "Trainer": ["ddp", "fsdp1", "fsdp2"],
    "accelerate": ["ddp", "fsdp1", "fsdp2"],
    "Lightning": ["ddp", "ddp_spawn", "fsdp"],
}


def check(name: str, setting: str, folder: Path) -> bool:
    script, report = folder / "train.py", folder / "report.json"
    script.write_text(MODEL + SCRIPTS[name])
    launcher = ["accelerate", "launch"] if name == "accelerate" else []
    command = [sys.executable, "-m", "stridewise", "fit", "--gpu", "l4", "--ranks", "8"]
    command += ["--json", report, *launcher, script, setting]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    share = json.loads(report.read_text())["by_kind"]["optimizer state"] / STATE
    is_right = not done.returncode and "race" not in done.stdout.replace("Traceback", "")
    is_right &= abs(share * (8 if "fsdp" in setting else 1) - 1) < 0.02
    said = done.stdout.partition("\n")[0] if is_right else done.stdout
    print(f"{name:11}{setting:10}{share:.3f} of the state. {said}", flush=True)
    return is_right


if __name__ == "__main__":
    cases = [(name, setting) for name in sys.argv[1:] or SCRIPTS for setting in SETTINGS[name]]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all([check(*case, Path(folder)) for case in cases]))  # noqa: C419
