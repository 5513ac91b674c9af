import torch
from torch import nn

from stridewise.checks import assert_type, fail, for_each, generator

HINTS = [
    "Which of the three kinds does each stage divide? See 'What sharding divides' in the lesson.",
    "Loop over model.parameters(). Each parameter has two sizes: its whole size, and the size of "
    "one shard. Each kind of memory uses one of those sizes.",
    "A shard has (len(weight) + ranks - 1) // ranks rows, and a row has weight.nbytes // "
    "len(weight) bytes. Add the gradient and the state only if weight.requires_grad.",
]


def expect(bytes_per_rank, model, ranks, by_stage):
    for stage, wanted in enumerate(by_stage):
        got = bytes_per_rank(model, ranks, stage)
        assert_type(got, int, float)
        if got != wanted:
            fail(f"Stage {stage} on {ranks} ranks gives {got:,} bytes, and should give {wanted:,}")


@for_each(lambda: [("one float32 weight of shape (8, 2)", {})])
def test_each_stage_divides_one_more_kind(bytes_per_rank):
    """The total is wrong for a weight that the ranks can divide equally.

    A rank keeps the weight, a gradient of the same size, and a state of twice that size. Each stage
    divides what the stage before it divides, and one more kind.
    """
    expect(bytes_per_rank, nn.Linear(2, 8, bias=False), 4, [256, 160, 112, 64])
    expect(bytes_per_rank, nn.Linear(2, 8, bias=False), 1, [256] * 4)


@for_each(lambda: [("float32 parameters of shapes (5, 4) and (5,)", {})])
def test_a_shard_has_whole_rows(bytes_per_rank):
    """The total is wrong when the number of ranks does not divide the number of rows.

    5 rows on 4 ranks take 2 rows on every rank, with the padding. Round up the rows of each
    parameter, and not its elements or its bytes. A tensor that is not divided has no padding.
    """
    expect(bytes_per_rank, nn.Linear(4, 5), 4, [400, 280, 220, 160])
    expect(bytes_per_rank, nn.Linear(4, 5), 8, [400, 240, 160, 80])


@for_each(lambda: [("a bfloat16 weight and a float32 weight, each of shape (4, 2)", {})])
def test_the_dtype_counts(bytes_per_rank):
    """The total is wrong for a model with two dtypes.

    Ask each parameter for its own size, with nbytes or element_size().
    """
    model = nn.Sequential(nn.Embedding(4, 2, dtype=torch.bfloat16), nn.Embedding(4, 2))
    expect(bytes_per_rank, model, 2, [192, 144, 120, 96])


@for_each(lambda: [("a frozen weight of shape (4, 2), and a trained bias of shape (4,)", {})])
def test_a_frozen_parameter_keeps_only_itself(bytes_per_rank):
    """The total is wrong for a model with a frozen parameter.

    A frozen parameter has no gradient and no state. It still takes memory itself, and stage 3
    divides that memory.
    """
    model = nn.Linear(2, 4)
    model.weight.requires_grad_(False)
    expect(bytes_per_rank, model, 2, [96, 80, 72, 48])


@for_each(lambda: [("two weights of shape (4, 2), one of them tied, and a module buffer", {})])
def test_each_parameter_counts_once(bytes_per_rank):
    """The total is wrong for a model with a tied weight and a module buffer.

    model.parameters() lists each Parameter once, and no module buffer. Do not compare addresses:
    on the meta device, every data_ptr() is 0.
    """
    for device in ("cpu", "meta"):
        model = nn.Sequential(*(nn.Embedding(4, 2, device=device) for _ in range(3)))
        model[2].weight = model[0].weight
        model.register_buffer("table", torch.zeros(6, device=device))
        expect(bytes_per_rank, model, 2, [256, 192, 160, 128])


def total(bytes_per_rank, model, ranks, stage):
    return {"bytes": float(bytes_per_rank(model, ranks, stage))}


@generator(use=total)
def inputs(draw):
    model = nn.Module()
    for number in range(draw.integer(1, 3)):
        shape = (draw.integer(1, 11), *draw.shape(0, 3))
        dtype = draw.choice(torch.float32, torch.bfloat16, torch.float64)
        weight = nn.Parameter(torch.zeros(shape, dtype=dtype), draw.choice(True, True, False))
        model.register_parameter(f"weight{number}", weight)
    return {"model": model, "ranks": draw.choice(2, 1, 3, 8), "stage": draw.integer(0, 3)}
