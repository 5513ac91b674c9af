"""Make all the gradients of a model views of one bucket.

Return a new contiguous 1-D tensor, the bucket. Give each parameter that requires grad its own part
of the bucket, in the order of model.parameters(), with no gaps. Make that part the parameter's
.grad. One all_reduce could then send all the gradients.

>>> model = nn.Linear(2, 1)
>>> model.bias.grad = torch.tensor([5.0])
>>> bucket = bucket_gradients(model)
>>> model(torch.tensor([2.0, 3.0])).backward()
>>> bucket
tensor([2., 3., 6.])

Also checked:
- An existing gradient keeps its values. A .grad that was None becomes zeros.
- Each .grad has the strides of its parameter, as it does in DDP. A parameter may be transposed or
  channels-last.
- A frozen parameter gets no part, and a tied parameter gets only one part.
- The bucket has the dtype and the device of the trained parameters, and does not require grad.
- Allocate nothing but the bucket.

You can assume: at least one parameter requires grad. All such parameters have the same dtype and
device, and no parameter has gaps between its cells.
"""

import torch
from torch import nn

from stridewise.course import also_right, mistake


def bucket_gradients(model: nn.Module) -> torch.Tensor:
    """as_strided keeps the offset of `part`, and gives the view the layout of the parameter.
    copy_ follows the strides of both tensors, so the old gradient may have any layout.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    sizes = [p.numel() for p in trained]
    bucket = trained[0].new_zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.as_strided(p.shape, p.stride())
        if p.grad is not None:
            view.copy_(p.grad)
        p.grad = view
    return bucket


@also_right
def permute_each_part(model: nn.Module) -> torch.Tensor:
    """Each part is viewed in the order in which the parameter lies in memory. permute then
    restores the order of the dimensions.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    bucket = torch.empty(
        sum(map(torch.numel, trained)), dtype=trained[0].dtype, device=trained[0].device
    )
    start = 0
    for p in trained:
        order = sorted(range(p.dim()), key=p.stride, reverse=True)
        part = bucket[start : start + p.numel()].view([p.shape[dim] for dim in order])
        view = part.permute([order.index(dim) for dim in range(p.dim())])
        p.grad = view.zero_() if p.grad is None else view.copy_(p.grad)
        start += p.numel()
    return bucket


@also_right
def point_at_the_storage(model: nn.Module) -> torch.Tensor:
    """set_ makes a tensor use the bucket's storage, with any offset and strides."""
    trained = [p for p in model.parameters() if p.requires_grad]
    end = sum(p.numel() for p in trained)
    bucket = trained[0].new_zeros(end)
    for p in reversed(trained):
        end -= p.numel()
        old, p.grad = (
            p.grad,
            p.new_empty(0).set_(bucket.untyped_storage(), end, p.shape, p.stride()),
        )
        if old is not None:
            p.grad += old
    return bucket


@mistake(caught_by="test_the_bucket")
def include_frozen_parameters(model: nn.Module) -> torch.Tensor:
    """Frozen parameters have no gradients, so their parts only waste memory."""
    trained = list(model.parameters())
    sizes = [p.numel() for p in trained]
    bucket = trained[0].new_zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.as_strided(p.shape, p.stride())
        if p.grad is not None:
            view.copy_(p.grad)
        p.grad = view
    return bucket


@mistake(caught_by="test_the_bucket")
def always_float32(model: nn.Module) -> torch.Tensor:
    """torch.zeros makes float32, whatever the dtype of the model is."""
    trained = [p for p in model.parameters() if p.requires_grad]
    sizes = [p.numel() for p in trained]
    bucket = torch.zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.as_strided(p.shape, p.stride())
        if p.grad is not None:
            view.copy_(p.grad)
        p.grad = view
    return bucket


@mistake(caught_by="test_the_values_stay")
def drop_the_old_gradients(model: nn.Module) -> torch.Tensor:
    """The gradients that were already accumulated are lost."""
    trained = [p for p in model.parameters() if p.requires_grad]
    sizes = [p.numel() for p in trained]
    bucket = trained[0].new_zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.as_strided(p.shape, p.stride())
        p.grad = view
    return bucket


@mistake(caught_by="test_each_gradient_is_its_part")
def join_copies(model: nn.Module) -> torch.Tensor:
    """cat copies. The bucket has the right values now, but the next backward does not change it."""
    trained = [p for p in model.parameters() if p.requires_grad]
    for p in trained:
        if p.grad is None:
            p.grad = torch.zeros_like(p)
    return torch.cat([p.grad.flatten() for p in trained])


@mistake(caught_by="test_the_strides")
def row_major_views(model: nn.Module) -> torch.Tensor:
    """view_as copies only the shape. The view is always in row-major order."""
    trained = [p for p in model.parameters() if p.requires_grad]
    sizes = [p.numel() for p in trained]
    bucket = trained[0].new_zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.view_as(p)
        if p.grad is not None:
            view.copy_(p.grad)
        p.grad = view
    return bucket


@mistake(caught_by="test_only_the_bucket_is_allocated")
def zeros_for_missing_gradients(model: nn.Module) -> torch.Tensor:
    """The zeros are a temporary of the size of the parameter."""
    trained = [p for p in model.parameters() if p.requires_grad]
    sizes = [p.numel() for p in trained]
    bucket = trained[0].new_zeros(sum(sizes))
    for p, part in zip(trained, bucket.split(sizes), strict=True):
        view = part.as_strided(p.shape, p.stride())
        view.copy_(torch.zeros_like(p) if p.grad is None else p.grad)
        p.grad = view
    return bucket
