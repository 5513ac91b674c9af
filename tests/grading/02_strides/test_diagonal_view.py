import torch

from stridewise.checks import (
    DTYPES,
    TorchDispatchMode,
    as_x,
    assert_alias,
    assert_values,
    fail,
    for_each,
    generator,
    layouts,
    nothing_else_changes,
    numbered,
)

HINTS = [
    "Which cells hold x[0, 0], x[1, 1] and x[2, 2]? Use the formula from lesson 2. How many cells "
    "apart are they?",
    "You need a length, a stride and an offset. To go from x[i, i] to x[i + 1, i + 1], you move "
    "one row down and one column to the right. How many cells is each of those moves?",
    "The length is min(x.shape). The stride is the sum of the two strides of x. The offset is the "
    "offset of x.",
]


class Operators(TorchDispatchMode):
    """The names of the torch operators that a block runs, however the code spells them."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


def square():
    yield "a 3 x 3 matrix", numbered(3, 3)


def oblong():
    yield "a 2 x 4 matrix", numbered(2, 4)
    yield "a 4 x 2 matrix", numbered(4, 2)


def strided():
    yield "the left columns of a matrix", numbered(3, 4)[:, :3]
    yield "a transposed 2 x 3 matrix", numbered(2, 3).T
    yield "every second column of a matrix", numbered(2, 6)[:, ::2]


def offset():
    yield "the last rows of a matrix", numbered(3, 3)[1:]
    yield "the lower right corner of a matrix", numbered(3, 4)[1:, 2:]


def ordinary():
    for cases in square, oblong, strided, offset:
        yield from cases()


def everything():
    yield from ordinary()
    for layout, x in layouts(4, 3):
        yield f"a {layout} 4 x 3 matrix", x
    yield "one channel of an image", numbered(2, 2, 3)[:, :, 1]
    yield "a matrix of one row", numbered(2, 3)[1:]
    yield "a matrix of one column", numbered(3, 2)[:, 1:]
    yield "an expanded matrix", numbered(3).expand(2, 3)
    yield "a uint8 matrix", numbered(3, 3, dtype=torch.uint8)[1:]
    yield "a float64 matrix", numbered(3, 3, dtype=torch.float64)[1:]


def assert_diagonal(diagonal_view, x):
    expected = x.diagonal().clone()
    result = diagonal_view(x)
    assert_values(result, expected, x=x, result=result)


@for_each(as_x(square))
def test_a_square_matrix(diagonal_view, x):
    """The result is not the diagonal.

    The stride of the diagonal is the number of cells from x[0, 0] to x[1, 1]. In that move, the row
    index and the column index both grow by 1.

    If it raises: as_strided takes the shape and the strides as tuples, even for a 1-D view. For
    example, x.as_strided((3,), (2,)) has 3 elements and a stride of 2. The view must stay inside
    the storage.
    """
    assert_diagonal(diagonal_view, x)


@for_each(as_x(oblong))
def test_a_matrix_that_is_not_square(diagonal_view, x):
    """Your code works for a square matrix, but not for this matrix.

    Here the number of rows and the number of columns are different. Check that you use the right
    number for the length, and the right numbers for the stride.

    If it raises: The diagonal ends at the last row or at the last column, whichever comes first. If
    the view is too long, or its stride is too large, it goes past the end of the storage.
    """
    assert_diagonal(diagonal_view, x)


@for_each(as_x(strided))
def test_other_strides(diagonal_view, x):
    """Your code works for a contiguous matrix, but not for a matrix with other strides.

    The shape does not tell you how many cells apart the rows or the columns are. as_strided counts
    cells of the storage. So compute the new stride from both strides of x. Do not use x.shape for
    it, and do not assume that the next column is 1 cell away.
    """
    assert_diagonal(diagonal_view, x)


@for_each(as_x(offset))
def test_an_offset(diagonal_view, x):
    """Your code works for a matrix that starts at cell 0, but not for a matrix that starts later.

    The offset that you give to as_strided counts from the start of the storage. The diagonal starts
    at the same cell as x, which is x.storage_offset().
    """
    assert_diagonal(diagonal_view, x)


@for_each(as_x(everything))
def test_any_matrix(diagonal_view, x):
    """Your code works for simple matrices, but not for this matrix.

    You do not need a special case. Compute the length, the stride and the offset from the layout of
    x. The stride and the offset count cells, not bytes.
    """
    assert_diagonal(diagonal_view, x)


test_x_is_left_alone = nothing_else_changes(
    as_x(everything),
    "as_strided returns a new tensor object. as_strided_, with an underscore, changes x itself.",
)


@for_each(as_x(everything))
def test_it_is_a_view(diagonal_view, x):
    """The values are right, but the result is not a view of the diagonal of x.

    Indexing with lists makes a copy. contiguous() also makes a copy if x is not contiguous. A write
    to a copy does not change x. Call as_strided on x itself, and return its result.
    """
    assert_alias(diagonal_view(x), x.diagonal(), x=x)


@for_each(as_x(everything))
def test_diagonal_does_not_run(diagonal_view, x):
    """The view is right, but your code used PyTorch's own diagonal().

    In real code, diagonal() is the best choice. It only computes a length, a stride and an offset.
    In this exercise, compute those three numbers yourself, and pass them to as_strided.
    """
    with Operators() as ran:
        diagonal_view(x)
    if found := ran.names & {"diagonal", "diagonal_copy"}:
        fail(f"Your code ran the PyTorch operation {min(found)}")


@for_each(as_x(ordinary))
def test_as_strided_runs(diagonal_view, x):
    """The view is right, but it was not made with as_strided.

    Pass your layout to x.as_strided(shape, strides, offset).
    """
    with Operators() as ran:
        diagonal_view(x)
    if not ran.names & {"as_strided", "as_strided_"}:
        fail(f"Your code ran these PyTorch operations: {', '.join(sorted(ran.names)) or 'none'}")


@generator(sharing=True)
def inputs(draw):
    shape = (draw.integer(1, 6), draw.integer(1, 6))
    return {"x": draw.tensor(shape, DTYPES, expanded=True)}
