import torch
from torch import nn

from stridewise.checks import (
    FLOATS,
    SLACK,
    assert_alias,
    assert_allocates_at_most,
    assert_independent,
    assert_shares,
    assert_tensor,
    assert_unchanged,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)

HINTS = [
    'Read "Gradients as views of a bucket". Which function makes a view with the strides that you '
    "choose?",
    "Allocate the bucket first, and split it. Copy an old gradient into its view before you assign "
    "the view to .grad.",
    "For each part of bucket.split(sizes), make part.as_strided(p.shape, p.stride()). If p.grad "
    "exists, copy it into that view with copy_. Then set p.grad to the view.",
]


def trained(model):
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def with_gradients(model, step=1):
    for number, p in list(enumerate(trained(model).values()))[::step]:
        p.grad = (torch.arange(p.numel()) + 10 * number + 1).to(p.dtype).view(p.shape)
    return model


def models():
    def layers():
        return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))

    frozen, tied, transposed = layers(), layers(), layers()
    frozen[0].weight.requires_grad_(False)
    tied[1].weight = tied[0].weight
    transposed[1].weight = nn.Parameter(numbered(3, 3).float().T)
    mixed = nn.Sequential(nn.Linear(3, 3).bfloat16().requires_grad_(False), nn.Linear(3, 3))
    convolutions = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Conv2d(3, 2, 2))
    for description, model in {
        "a model with gradients": with_gradients(layers()),
        "a model with no gradients yet": layers(),
        "a model with some gradients": with_gradients(layers(), 2),
        "a frozen weight": with_gradients(frozen),
        "a frozen bfloat16 layer before a trained float32 layer": with_gradients(mixed),
        "a tied weight": with_gradients(tied),
        "a bfloat16 model": with_gradients(layers().bfloat16()),
        "a transposed weight": with_gradients(transposed),
        "a channels-last model": with_gradients(convolutions.to(memory_format=torch.channels_last)),
        "one parameter": with_gradients(nn.Linear(3, 2, bias=False)),
    }.items():
        yield description, {"model": model}


@for_each(models)
def test_the_bucket(bucket_gradients, model):
    """The bucket must have one element for each element of the parameters that require grad.

    Leave out frozen parameters. model.parameters() lists a tied parameter only once. new_zeros
    makes a tensor with the dtype and the device of an existing tensor.

    If it raises: A .grad must have the shape and the dtype of its parameter. new_zeros makes a
    tensor with the dtype of an existing tensor.
    """
    like = torch.cat([p.detach().flatten() for p in trained(model).values()])
    bucket = bucket_gradients(model)
    assert_tensor(bucket, like)
    if bucket.requires_grad or not bucket.is_contiguous():
        fail("The bucket must be contiguous, and must not require grad")


@for_each(models)
def test_the_values_stay(bucket_gradients, model):
    """A .grad does not have the right values after the call.

    Copy an existing gradient into its view. If .grad was None, the view must hold zeros, because
    backward adds to it.
    """
    wanted = {
        name: torch.zeros_like(p) if p.grad is None else p.grad.clone()
        for name, p in trained(model).items()
    }
    bucket_gradients(model)
    for name, p in trained(model).items():
        assert_values(p.grad, wanted[name], f"model.{name}.grad")


@for_each(models)
def test_each_gradient_is_its_part(bucket_gradients, model):
    """The values are right, but a .grad is not a view of its own part of the bucket.

    cat and clone make copies, and a later backward does not write to a copy. Make a view of the
    bucket, and assign the view to .grad. The parts follow the order of model.parameters().
    """
    bucket, start = bucket_gradients(model), 0
    for name, p in trained(model).items():
        assert_shares(**{f"model.{name}.grad": p.grad}, bucket=bucket)
        if (found := p.grad.storage_offset() - bucket.storage_offset()) != start:
            fail(
                f"model.{name}.grad starts at bucket[{found}], and should start at bucket[{start}]"
            )
        start += p.numel()


@for_each(models)
def test_the_strides(bucket_gradients, model):
    """A .grad is a view of the bucket, but it does not have the strides of its parameter.

    view() always gives row-major order here. as_strided takes the strides as an argument.
    """
    bucket = bucket_gradients(model)
    for name, p in trained(model).items():
        wanted = bucket.as_strided(p.shape, p.stride(), p.grad.storage_offset())
        assert_alias(p.grad, wanted, f"model.{name}.grad", bucket=bucket)


@for_each(models)
def test_nothing_else_changes(bucket_gradients, model):
    """Your code changed more than the gradients, or it did not make a new bucket.

    The parameters stay where they are, and a frozen parameter gets no .grad.
    """
    old = {f"the old {name}.grad": p.grad for name, p in trained(model).items()}
    with assert_unchanged([f"model.{name}.grad" for name in trained(model)], model=model):
        bucket = bucket_gradients(model)
    for name, gradient in old.items():
        if gradient is not None and all(gradient is not p.grad for p in model.parameters()):
            assert_independent(bucket=bucket, **{name: gradient})


def test_the_device(bucket_gradients):
    """The bucket must be on the device of the parameters.

    torch.zeros uses the CPU, unless you pass a device. This check uses the device "meta".

    If it raises: The model of this check is on the device "meta", in place of a GPU. Make the
    bucket on the device of the parameters.
    """
    if not (bucket := bucket_gradients(nn.Linear(2, 2, device="meta"))).is_meta:
        fail(f"The parameters are on meta, and the bucket is on {bucket.device}")


def large_models():
    for description, step in (("all", 1), ("some", 2)):
        model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(3)))
        model[2].weight = nn.Parameter(model[2].weight.detach().T)
        yield f"three weights, {description} with gradients", {"model": with_gradients(model, step)}
    model = nn.Linear(256, 256, bias=False)
    model.weight = nn.Parameter(model.weight.detach().T)
    model.weight.grad = torch.ones_like(model.weight)
    yield "a transposed weight, whose gradient is transposed too", {"model": model}


@for_each(large_models)
def test_only_the_bucket_is_allocated(bucket_gradients, model):
    """The views are right, but your code allocates more than the bucket.

    The gradients of a large model take many GiB. Copy each gradient directly into its view, and
    make no temporary of its size.
    """
    old = [p.grad for p in model.parameters()]  # the profiler warns if it sees them freed
    with assert_allocates_at_most(sum(p.nbytes for p in model.parameters()) + SLACK):
        bucket_gradients(model)
    del old


def then_backward(bucket_gradients, model):
    bucket = bucket_gradients(model)
    before = bucket.clone()
    sum(p.sum() for p in model.parameters()).backward()
    return {"result": before, "the bucket after a backward pass": bucket}


@generator(use=then_backward, changes=["model.*.grad"])
def inputs(draw):
    dtype, model = draw.choice(*FLOATS), nn.Module()
    for number in range(draw.integer(1, 3)):
        values = draw.tensor(draw.shape(1, 3), dtype, contiguous=True)
        p = nn.Parameter(values.permute(draw.order(range(values.dim()))))
        if number and draw.boolean():
            p.requires_grad_(False)
        elif draw.boolean():
            p.grad = draw.tensor(p.shape, dtype, infinite=True)
        model.register_parameter(f"weight{number}", p)
    return {"model": model}
