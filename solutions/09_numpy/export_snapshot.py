"""Copy the current values of a tensor into a NumPy array.

A logger keeps the array, and plots it after training. Until then, training keeps changing x in
place. Return a NumPy array that has the shape and the values of x, and shares no memory with x.

>>> x = torch.tensor([1.0, 2.0])
>>> array = export_snapshot(x)
>>> x[0] = 9
>>> array  # not changed
array([1., 2.], dtype=float32)

Also checked:
- x may require grad.
- The array has the dtype of x. But NumPy has no bfloat16, so bfloat16 becomes float32.
- You copy only once: allocate no more memory than the size of the array.

You can assume: x is on the CPU, and has at least one dimension and one element. Its dtype is
bfloat16, or a dtype that NumPy has.
"""

import numpy as np
import torch

from stridewise.course import also_right, mistake


def export_snapshot(x: torch.Tensor) -> np.ndarray:
    """With copy=True, to() copies exactly once, whether or not the dtype changes.

    The array shares memory only with that copy.
    """
    dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
    return x.detach().to(dtype, copy=True).numpy()


@also_right
def copy_in_numpy(x: torch.Tensor) -> np.ndarray:
    """Each branch copies once.

    The second branch has a side effect: it calls numpy() on the storage of x, so that storage can
    no longer be resized.
    """
    if x.dtype == torch.bfloat16:
        return x.detach().float().numpy()
    return x.detach().numpy().copy()


@mistake(caught_by="test_the_array_shares_nothing_with_x")
def detach_cpu_numpy(x: torch.Tensor) -> np.ndarray:
    """For a tensor on the CPU, detach(), cpu() and numpy() make no copy.

    The array shares memory with x.
    """
    if x.dtype == torch.bfloat16:
        x = x.float()
    return x.detach().cpu().numpy()


@mistake(caught_by="test_the_array_shares_nothing_with_x")
def forced(x: torch.Tensor) -> np.ndarray:
    """force=True allows a copy if a copy is needed, but it does not ask for a copy.

    So the array can share memory with x.
    """
    return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


@mistake(caught_by="test_a_parameter_is_exported")
def clone_alone(x: torch.Tensor) -> np.ndarray:
    """If x requires grad, its clone requires grad too. Then numpy() raises an error."""
    return (x.float() if x.dtype == torch.bfloat16 else x.clone()).numpy()


@mistake(caught_by="test_bfloat16_becomes_float32")
def no_conversion(x: torch.Tensor) -> np.ndarray:
    """numpy() never changes the dtype, and NumPy has no bfloat16.

    So this raises an error for a bfloat16 tensor.
    """
    return x.detach().clone().numpy()


@mistake(caught_by="test_it_copies_once")
def convert_then_copy(x: torch.Tensor) -> np.ndarray:
    """Converting bfloat16 to float32 already makes a copy. Then copy() makes a second copy."""
    if x.dtype == torch.bfloat16:
        x = x.float()
    return x.detach().numpy().copy()


@mistake(caught_by="inputs")
def widens_what_requires_grad(x: torch.Tensor) -> np.ndarray:
    """This assumes that a tensor that requires grad is float32 or bfloat16.

    But a float16 or float64 tensor may require grad too, and its array must keep that dtype.
    """
    dtype = torch.float32 if x.requires_grad or x.dtype == torch.bfloat16 else x.dtype
    return x.detach().to(dtype, copy=True).numpy()


@mistake(caught_by="test_a_later_call_leaves_an_earlier_array_alone")
def reuses_a_buffer(x: torch.Tensor, buffers: dict = {}) -> np.ndarray:  # noqa: B006
    """All the arrays of one shape and dtype use the same buffer, so they show the latest values."""
    dtype = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
    if (x.shape, dtype) not in buffers:
        buffers[x.shape, dtype] = torch.empty(x.shape, dtype=dtype)
    return buffers[x.shape, dtype].copy_(x.detach()).numpy()
