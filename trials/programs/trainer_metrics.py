"""Seq2SeqTrainer's evaluation with metrics, with and without generate."""

import tempfile

import torch
from transformers import (
    EvalPrediction,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    T5Config,
    T5ForConditionalGeneration,
)

torch.manual_seed(0)
config = T5Config(
    vocab_size=64, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2, decoder_start_token_id=0
)
rows = [torch.randint(3, 64, (length,)) for length in (4, 7, 5, 6)]


def collate(batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
    return {"input_ids": ids, "attention_mask": ids.ne(0), "labels": ids.where(ids != 0, -100)}


def metrics(result: EvalPrediction) -> dict[str, int]:
    predictions = result.predictions
    first = predictions[0] if isinstance(predictions, tuple) else predictions
    return {"tokens": int((result.label_ids > 0).sum()), "length": first.shape[1]}


for generates in (False, True):
    with tempfile.TemporaryDirectory() as folder:
        args = Seq2SeqTrainingArguments(
            folder,
            per_device_train_batch_size=2,
            per_device_eval_batch_size=2,
            num_train_epochs=1,
            eval_strategy="epoch",
            save_strategy="epoch",
            load_best_model_at_end=True,
            predict_with_generate=generates,
            report_to="none",
            disable_tqdm=True,
        )
        model = T5ForConditionalGeneration(config)
        trainer = Seq2SeqTrainer(model, args, collate, rows, rows, compute_metrics=metrics)
        trainer.train()
        found = trainer.evaluate()
        assert trainer.state.best_model_checkpoint
    assert found["eval_tokens"] == 22 and found["eval_length"] >= 7, found
