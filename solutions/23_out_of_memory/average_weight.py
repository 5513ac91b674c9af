"""Average a weight over training steps, on a nearly full GPU.

Call step() `steps` times. Each call changes `weight` in place, and needs one very large temporary
tensor. Return a new GPU tensor: the mean of the values that `weight` has after each call. The code
below runs out of memory in the second step. Fix the bug.

>>> weight = torch.zeros(2, device="cuda")
>>> average_weight(lambda: weight.add_(2), weight, steps=3).tolist()  # of 2, 4 and 6
[4.0, 4.0]
>>> weight.tolist()
[6.0, 6.0]

Also checked:
- The GPU has room for the temporary tensor, for `weight`, and for three more tensors of the size of
  `weight`. It has no room for a second temporary tensor.
- step() may return None, so read the values from `weight`.

You can assume: `weight` is a float32 tensor that does not require grad. `steps` is at least 1. At
the start, the allocator has no unused segment. You may call empty_cache(), and use CPU memory.
"""

from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake


def average_weight(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """`total` is allocated before the large segment exists, so it gets a segment of its own. The
    additions are in place, so `total` stays in that segment. If `weight` is a parameter, detach()
    keeps autograd from recording the sum.
    """
    total = torch.zeros_like(weight)
    for _ in range(steps):
        step()
        total += weight.detach()
    return total / steps


@also_right
def release_before_the_clone(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """After the first step, the large segment is empty. One empty_cache() gives it back, so the
    clone cannot be placed there.
    """
    step()
    torch.cuda.empty_cache()
    total = weight.detach().clone()
    for _ in range(steps - 1):
        step()
        total += weight.detach()
    return total / steps


@also_right
def running_mean(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The temporaries of the update are placed in the large segment. That does no harm, because
    they are freed before the next step.
    """
    mean = torch.zeros_like(weight)
    for count in range(1, steps + 1):
        step()
        mean += (weight.detach() - mean) / count
    return mean


@also_right
def sum_on_the_cpu(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """A sum on the CPU needs no GPU memory. But every step waits for a copy to the CPU."""
    total = 0
    for _ in range(steps):
        step()
        total = total + weight.detach().cpu()
    return (total / steps).to(weight.device)


@mistake(caught_by="test_the_second_step_fits", starter=True)
def allocates_late(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The clone is placed in the large segment that the first step has just stopped using."""
    total = None
    for _ in range(steps):
        step()
        if total is None:
            total = weight.clone()
        else:
            total += weight
    return total / steps


@mistake(caught_by="test_the_second_step_fits")
def empties_the_cache_too_late(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The clone is already in the large segment, so empty_cache() cannot give that segment back."""
    step()
    total = weight.clone()
    for _ in range(steps - 1):
        torch.cuda.empty_cache()
        step()
        total += weight
    return total / steps


@mistake(caught_by="test_the_second_step_fits")
def adds_out_of_place(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The first `total` is allocated early. But `total + weight` allocates a new tensor, and the
    new tensor is placed in the large segment.
    """
    total = torch.zeros_like(weight)
    for _ in range(steps):
        step()
        total = total + weight
    return total / steps


@mistake(caught_by="test_many_steps_fit")
def keeps_every_value(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """Nothing is fragmented, but the live tensors grow with the number of steps."""
    history = weight.new_empty(steps, *weight.shape)
    for row in history:
        step()
        row.copy_(weight)
    return history.mean(0)


@mistake(caught_by="test_the_mean_is_right")
def starts_from_a_clone(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The clone is early enough, but the sum now includes the value from before the first step."""
    total = weight.clone()
    for _ in range(steps):
        step()
        total += weight
    return total / steps


@mistake(caught_by="test_the_second_step_fits")
def skips_a_failed_step(step: Callable, weight: torch.Tensor, steps: int) -> torch.Tensor:
    """The error is gone, but its cause is not. Every step after the first fails, and is skipped."""
    step()
    total = weight.clone()
    for _ in range(steps - 1):
        try:
            step()
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()
        total += weight
    return total / steps
