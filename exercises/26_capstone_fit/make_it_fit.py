"""Make a fine-tuning script fit on a GPU of 4 GiB, and keep its results the same.

The script fine-tunes a language model whose weights take 2.5 GiB. It trains one layer in each
block, and all the other weights are frozen. Its results are right, but it was written for a much
larger GPU. With a very small model, it runs like this:

>>> config = Config(vocabulary=10, width=8, heads=2, blocks=2)
>>> model = load_model(config, LanguageModel(config).state_dict())
>>> inputs, targets = torch.tensor([[1, 2, 3]]), torch.tensor([[2, 3, PADDING]])
>>> first, second = fine_tune(model, [(inputs, targets)] * 2)
>>> evaluate(model, inputs, targets) < second.loss < first.loss
True

At its full size, which is Config(), the script runs out of memory in four places. Its users say:

1. "It fails in load_model, although the weights are much smaller than the GPU."
2. "If we get past that, it fails in a training step. A batch has 4 sequences of 1,024 tokens."
3. "It fails in evaluate, although we give the model only one sequence at a time."
4. "With short sequences, training starts well. It fails after about 60 steps."

To see the first error, run this command. With --no-values, the simulated GPU computes nothing, so
your computer does not need the memory. The losses that the script then prints have no meaning.

    python course.py simulate --no-values --memory 4GiB exercises/26_capstone_fit/make_it_fit.py

The budget, at the full size:

- In load_model, in each training step and in evaluate, the GPU's tensors take at most 4 GiB at the
  same time. This includes the weights. In training and in evaluate, it also includes the
  optimizer's state. The budget must hold for a training batch of 4 sequences, and for evaluate
  with up to 500 sequences. Each sequence has 1,024 tokens, and may have no padding.
- A step leaves at most 64 KiB more on the GPU than the step before it, even if the caller keeps
  every Record. The first two steps may leave more.
- The work stays on the GPU. fine_tune and evaluate use at most 8 MiB of new tensors on the CPU.

You may change any code. These names and this behaviour must stay, for any Config:

- load_model(config, weights) returns the whole model, in float32, on the GPU. Its parameters keep
  their names, and the same parameters stay frozen.
- fine_tune(model, batches) takes one optimizer step for each batch, and yields a Record after each
  step. Every sequence and every token of the batch counts in that step. The caller may call
  fine_tune again on the same model, and each call starts with a new optimizer.
- evaluate(model, inputs, targets) returns the mean loss as a float, for any number of sequences.
  The caller may call it between two steps.
- The Records, the results of evaluate and the final weights stay the same as they are now. Only
  float32 rounding may differ.

You can assume: weights, inputs and targets are on the CPU. inputs and targets have the shape
(sequences, tokens). A batch may have any number of sequences, and any amount of padding, at any
position. One of its sequences may even be all padding, and the mean loss of that sequence is NaN.
But at least one target in the batch is not padding.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, layer_norm, scaled_dot_product_attention

PADDING = -100  # cross_entropy ignores a target that has this value


class Config(NamedTuple):
    vocabulary: int = 65536
    width: int = 2048
    heads: int = 16
    blocks: int = 8


class Record(NamedTuple):
    loss: float  # the mean over all the targets of the batch that are not padding
    gradient_row: Tensor  # for a chart: the first row of the last trained weight's gradient


def normalize(x: Tensor) -> Tensor:
    return layer_norm(x, x.shape[-1:])


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width, bias=False)
        self.up = nn.Linear(config.width, 4 * config.width, bias=False)
        self.down = nn.Linear(4 * config.width, config.width, bias=False)

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        attended = scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(attended.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(normalize(x))
        return x + self.down(gelu(self.up(normalize(x))))


class LanguageModel(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embed = nn.Embedding(config.vocabulary, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        for name, parameter in self.named_parameters():
            parameter.requires_grad = name.endswith(".out.weight")

    def hidden_states(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return normalize(x)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits: for each token, one score for each word of the vocabulary."""
        return self.head(self.hidden_states(tokens))


def load_model(config: Config, weights: dict[str, Tensor]) -> LanguageModel:
    model = LanguageModel(config).cuda()
    weights = {name: weight.cuda() for name, weight in weights.items()}
    model.load_state_dict(weights)
    return model


def summed_loss(model: LanguageModel, hidden: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(model.head(hidden), targets, reduction="sum")


def batch_loss(model: LanguageModel, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the sum of the losses of all the targets that are not padding."""
    hidden = model.hidden_states(inputs.cuda()).flatten(0, 1)
    targets = targets.cuda().flatten()
    return summed_loss(model, hidden, targets)


def compute_gradients(model: LanguageModel, inputs: Tensor, targets: Tensor) -> float:
    count = (targets != PADDING).sum().item()
    loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()


def fine_tune(model: LanguageModel, batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[Record]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-3, eps=1e-6)
    for inputs, targets in batches:
        model.train()
        loss = compute_gradients(model, inputs, targets)
        record = Record(loss, trained[-1].grad[0])
        optimizer.step()
        optimizer.zero_grad()
        yield record


def evaluate(model: LanguageModel, inputs: Tensor, targets: Tensor) -> float:
    model.eval()
    inputs, targets = inputs.cuda(), targets.cuda()
    logits = torch.cat([model(x) for x in inputs.split(1)])
    total = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    return (total / (targets != PADDING).sum()).item()


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This script needs a GPU. Its docstring says how to simulate one.")
    config = Config()
    # Random weights and random tokens take the place of a checkpoint and a dataset.
    model = load_model(config, LanguageModel(config).state_dict())
    text = torch.randint(config.vocabulary, (4, 4, 1025))
    *batches, validation = [(tokens[:, :-1], tokens[:, 1:]) for tokens in text]
    records = []
    for record in fine_tune(model, batches):
        records.append(record)
        print(f"loss {record.loss:.3f}, validation loss {evaluate(model, *validation):.3f}")


if __name__ == "__main__":
    main()
