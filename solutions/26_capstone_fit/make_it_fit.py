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
from torch.utils.checkpoint import checkpoint

from stridewise.course import also_right, mistake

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
            x = checkpoint(block, x, use_reentrant=False) if self.training else block(x)
        return normalize(x)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits: for each token, one score for each word of the vocabulary."""
        return self.head(self.hidden_states(tokens))


def load_model(config: Config, weights: dict[str, Tensor]) -> LanguageModel:
    model = LanguageModel(config).cuda()
    model.load_state_dict(weights)
    return model


def summed_loss(model: LanguageModel, hidden: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(model.head(hidden), targets, reduction="sum")


def batch_loss(model: LanguageModel, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the sum of the losses of all the targets that are not padding."""
    hidden = model.hidden_states(inputs.cuda()).flatten(0, 1)
    targets = targets.cuda().flatten()
    chunks = zip(hidden.split(512), targets.split(512), strict=True)
    return sum(checkpoint(summed_loss, model, *it, use_reentrant=False) for it in chunks)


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
        record = Record(loss, trained[-1].grad[0].clone())
        optimizer.step()
        optimizer.zero_grad()
        yield record


@torch.no_grad()
def evaluate(model: LanguageModel, inputs: Tensor, targets: Tensor) -> float:
    model.eval()
    inputs, targets = inputs.cuda(), targets.cuda()
    rows = zip(inputs.split(1), targets, strict=True)
    total = sum(cross_entropy(model(x)[0], y, reduction="sum") for x, y in rows)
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


@mistake(caught_by="test_loading_fits", starter=True)
def loads_a_second_copy() -> dict[str, str]:
    """The GPU holds the model's own weights and a copy of all the loaded weights, so it needs
    5 GiB. load_state_dict can copy each weight directly from the CPU (lesson 24).
    """
    return {
        "    model.load_state_dict(weights)\n": """\
    weights = {name: weight.cuda() for name, weight in weights.items()}
    model.load_state_dict(weights)
"""
    }


@mistake(caught_by="test_a_training_step_fits", starter=True)
def keeps_all_activations() -> dict[str, str]:
    """Two things are too large: the activations of the blocks, and the tensors that have the size
    of the logits. Checkpointing the blocks lowers the first. A chunked loss lowers the second.
    Micro-batches lower both, but not enough. Any two of these three remedies fit (lesson 21).
    """
    return {
        "checkpoint(block, x, use_reentrant=False) if self.training else block(x)": "block(x)",
        """chunks = zip(hidden.split(512), targets.split(512), strict=True)
    return sum(checkpoint(summed_loss, model, *it, use_reentrant=False) for it in chunks)
""": "return summed_loss(model, hidden, targets)\n",
    }


@mistake(caught_by="test_evaluation_fits", starter=True)
def collects_the_logits() -> dict[str, str]:
    """eval() does not stop autograd from saving activations. Also, the logits of all the sequences
    are alive at the same time. Use no_grad, and keep only the loss of each sequence (lesson 21).
    """
    return {
        "@torch.no_grad()\n": "",
        """rows = zip(inputs.split(1), targets, strict=True)
    total = sum(cross_entropy(model(x)[0], y, reduction="sum") for x, y in rows)
""": """logits = torch.cat([model(x) for x in inputs.split(1)])
    total = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
""",
    }


@mistake(caught_by="test_memory_does_not_grow", starter=True)
def records_a_view() -> dict[str, str]:
    """grad[0] is a view. The row takes 8 KiB, but it keeps the whole gradient of 16 MiB alive
    (lesson 10).
    """
    return {"grad[0].clone()": "grad[0]"}


@also_right
def micro_batches_and_a_chunked_loss() -> dict[str, str]:
    """Micro-batches of one sequence take the place of checkpointing, so no block runs twice. Each
    micro-batch divides its loss by the count of the whole batch. The model is built on the meta
    device, so no time is spent on random weights. This answer gives the same results only because
    the model has no dropout, no batch normalization and no tied weights.
    """
    return {
        "checkpoint(block, x, use_reentrant=False) if self.training else block(x)": "block(x)",
        """loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()
""": """total = 0.0
    for x, y in zip(inputs.split(1), targets.split(1), strict=True):
        loss = batch_loss(model, x, y) / count
        loss.backward()
        total += loss.item()
    return total
""",
        "hidden.split(512), targets.split(512)": "hidden.split(256), targets.split(256)",
        """model = LanguageModel(config).cuda()
    model.load_state_dict(weights)
    return model
""": """with torch.device("meta"):
        model = LanguageModel(config)
    model.load_state_dict(weights, assign=True)
    return model.cuda()
""",
    }


@also_right
def micro_batches_and_checkpointing() -> dict[str, str]:
    """Micro-batches of one sequence take the place of the chunked loss. The row of the gradient is
    copied to the CPU, and evaluate uses inference_mode. Micro-batches give the same results only
    because the model has no dropout and no batch normalization.
    """
    return {
        """chunks = zip(hidden.split(512), targets.split(512), strict=True)
    return sum(checkpoint(summed_loss, model, *it, use_reentrant=False) for it in chunks)
""": "return summed_loss(model, hidden, targets)\n",
        """loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()
""": """total = 0.0
    for x, y in zip(inputs.split(1), targets.split(1), strict=True):
        loss = batch_loss(model, x, y) / count
        loss.backward()
        total += loss.item()
    return total
""",
        "grad[0].clone()": 'grad[0].to("cpu", copy=True)',
        "@torch.no_grad()": "@torch.inference_mode()",
    }


@also_right
def backward_for_each_chunk() -> dict[str, str]:
    """The blocks are checkpointed, but the loss is not. Each chunk of the loss runs its own
    backward, which stops at a detached tensor. Then one more backward goes through the blocks. So
    the logits are computed only once.
    """
    return {
        """loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()
""": """hidden = model.hidden_states(inputs.cuda()).flatten(0, 1)
    total, gradients = 0.0, []
    for chunk, y in zip(hidden.split(512), targets.cuda().flatten().split(512), strict=True):
        detached = chunk.detach().requires_grad_()
        loss = summed_loss(model, detached, y) / count
        loss.backward()
        total += loss.item()
        gradients.append(detached.grad)
    hidden.backward(torch.cat(gradients))
    return total
"""
    }


@mistake(caught_by="test_a_training_step_fits")
def only_checkpointing() -> dict[str, str]:
    """The blocks now keep little. But the logits of the batch take 1 GiB, and backward needs three
    tensors of that size.
    """
    return {
        """chunks = zip(hidden.split(512), targets.split(512), strict=True)
    return sum(checkpoint(summed_loss, model, *it, use_reentrant=False) for it in chunks)
""": "return summed_loss(model, hidden, targets)\n"
    }


@mistake(caught_by="test_a_training_step_fits")
def only_a_chunked_loss() -> dict[str, str]:
    """The logits are now small, but the activations of the blocks are still too large."""
    return {"checkpoint(block, x, use_reentrant=False) if self.training else block(x)": "block(x)"}


@mistake(caught_by="test_a_training_step_fits")
def only_micro_batches() -> dict[str, str]:
    """A micro-batch cannot have less than one sequence. The activations and the logits of one
    sequence are still too large together.
    """
    return {
        "checkpoint(block, x, use_reentrant=False) if self.training else block(x)": "block(x)",
        """chunks = zip(hidden.split(512), targets.split(512), strict=True)
    return sum(checkpoint(summed_loss, model, *it, use_reentrant=False) for it in chunks)
""": "return summed_loss(model, hidden, targets)\n",
        """loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()
""": """total = 0.0
    for x, y in zip(inputs.split(1), targets.split(1), strict=True):
        loss = batch_loss(model, x, y) / count
        loss.backward()
        total += loss.item()
    return total
""",
    }


@mistake(caught_by="test_a_training_step_fits")
def chunks_that_are_not_freed() -> dict[str, str]:
    """The loss is computed in chunks. But each chunk saves a tensor as large as its logits for
    backward, so all those tensors are alive when backward begins (lesson 21).
    """
    return {"checkpoint(summed_loss, model, *it, use_reentrant=False)": "summed_loss(model, *it)"}


@mistake(caught_by="test_evaluation_fits")
def evaluates_with_a_graph() -> dict[str, str]:
    """Only the loss of each sequence is kept. But without no_grad, each loss keeps its graph alive,
    with all the activations of its sequence (lesson 12).
    """
    return {"@torch.no_grad()\n": ""}


@mistake(caught_by="test_evaluation_fits")
def only_no_grad() -> dict[str, str]:
    """There is no graph now. But the logits of all the sequences are alive at the same time."""
    return {
        """total = sum(cross_entropy(model(x)[0], y, reduction="sum") for x, y in rows)
""": """logits = [(model(x)[0], y) for x, y in rows]
    total = sum(cross_entropy(x, y, reduction="sum") for x, y in logits)
"""
    }


@mistake(caught_by="test_the_whole_model_is_on_the_gpu")
def a_smaller_model() -> dict[str, str]:
    """Half of the blocks need less memory, but they are a different model."""
    return {
        "range(config.blocks)": "range(min(config.blocks, 4))",
        "load_state_dict(weights)": "load_state_dict(weights, strict=False)",
    }


@mistake(caught_by="test_the_whole_model_is_on_the_gpu")
def bfloat16_weights() -> dict[str, str]:
    """This halves the memory, and at work it is often a good choice. But it changes the losses and
    the final weights, and here they must stay the same (lesson 22).
    """
    return {"LanguageModel(config).cuda()": "LanguageModel(config).bfloat16().cuda()"}


@mistake(caught_by="test_the_whole_model_is_on_the_gpu")
def runs_on_the_cpu() -> dict[str, str]:
    """The GPU is never full, because it is never used. Training is then far too slow."""
    return {
        "LanguageModel(config).cuda()": "LanguageModel(config)",
        "hidden_states(inputs.cuda())": "hidden_states(inputs)",
        "targets.cuda().flatten()": "targets.flatten()",
        "    inputs, targets = inputs.cuda(), targets.cuda()\n": "",
    }


@mistake(caught_by="test_the_work_stays_on_the_gpu")
def computes_the_loss_on_the_cpu() -> dict[str, str]:
    """The GPU needs less memory, but the CPU now does much of the work, and it is far slower."""
    return {
        "cross_entropy(model.head(hidden), targets, ": (
            "cross_entropy(model.head(hidden).cpu(), targets.cpu(), "
        )
    }


@mistake(caught_by="test_every_token_is_used")
def a_smaller_batch() -> dict[str, str]:
    """Each step now learns from half of its batch. The other sequences are never used."""
    return {"(model, inputs, targets)\n": "(model, inputs[:2], targets[:2])\n"}


@mistake(caught_by="test_every_token_is_used")
def shorter_sequences() -> dict[str, str]:
    """The model never learns from the second half of a sequence."""
    return {"(model, inputs, targets)\n": "(model, inputs[:, :512], targets[:, :512])\n"}


@mistake(caught_by="test_there_is_one_record_for_each_batch")
def fewer_steps() -> dict[str, str]:
    """Memory has less time to grow, but half of the batches are never used."""
    return {"in batches:": "in list(batches)[::2]:"}


@mistake(caught_by="test_there_is_one_record_for_each_batch")
def a_step_for_each_sequence() -> dict[str, str]:
    """Every token is used. But the optimizer takes a step after each sequence, so this is training
    with a batch size of 1. Micro-batches add up their gradients, and then take one step.
    """
    return {
        "    for inputs, targets in batches:": """\
    rows = (row for x, y in batches for row in zip(x.split(1), y.split(1), strict=True))
    for inputs, targets in rows:"""
    }


@mistake(caught_by="test_the_results_are_the_same")
def averages_the_means() -> dict[str, str]:
    """The sequences have different amounts of padding. In a mean of their means, a token of a short
    sequence counts more than a token of a long sequence (lesson 21).
    """
    return {
        """loss = batch_loss(model, inputs, targets) / count
    loss.backward()
    return loss.item()
""": """total = 0.0
    for x, y in zip(inputs.split(1), targets.split(1), strict=True):
        count = max((y != PADDING).sum().item(), 1)
        loss = batch_loss(model, x, y) / count / len(inputs)
        loss.backward()
        total += loss.item()
    return total
"""
    }


@mistake(caught_by="test_the_results_are_the_same")
def an_optimizer_with_no_state() -> dict[str, str]:
    """SGD keeps no state, so it needs less memory than AdamW. But it gives different weights."""
    return {"AdamW(trained, lr=1e-3, eps=1e-6)": "SGD(trained, lr=1e-3)"}


@mistake(caught_by="test_a_training_step_fits")
def stays_in_eval_mode() -> dict[str, str]:
    """The blocks are checkpointed only in training mode. evaluate switches that mode off, so the
    next step keeps all its activations.
    """
    return {
        """    for inputs, targets in batches:
        model.train()
""": """    model.train()
    for inputs, targets in batches:
"""
    }


@mistake(caught_by="test_a_second_call_starts_again")
def keeps_the_optimizer() -> dict[str, str]:
    """The second call allocates no new state, but it continues with the old averages of AdamW."""
    return {
        "    optimizer = torch.optim.AdamW(trained, lr=1e-3, eps=1e-6)\n": """\
    if not hasattr(model, "optimizer"):
        model.optimizer = torch.optim.AdamW(trained, lr=1e-3, eps=1e-6)
    optimizer = model.optimizer
"""
    }
