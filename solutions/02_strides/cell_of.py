"""Find the cell of the storage that holds an element.

Low-level code, such as a C function, receives only a storage, and must find each element itself.
Return the number of the cell that holds x[index], as a Python int. A cell is the place of one
element. Cell 0 is the first cell of the storage.

>>> x = torch.tensor([[10, 11, 12], [13, 14, 15]])
>>> cell_of(x, (1, 0))  # the element 13
3
>>> cell_of(x.T, (0, 1))  # the same element, so the same cell
3
>>> cell_of(x[1:], (0, 0))  # the same element again
3

Also checked: x may have any dtype, and any number of dimensions from 1 up.

You can assume: index is a tuple with one int for each dimension of x. Each int is a valid index,
and is not negative.
"""

import torch

from stridewise.course import also_right, mistake


def cell_of(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """Start at the offset. Then, for each dimension, add the index times the stride.

    A negative index counts from the end, so it must be converted first.
    """
    cell = x.storage_offset()
    for i, size, stride in zip(index, x.shape, x.stride(), strict=True):
        cell += (i + size if i < 0 else i) * stride
    return cell


@also_right
def offset_of_the_element(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """x[index] is a view of one element. The offset of that view is the cell that we want."""
    return x[index].storage_offset()


@also_right
def from_addresses(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """Addresses count bytes. So divide the distance in bytes by the size of one cell."""
    return (x[index].data_ptr() - x.untyped_storage().data_ptr()) // x.element_size()


@mistake(caught_by="test_a_contiguous_tensor")
def in_bytes(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """This counts bytes, not cells. It is right only if each element takes one byte."""
    return x[index].data_ptr() - x.untyped_storage().data_ptr()


@mistake(caught_by="test_other_strides")
def from_the_shape(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """This computes the strides from the shape. Those strides are right only if x is contiguous."""
    place = 0
    for i, size in zip(index, x.shape, strict=True):
        place = place * size + i
    return x.storage_offset() + place


@mistake(caught_by="test_an_offset")
def without_the_offset(x: torch.Tensor, index: tuple[int, ...]) -> int:
    """This counts from the first element of x. But that element is not always in cell 0."""
    return sum(i * stride for i, stride in zip(index, x.stride(), strict=True))
