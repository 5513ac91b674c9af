"""Calculate the memory that one rank keeps, for each stage of ZeRO.

Return the bytes of the parameters, the gradients and Adam's state on one of `ranks` ranks. A
gradient is as large as its parameter, and the state is twice as large. Stage 0 divides nothing,
stage 1 the state, stage 2 also the gradients, and stage 3 also the parameters.

>>> model = torch.nn.Linear(4, 6, bias=False)  # 6 rows of 16 bytes
>>> [bytes_per_rank(model, 2, stage) for stage in range(4)]
[384, 288, 240, 192]

Also checked:
- Each tensor is divided along dimension 0. Every rank keeps the same number of rows, so round up.
- The parameters may have different dtypes, and may be on the meta device.
- A frozen parameter has no gradient and no state.
- A tied weight (one Parameter with two names) counts once. Module buffers do not count.

You can assume: different Parameters do not share memory, and each uses its whole storage.
"""

import torch

from stridewise.course import also_right, mistake


def bytes_per_rank(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """parameters() lists a tied weight once. A shard is a whole number of rows."""
    total = 0
    for weight in model.parameters():
        rows = (len(weight) + ranks - 1) // ranks
        shard = rows * weight.nbytes // len(weight)
        total += shard if stage >= 3 else weight.nbytes
        if weight.requires_grad:
            total += shard if stage >= 2 else weight.nbytes
            total += 2 * (shard if stage >= 1 else weight.nbytes)
    return total


@also_right
def first_chunk(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """chunk also rounds up, so its first view has the size of a shard."""
    total = 0
    for weight in model.parameters():
        copies = 4 if weight.requires_grad else 1
        divided = (0, 2, 3, 4)[stage] if weight.requires_grad else int(stage == 3)
        total += divided * weight.chunk(ranks)[0].nbytes + (copies - divided) * weight.nbytes
    return total


@also_right
def one_kind_at_a_time(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """A kind that is not divided is the same as a kind that is divided between one rank."""

    def kept(weights: list[torch.Tensor], from_stage: int) -> int:
        parts = ranks if stage >= from_stage else 1
        return sum(len(range(0, len(w), parts)) * w[0].numel() * w.itemsize for w in weights)

    weights = list(model.parameters())
    trained = [weight for weight in weights if weight.requires_grad]
    return kept(weights, 3) + kept(trained, 2) + 2 * kept(trained, 1)


@mistake(caught_by="test_each_stage_divides_one_more_kind")
def parameters_first(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """Stage 1 divides the optimizer state, and not the parameters."""
    total = 0
    for weight in model.parameters():
        divided = (0, 1, 2, 4)[stage]
        total += divided * weight.chunk(ranks)[0].nbytes + (4 - divided) * weight.nbytes
    return total


@mistake(caught_by="test_a_shard_has_whole_rows")
def divide_the_bytes(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """This leaves out the padding."""
    whole, divided = sum(w.nbytes for w in model.parameters()), (0, 2, 3, 4)[stage]
    return divided * whole // ranks + (4 - divided) * whole


@mistake(caught_by="test_the_dtype_counts")
def four_bytes_each(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """Only float32 has 4 bytes for each element."""
    divided = (0, 2, 3, 4)[stage]
    return 4 * sum(
        divided * w.chunk(ranks)[0].numel() + (4 - divided) * w.numel() for w in model.parameters()
    )


@mistake(caught_by="test_a_frozen_parameter_keeps_only_itself")
def train_everything(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """This gives a gradient and a state to frozen parameters too."""
    divided = (0, 2, 3, 4)[stage]
    return sum(
        divided * w.chunk(ranks)[0].nbytes + (4 - divided) * w.nbytes for w in model.parameters()
    )


@mistake(caught_by="test_each_parameter_counts_once")
def walk_the_state_dict(model: torch.nn.Module, ranks: int, stage: int) -> int:
    """A state dict has the module buffers, and it has a tied weight under each of its names."""
    total = 0
    for weight in model.state_dict(keep_vars=True).values():
        copies = 4 if weight.requires_grad else 1
        divided = (0, 2, 3, 4)[stage] if weight.requires_grad else int(stage == 3)
        total += divided * weight.chunk(ranks)[0].nbytes + (copies - divided) * weight.nbytes
    return total
