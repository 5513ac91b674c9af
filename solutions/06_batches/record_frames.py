"""Record n frames from a camera that reuses its memory.

`read()` returns the camera's next frame (an image), and may overwrite the previous frame. Call
`read()` exactly n times. Return a tensor of shape (n, *frame.shape), where result[i] holds the
values that call i returned. The code below works only if every frame has its own memory. Fix the
bug.

>>> buffer = torch.zeros(2)
>>> def read():
...     return buffer.add_(1)  # the same tensor every time
>>> record_frames(read, 3).tolist()
[[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]]

Also checked:
- You never hold the recording twice. At any moment, the memory that you have allocated is at most
  the result plus two frames.
- You do not write to a frame, and the result shares no memory with a frame.
- read() may reuse its memory, or it may return new memory.
- The frames may have any dtype, strides and offset. The result has the same dtype.

You can assume: n is at least 1. All the frames have the same shape and dtype. They do not require
gradients.
"""

from collections.abc import Callable

import torch

from stridewise.course import also_right, mistake


def record_frames(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """The first frame tells us the shape and the dtype, so we can allocate the whole result. Then
    each assignment copies one frame into its slot. No other copy is needed.
    """
    first = read()
    frames = first.new_empty((n, *first.shape))
    frames[0] = first
    for i in range(1, n):
        frames[i] = read()
    return frames


@also_right
def repeat_the_first(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """stack allocates the result, and fills it with n copies of the first frame. The loop then
    overwrites every slot except the first.
    """
    frames = torch.stack([read()] * n)
    for slot in frames[1:]:
        slot.copy_(read())
    return frames


@mistake(caught_by="test_each_frame_is_kept_as_it_was", starter=True)
def append_then_stack(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """The list holds n references to the same buffer. stack does copy, but by then the buffer holds
    only the last frame.
    """
    frames = []
    for _ in range(n):
        frames.append(read())
    return torch.stack(frames)


@mistake(caught_by="test_each_frame_is_kept_as_it_was")
def detach_each(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """detach() makes n tensor objects, but they all use the storage of the camera. cpu() does not
    copy a tensor that is already on the CPU.
    """
    return torch.stack([read().detach().cpu() for _ in range(n)])


@mistake(caught_by="test_the_recording_is_held_once")
def clone_then_stack(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """The values are right. But all the clones still exist while stack copies them again, so the
    recording is in memory twice.
    """
    return torch.stack([read().clone() for _ in range(n)])


@mistake(caught_by="test_the_dtype_is_kept")
def default_dtype(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """torch.empty makes a float32 tensor. Each assignment then converts a frame to float32, with no
    warning.
    """
    first = read()
    frames = torch.empty(n, *first.shape)
    frames[0] = first
    for i in range(1, n):
        frames[i] = read()
    return frames


@mistake(caught_by="test_the_camera_is_read_n_times")
def peek_at_the_shape(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """The first frame is read only to get its shape, so it is missing from the recording. This
    calls read() n + 1 times.
    """
    example = read()
    frames = example.new_empty((n, *example.shape))
    for i in range(n):
        frames[i] = read()
    return frames


@mistake(caught_by="test_each_frame_comes_from_its_own_call")
def watch_the_first_buffer(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """This assumes that every frame arrives in the memory of the first frame. But read() may also
    return new memory.
    """
    buffer = read()
    frames = buffer.new_empty((n, *buffer.shape))
    frames[0] = buffer
    for i in range(1, n):
        read()
        frames[i] = buffer
    return frames


@mistake(caught_by="inputs")
def refill_the_first_frame(read: Callable[[], torch.Tensor], n: int) -> torch.Tensor:
    """This uses the first frame as a temporary buffer. But that frame belongs to the camera, which
    may have given the same memory to other code.
    """
    first = read()
    frames = first.new_empty((n, *first.shape))
    frames[0] = first
    for i in range(1, n):
        frames[i] = first.copy_(read())
    return frames


@mistake(caught_by="test_a_later_call_leaves_an_earlier_recording_alone")
def reuse_the_result(
    read: Callable[[], torch.Tensor],
    n: int,
    results: dict = {},  # noqa: B006
) -> torch.Tensor:
    """All the recordings of one size use the same memory, so each call overwrites the last one."""
    first = read()
    if (key := (n, first.shape, first.dtype)) not in results:
        results[key] = first.new_empty((n, *first.shape))
    results[key][0] = first
    for i in range(1, n):
        results[key][i] = read()
    return results[key]
