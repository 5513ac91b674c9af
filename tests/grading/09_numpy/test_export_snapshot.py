import numpy as np
import torch

from stridewise.checks import (
    DTYPES,
    SLACK,
    as_x,
    assert_allocates_at_most,
    assert_independent,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    layouts,
    nothing_else_changes,
    numbered,
    tensors,
)

HINTS = [
    "numpy() never copies. Which step of your code always makes a copy?",
    "First detach x. Then make exactly one copy, with the dtype that the array needs. Then call "
    "numpy() on that copy.",
    "Choose the dtype: float32 if x is bfloat16, and x.dtype otherwise. to(dtype, copy=True) "
    "copies exactly once, whether or not the dtype changes.",
]


def plain():
    return ((description, x) for description, x in tensors() if x.dtype != torch.bfloat16)


def tracked():
    yield "a Parameter", torch.nn.Parameter(numbered(2, 3))
    yield "an activation that requires grad", numbered(2, 3).requires_grad_() * 2


def in_bfloat16():
    yield "an input of dtype bfloat16", numbered(2, 3, dtype=torch.bfloat16)
    yield "a bfloat16 Parameter", torch.nn.Parameter(numbered(2, 3, dtype=torch.bfloat16))
    yield (
        "a bfloat16 input whose values are too large for float16",
        numbered(2, dtype=torch.bfloat16) * 2**20,
    )


def everything():
    return [*plain(), *tracked(), *in_bfloat16()]


def large():
    for layout, x in layouts(256, 256):
        yield f"a {layout} float32 input of 256 KiB", x
    yield "a bfloat16 input of 128 KiB", numbered(256, 256, dtype=torch.bfloat16)
    yield "a transposed bfloat16 input of 128 KiB", numbered(256, 256, dtype=torch.bfloat16).T
    yield "a float16 input of 128 KiB", torch.ones(256, 256, dtype=torch.float16)
    yield "a Parameter of 256 KiB", torch.nn.Parameter(numbered(256, 256))


def assert_exports(export_snapshot, x):
    expected = x.detach().to(torch.float32 if x.dtype == torch.bfloat16 else x.dtype, copy=True)
    result = export_snapshot(x)
    assert_type(result, np.ndarray)
    if result.dtype != expected.numpy().dtype:
        fail(f"The array has dtype {result.dtype}, and should have {expected.numpy().dtype}")
    assert_values(torch.from_numpy(result.copy()), expected)


@for_each(as_x(plain))
def test_the_values_are_those_of_x(export_snapshot, x):
    """The result is not an array with the dtype and the values of x."""
    assert_exports(export_snapshot, x)


@for_each(as_x(tracked))
def test_a_parameter_is_exported(export_snapshot, x):
    """The array is wrong when x requires grad.

    If it raises: numpy() raises an error for a tensor that requires grad. A clone of such a tensor
    requires grad too. detach() returns a view that does not require grad.
    """
    assert_exports(export_snapshot, x)


@for_each(as_x(in_bfloat16))
def test_bfloat16_becomes_float32(export_snapshot, x):
    """For a bfloat16 tensor, the result is not a float32 array with the same values.

    If it raises: NumPy has no bfloat16, so convert the tensor to float32 before you call numpy().
    Remember that a bfloat16 tensor may also require grad.
    """
    assert_exports(export_snapshot, x)


test_x_is_left_alone = nothing_else_changes(
    as_x(everything),
    "Training still uses x. So x must keep its values, its dtype and its requires_grad.",
)


@for_each(as_x(everything))
def test_the_array_shares_nothing_with_x(export_snapshot, x):
    """The values are right now, but the next write to x will change the array too.

    numpy() and detach() never copy. cpu(), float() and numpy(force=True) copy only when there is
    something to change. You need one step that always copies.
    """
    assert_independent(result=export_snapshot(x), x=x)


@for_each(as_x(large))
def test_it_copies_once(export_snapshot, x):
    """The result is right, but your code made more than one copy.

    A conversion that changes the dtype is already a copy. Each clone(), each copy() and each Python
    list is another copy.
    """
    array_bytes = 2 * x.nbytes if x.dtype == torch.bfloat16 else x.nbytes
    with assert_allocates_at_most(array_bytes + SLACK):
        export_snapshot(x)


def test_a_later_call_leaves_an_earlier_array_alone(export_snapshot):
    """One array is right, but a second call overwrites the first array.

    The logger keeps the array of every step. Give each array new memory.
    """
    first, second = export_snapshot(numbered(2)), export_snapshot(numbered(2, start=50))
    assert_independent(first=first, second=second)


def export_and_look_at_the_graph(export_snapshot, x):
    grad_fn = x.grad_fn
    result = export_snapshot(x)
    if x.grad_fn is not grad_fn:
        fail("x is no longer in its autograd graph")
    return {"result": result}


@generator(use=export_and_look_at_the_graph, sharing=True, runs=40)
def inputs(draw):
    dtypes = (*DTYPES, torch.bfloat16, torch.int8, torch.int16, torch.complex128)
    x = draw.tensor(draw.shape(1, 4), dtypes, infinite=True, nan=True, expanded=True)
    if x.is_floating_point() or x.is_complex():
        kind = draw.choice("plain", "leaf", "activation")
        x = x.detach().requires_grad_(kind != "plain")
        if kind == "activation":
            draw.note("x is the result of an operation, so it has a grad_fn.")
            x = x.clone()
    return {"x": x}
