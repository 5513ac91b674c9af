"""trl's GRPOTrainer, which generates its own training data."""

import tempfile

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

torch.manual_seed(0)
words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(64)}, unk_token="w0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w1")
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
)
data = Dataset.from_dict({"prompt": ["w5 w6", "w7 w8 w9"] * 2})
lengths = []


def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
    lengths.extend(map(len, completion_ids))
    return [float(sum(ids) % 3) for ids in completion_ids]


with tempfile.TemporaryDirectory() as folder:
    args = GRPOConfig(
        folder,
        use_cpu=not torch.cuda.is_available(),
        per_device_train_batch_size=4,
        num_generations=2,
        max_completion_length=5,
        max_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = LlamaForCausalLM(config)
    GRPOTrainer(model, reward, args, train_dataset=data, processing_class=tokenizer).train()

assert max(lengths) == 5, lengths
