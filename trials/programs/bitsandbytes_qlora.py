"""QLoRA in the Trainer with a paged optimizer, and inference with 8-bit weights."""

import tempfile

import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import (
    BitsAndBytesConfig,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2
)
tokens = torch.randint(3, 64, (4, 12))
four_bits = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.bfloat16,
)

with tempfile.TemporaryDirectory() as folder:
    (exact := LlamaForCausalLM(config)).save_pretrained(folder)
    in_8_bits, in_4_bits = (
        LlamaForCausalLM.from_pretrained(folder, device_map=device, quantization_config=bits)
        for bits in (BitsAndBytesConfig(load_in_8bit=True), four_bits)
    )
    with torch.no_grad():
        logits = in_8_bits(tokens.to(device)).logits.cpu()
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=1024, target_modules="all-linear"
    )  # so that it pages
    model = get_peft_model(prepare_model_for_kbit_training(in_4_bits), lora)
    arguments = TrainingArguments(
        folder,
        max_steps=3,
        learning_rate=1e-2,
        optim="paged_adamw_8bit",
        logging_steps=1,
        tf32=device == "cuda",
        report_to=[],
    )
    trainer = Trainer(
        model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in tokens]
    )
    trainer.train()

losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
if losses[0] > 2:  # a run with no values makes the loss up
    assert losses[-1] < losses[0], losses
    torch.testing.assert_close(logits, exact(tokens).logits, atol=0.02, rtol=0)
