"""Average each gradient over the ranks while backward continues.

Do the main job of DDP yourself. loss comes from a plain model, which is not wrapped in DDP. Run
backward. Start to send each gradient as soon as it is complete. Afterwards, each .grad must be the
mean of that gradient over the ranks.

>>> model = nn.Linear(2, 1, bias=False).cuda()
>>> loss = model(torch.tensor([2.0, 3.0]).cuda()).sum()
>>> _ = backward_and_average(model, loss)
>>> model.weight.grad.tolist()  # the caller may read it at once
[[2.0, 3.0]]

Also checked:
- The collective for a gradient must be able to run during the backward pass of the earlier layers.
- The CPU must not wait.
- As soon as you return, the caller may use the gradients on its own stream, which is not always the
  default stream.
- A parameter may be frozen, used twice, or transposed. Each .grad must keep the strides that
  backward gave it, which are the strides of its parameter.
- Leave no hook behind: a later loss.backward() must send nothing.

You can assume: each .grad is None at the start. loss depends on every parameter that requires grad,
and every rank runs the same operations. No parameter has gaps between its cells. Your return value
is ignored.
"""

import torch
import torch.distributed as dist
from torch import nn

from stridewise.course import also_right, mistake


def backward_and_average(model: nn.Module, loss: torch.Tensor) -> None:
    """The hook only starts a collective. Every wait comes after backward, so no layer waits. If
    contiguous() made a copy, the division writes the result back into .grad.
    """
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for p, sent, handle in pending:
            handle.wait()
            torch.div(sent, dist.get_world_size(), out=p.grad)


@also_right
def send_the_cells(model: nn.Module, loss: torch.Tensor) -> None:
    """Every rank has the same strides, so the ranks can add their cells in the order of memory.
    That needs no copy. The division comes before the collective.
    """
    handles, hooks = [], []

    def start(p: torch.Tensor) -> None:
        cells = p.grad.as_strided((p.numel(),), (1,))
        handles.append(dist.all_reduce(cells.div_(dist.get_world_size()), async_op=True))

    for p in model.parameters():
        if p.requires_grad:
            hooks.append(p.register_post_accumulate_grad_hook(start))
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for handle in handles:
            handle.wait()


@also_right
def on_a_side_stream(model: nn.Module, loss: torch.Tensor) -> None:
    """A tensor hook copies each gradient. Ordinary collectives run on a side stream, and the
    caller waits for that stream once.
    """
    side, sums = torch.cuda.Stream(), {}

    def start(p: torch.Tensor, gradient: torch.Tensor) -> None:
        sums[p] = gradient.clone(memory_format=torch.contiguous_format)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            dist.all_reduce(sums[p], dist.ReduceOp.AVG)

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_hook(lambda gradient, p=p: start(p, gradient)) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        torch.cuda.current_stream().wait_stream(side)
    for p, mean in sums.items():
        p.grad.copy_(mean)


@mistake(caught_by="test_there_is_no_race")
def divide_before_the_wait(model: nn.Module, loss: torch.Tensor) -> None:
    """The division uses the tensor while the collective may still be writing to it."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for p, sent, handle in pending:
            torch.div(sent, dist.get_world_size(), out=p.grad)
            handle.wait()


@mistake(caught_by="test_there_is_no_race")
def wait_on_the_default_stream(model: nn.Module, loss: torch.Tensor) -> None:
    """Only the default stream waits, but the caller may be on another stream."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for p, sent, handle in pending:
            with torch.cuda.stream(torch.cuda.default_stream()):
                handle.wait()
            torch.div(sent, dist.get_world_size(), out=p.grad)


@mistake(caught_by="test_the_means")
def forget_to_divide(model: nn.Module, loss: torch.Tensor) -> None:
    """all_reduce gives the sum, and not the mean."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for p, sent, handle in pending:
            handle.wait()
            p.grad.copy_(sent)


@mistake(caught_by="test_unusual_parameters")
def leave_the_mean_in_the_copy(model: nn.Module, loss: torch.Tensor) -> None:
    """For a transposed gradient, contiguous() makes a copy. The mean never reaches .grad."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for _, sent, handle in pending:
            handle.wait()
            sent.div_(dist.get_world_size())


@mistake(caught_by="test_no_hook_is_left")
def keep_the_hooks(model: nn.Module, loss: torch.Tensor) -> None:
    """The hooks run again in every later backward pass, and nothing waits for their collectives."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    for p in trained:
        p.register_post_accumulate_grad_hook(start)
    try:
        loss.backward()
    finally:
        for p, sent, handle in pending:
            handle.wait()
            torch.div(sent, dist.get_world_size(), out=p.grad)


@mistake(caught_by="test_the_cpu_does_not_wait")
def synchronize(model: nn.Module, loss: torch.Tensor) -> None:
    """There is no race, but the CPU cannot queue the optimizer's step while it waits."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        torch.cuda.synchronize()
        for p, sent, _ in pending:
            torch.div(sent, dist.get_world_size(), out=p.grad)


@mistake(caught_by="test_sending_overlaps_backward")
def wait_in_the_hook(model: nn.Module, loss: torch.Tensor) -> None:
    """The stream that runs backward waits for each collective, so nothing overlaps."""
    pending = []

    def start(p: torch.Tensor) -> None:
        sent = p.grad.contiguous()
        pending.append((p, sent, dist.all_reduce(sent, async_op=True)))
        pending[-1][2].wait()

    trained = [p for p in model.parameters() if p.requires_grad]
    hooks = [p.register_post_accumulate_grad_hook(start) for p in trained]
    try:
        loss.backward()
    finally:
        for hook in hooks:
            hook.remove()
        for p, sent, handle in pending:
            handle.wait()
            torch.div(sent, dist.get_world_size(), out=p.grad)


@mistake(caught_by="test_sending_overlaps_backward")
def send_after_backward(model: nn.Module, loss: torch.Tensor) -> None:
    """A collective waits for the work that is already queued, which is now the whole backward
    pass.
    """
    loss.backward()
    for p in model.parameters():
        if p.grad is not None:
            sent = p.grad.contiguous()
            dist.all_reduce(sent, dist.ReduceOp.AVG, async_op=True).wait()
            p.grad.copy_(sent)
