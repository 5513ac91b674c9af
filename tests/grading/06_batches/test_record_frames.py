import torch

from stridewise.checks import (
    DTYPES,
    SLACK,
    assert_holds_at_most,
    assert_independent,
    assert_tensor,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
    tensors,
)

HINTS = [
    "You must copy each frame before the next call to read(). Where can you copy it to, so that "
    "you never have to copy it again?",
    "Allocate the whole result once. Then assign each frame to its slot as soon as you have read "
    "it.",
    "Read the first frame before the loop. first.new_empty((n, *first.shape)) allocates the "
    "result with the right dtype. Assign the first frame to slot 0, and fill the other slots in "
    "the loop.",
]


class Camera:
    """Returns the same buffer each time. The frames are made first, so a read allocates nothing."""

    def __init__(self, buffer, n):
        self.buffer, self.reads, self.overwritten = buffer, 0, False
        self.frames = numbered(n, *buffer.shape, dtype=buffer.dtype)
        if buffer.dtype == torch.bool:
            self.frames[1::2].logical_not_()
        self.latest = None

    def __call__(self):
        self.look_for_writes()
        self.latest = self.frames[self.reads % len(self.frames)]
        self.reads += 1
        return self.buffer.copy_(self.latest)

    def look_for_writes(self):
        if self.latest is not None and not torch.equal(self.buffer, self.latest):
            self.overwritten = True


def plain_cameras():
    for n in (3, 1):
        yield f"n = {n}", {"camera": Camera(numbered(2), n), "n": n}


def cameras():
    yield from plain_cameras()
    for description, buffer in tensors(writable=True):
        described = description.replace("an input", "a frame").replace("input", "frame")
        yield described, {"camera": Camera(buffer, 3), "n": 3}
    camera = Camera(numbered(2, dtype=torch.int64), 2)
    camera.frames += 2**60
    yield "int64 values that a float cannot hold", {"camera": camera, "n": 2}


@for_each(plain_cameras)
def test_the_camera_is_read_n_times(record_frames, camera, n):
    """The camera was not read exactly n times.

    Every call to read() returns the next frame. If you read a frame to get its shape, that frame
    must also be the first frame of the recording.
    """
    record_frames(camera, n)
    if camera.reads != n:
        fail(f"The number of calls to read() was {camera.reads}, and should be {n}")


@for_each(cameras)
def test_the_dtype_is_kept(record_frames, camera, n):
    """The recording does not have the dtype of the frames.

    By default, torch.empty() and torch.zeros() make a float32 tensor. An assignment to a slot then
    converts the frame to float32.
    """
    result = record_frames(camera, n)
    assert_type(result, torch.Tensor)
    if result.dtype != camera.buffer.dtype:
        fail(f"The result has dtype {str(result.dtype).removeprefix('torch.')}")


@for_each(cameras)
def test_each_frame_is_kept_as_it_was(record_frames, camera, n):
    """A slot does not hold the frame that was read for that slot.

    read() may return the same memory every time. A list keeps only a reference to that memory.
    detach() never copies, and cpu() and contiguous() copy only sometimes. Copy the values of each
    frame before you call read() again.
    """
    result = record_frames(camera, n)
    assert_values(result, camera.frames)


def test_each_frame_comes_from_its_own_call(record_frames):
    """Your code works for a camera that reuses one buffer, but not for a camera that returns new
    memory.

    read() may reuse its memory, but it does not promise to. After each call, copy from the tensor
    that this call returned.
    """
    frames = numbered(3, 2)
    remaining = iter(frames)
    assert_values(record_frames(lambda: next(remaining).clone(), 3), frames)


@for_each(cameras)
def test_the_buffer_stays_the_cameras(record_frames, camera, n):
    """The values are right, but your code wrote to the camera's buffer, or the result shares memory
    with that buffer.

    The camera continues to use its buffer after your function returns. So the recording needs its
    own memory, even if it has only one frame.
    """
    result = record_frames(camera, n)
    camera.look_for_writes()
    if camera.overwritten:
        fail("A frame was changed after read() returned it")
    assert_independent(result=result, buffer=camera.buffer)


def large():
    for n, frame in [(8, numbered(128, 128)), (3, numbered(256, 256, dtype=torch.uint8).T)]:
        yield f"{n} frames of 64 KiB", {"camera": Camera(frame, n), "n": n}


@for_each(large)
def test_the_recording_is_held_once(record_frames, camera, n):
    """The recording is right, but your code held too much memory at one time.

    A list of clones is already one whole recording, and stack() then makes a second recording. If
    you grow a tensor with cat(), the old tensor and the new tensor exist at the same time. An
    assignment to a slot copies a frame without allocating any memory.
    """
    with assert_holds_at_most((n + 2) * camera.buffer.nbytes + SLACK):
        record_frames(camera, n)


def test_a_later_call_leaves_an_earlier_recording_alone(record_frames):
    """One recording is right, but a second call overwrites the first recording.

    The caller may keep every recording. Allocate a new result in each call.
    """
    first = record_frames(lambda: numbered(2), 2)
    second = record_frames(lambda: numbered(2, start=50), 2)
    assert_independent(first=first, second=second)


def record(record_frames, frames, buffer_count):
    """A camera with no buffers returns the frames themselves, so each has its own memory."""
    buffers = [
        torch.empty_strided(frame.shape, frame.stride(), dtype=frame.dtype)
        for frame in frames[:buffer_count]
    ]
    returned = []

    def look_for_writes():
        if returned and not torch.equal(returned[-1], frames[len(returned) - 1]):
            fail("A frame was changed after read() returned it")

    def read():
        look_for_writes()
        i = len(returned)
        if i == len(frames):
            fail(f"read() was called more than n times, where n is {len(frames)}")
        returned.append(buffers[i % len(buffers)].copy_(frames[i])[:] if buffers else frames[i])
        return returned[-1]

    result = record_frames(read, len(frames))
    if len(returned) != len(frames):
        fail(f"The number of calls to read() was {len(returned)}, and should be {len(frames)}")
    look_for_writes()
    assert_tensor(result, torch.stack(frames))
    for buffer in buffers:
        assert_independent(result=result, buffer=buffer)
    return {"result": result}


@generator(use=record, sharing=True, runs=15)
def inputs(draw):
    n, buffer_count = draw.integer(1, 5), draw.integer(0, 2)
    cameras = [
        "returns frames[i] itself",
        "copies frames[i] into the camera's one buffer, and returns a view of that buffer",
        "copies frames[i] into buffer number i % 2, and returns a view of that buffer",
    ]
    draw.note(f"n = {n}")
    draw.note(f"call i of read() {cameras[buffer_count]}")
    shape, dtype = draw.shape(1, 3), draw.choice(*DTYPES)
    frames = [draw.tensor(shape, dtype, infinite=True, expanded=not buffer_count) for _ in range(n)]
    return {"frames": frames, "buffer_count": buffer_count}
