"""Resumes Trainer, TRL and Lightning under `fit`, from checkpoints that have real values.

The checkpoints are made on the simulated GPU, so their tensors are marked "cuda".
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def train(folder: Path, resumes: bool) -> None:
    import datasets
    import lightning
    import peft
    import tokenizers
    import torch
    import transformers as hf
    import trl

    config = hf.LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1
    )
    config.num_attention_heads = config.num_key_value_heads = 2
    config.head_dim = 16
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(3, 64, (8, 12)).tolist()]
    steps = 4 if resumes else 2
    options = {"max_steps": steps, "save_steps": 2, "save_total_limit": 1, "report_to": "none"}
    options |= {"per_device_train_batch_size": 2, "disable_tqdm": True}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, unk_token="end"))
    plain = hf.Trainer(
        hf.LlamaForCausalLM(config),
        hf.TrainingArguments(str(folder / "trainer"), **options),
        train_dataset=rows,
    )
    tuner = trl.SFTTrainer(
        hf.LlamaForCausalLM(config),
        trl.SFTConfig(str(folder / "trl"), **options),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=hf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end"),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
    )
    for trainer in (plain, tuner):
        trainer.train(resume_from_checkpoint=resumes)
        counts = {int(state["step"]) for state in trainer.optimizer.state.values()}
        print(type(trainer).__name__, trainer.state.global_step, counts)
        assert trainer.state.global_step == steps

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            assert self.global_step >= steps - 2
            return self.layer(batch).square().mean()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    last = folder / "last.ckpt"
    runner = lightning.Trainer(max_epochs=steps, logger=False, default_root_dir=folder)
    loader = torch.utils.data.DataLoader(torch.randn(4, 8), batch_size=4)
    runner.fit(Model(), loader, ckpt_path=last if resumes else None)
    runner.save_checkpoint(last)
    assert runner.global_step == steps


def main(folder: Path) -> bool:
    def run(*command: str, part: str) -> int:
        words = [sys.executable, "-m", "stridewise", *command, __file__, part, str(folder)]
        return subprocess.run(words, check=False).returncode

    def files() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    if run("simulate", part="start"):
        return False
    before = files()
    return run("fit", "--gpu", "l4", part="resume") == 0 and files() == before


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[2]), resumes=sys.argv[1] == "resume")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(not main(Path(scratch)))
