"""Make a contiguous copy of a tensor, and copy only once.

You need to call a function that accepts only contiguous input. That function also overwrites its
input. Return a contiguous copy of x that is safe to give to such a function.

>>> x = torch.tensor([[1, 2], [3, 4]]).T
>>> result = own_copy(x)
>>> result.is_contiguous()
True
>>> result[0, 0] = 99
>>> x[0, 0]  # not changed
tensor(1)

Also checked:
- The result shares no memory with x, even when x is already contiguous.
- x may have any dtype. The result has the same dtype.
- You allocate no more memory than the size of the result.
"""

import torch

from stridewise.course import also_right, mistake


def own_copy(x: torch.Tensor) -> torch.Tensor:
    """clone always copies. memory_format tells clone to put the copy in row-major order."""
    return x.clone(memory_format=torch.contiguous_format)


@also_right
def copy_into_new_memory(x: torch.Tensor) -> torch.Tensor:
    """new_empty makes a contiguous tensor, and copy_ can read a tensor with any strides."""
    return x.new_empty(x.shape).copy_(x)


@also_right
def copy_either_way(x: torch.Tensor) -> torch.Tensor:
    """contiguous() copies exactly when x is not contiguous. So each branch copies once."""
    return x.clone() if x.is_contiguous() else x.contiguous()


@mistake(caught_by="test_the_copy_shares_nothing_with_the_original")
def contiguous_alone(x: torch.Tensor) -> torch.Tensor:
    """If x is already contiguous, this returns x itself, not a copy."""
    return x.contiguous()


@mistake(caught_by="test_the_copy_shares_nothing_with_the_original")
def detached(x: torch.Tensor) -> torch.Tensor:
    """detach() makes a new tensor object, but that object still uses the memory of x."""
    return x.detach().contiguous()


@mistake(caught_by="test_the_copy_is_contiguous")
def clone_alone(x: torch.Tensor) -> torch.Tensor:
    """The clone of a transposed tensor is also transposed, so it is not contiguous."""
    return x.clone()


@mistake(caught_by="test_it_copies_once")
def contiguous_then_clone(x: torch.Tensor) -> torch.Tensor:
    """The result is right, but an input that is not contiguous is copied twice."""
    return x.contiguous().clone()


@mistake(caught_by="test_it_copies_once")
def through_a_list(x: torch.Tensor) -> torch.Tensor:
    """The list is a second copy. A float in a list takes eight times the memory of a float32."""
    return torch.tensor(x.tolist(), dtype=x.dtype).view(x.shape)


@mistake(caught_by="inputs")
def reuse_a_buffer(x: torch.Tensor, buffers: dict = {}) -> torch.Tensor:  # noqa: B006
    """The result shares nothing with x. But the next call writes to the same buffer."""
    if (key := (x.shape, x.dtype)) not in buffers:
        buffers[key] = x.new_empty(x.shape)
    return buffers[key].copy_(x)
