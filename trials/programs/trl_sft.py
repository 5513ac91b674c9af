"""trl's SFTTrainer, first without activation offloading and then with it."""

import os
import tempfile

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(64)}, unk_token="w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w2")
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
data = Dataset.from_dict({"input_ids": torch.randint(3, 64, (4, 16)).tolist()})

for offload in (False, device == "cuda"):
    with tempfile.TemporaryDirectory() as folder:
        args = SFTConfig(
            folder,
            use_cpu=device == "cpu",
            activation_offloading=offload,
            learning_rate=1e-2,
            max_steps=3,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        model = LlamaForCausalLM(config)
        trainer = SFTTrainer(model, args, train_dataset=data, processing_class=tokenizer)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert model.device.type == device
    if "NO_VALUES" not in os.environ:
        assert losses[-1] < losses[0], (offload, losses)
