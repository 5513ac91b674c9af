"""Select evenly spaced frames of a video, without copying them.

clip[0] is the first frame of a video, clip[1] is the second frame, and so on. Return one tensor
with the frames start, start + step, start + 2 * step, until the end of the clip. The caller will
draw on these frames, so the result must be a view of clip.

>>> clip = torch.tensor([[10], [11], [12], [13], [14]])  # 5 frames of one pixel
>>> frames = sample_frames(clip, 1, 2)
>>> frames.tolist()
[[11], [13]]
>>> frames[0] = 99
>>> clip.tolist()  # the write has changed clip
[[10], [99], [12], [13], [14]]

Also checked:
- You do not copy any frame, not even into a temporary tensor.
- clip may have any dtype, and any number of dimensions from 1 up.

You can assume: start and step are ints, with 0 <= start < len(clip) and step >= 1.
"""

import torch

from stridewise.course import also_right, mistake


def sample_frames(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """A slice is a view. Its start changes the offset, and its step multiplies the stride."""
    return clip[start::step]


@also_right
def with_strides(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """This computes by hand the same shape, strides and offset that a slice would have."""
    frames = range(len(clip))[start::step]
    stride, *others = clip.stride()
    offset = clip.storage_offset() + frames.start * stride
    return clip.as_strided((len(frames), *clip.shape[1:]), (stride * step, *others), offset)


@mistake(caught_by="test_the_frames_are_those_of_the_clip")
def with_a_range(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """A range looks like a slice, but PyTorch treats it as a list. So the result is a copy."""
    return clip[range(start, len(clip), step)]


@mistake(caught_by="test_the_frames_are_those_of_the_clip")
def selected(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """index_select always makes a copy, just as indexing with a tensor of indices does."""
    return clip.index_select(0, torch.arange(start, len(clip), step))


@mistake(caught_by="test_the_frames_are_those_of_the_clip")
def with_a_mask(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """An assignment with a mask writes in place. But a read with a mask makes a copy."""
    wanted = torch.zeros(len(clip), dtype=torch.bool)
    wanted[start::step] = True
    return clip[wanted]


@mistake(caught_by="test_the_frames_are_those_of_the_clip")
def stacked(clip: torch.Tensor, start: int, step: int) -> torch.Tensor:
    """Each frame is a view, but stack copies all the frames into a new storage."""
    return torch.stack([clip[k] for k in range(start, len(clip), step)])
