import torch

from stridewise.checks import (
    SLACK,
    assert_holds_at_most,
    assert_type,
    assert_values,
    fail,
    for_each,
    generator,
    numbered,
)
from stridewise.checks.peaks import assert_fits_in

HINTS = [
    'Read the section "A cache needs a limit in bytes". How does the cache know which sample was '
    "read least recently, and how many bytes it holds?",
    "Keep an OrderedDict of samples, and a count of their bytes. For a new sample, first test "
    "whether the sample can fit at all. Then remove old samples in a loop, until the sample fits.",
    "Store sample.clone(), and return the sample that load gave you. If the sample is in the cache "
    "already, call move_to_end(i) and return a clone. popitem(last=False) removes the sample that "
    "was read least recently.",
]


class Source:
    """Sample i has sizes[i] bytes."""

    def __init__(self, sizes, dtype=torch.float32, step=1):
        self._sizes, self._dtype, self._step, self.calls = sizes, dtype, step, []

    def sample(self, i):
        length = self._sizes[i] // self._dtype.itemsize * self._step
        return numbered(length, dtype=self._dtype, start=10 * (i + 1))[:: self._step]

    def __call__(self, i):
        self.calls.append(i)
        return self.sample(i)


def scenario(sizes, max_bytes, reads, loads):
    description = f"samples of {sizes} bytes, max_bytes={max_bytes}, and reads of {reads}"
    return description, {"sizes": sizes, "max_bytes": max_bytes, "reads": reads, "loads": loads}


def assert_loads(sample_cache, sizes, max_bytes, reads, loads):
    source = Source(sizes)
    cache = sample_cache(source, max_bytes)
    for i in reads:
        assert_values(cache[i], source.sample(i), f"sample_{i}")
    if source.calls != loads:
        fail(f"load was called for {source.calls}, and should be called for {loads}")


def enough_room():
    yield scenario([8, 8], 100, reads=[0, 1, 0, 1], loads=[0, 1])
    yield scenario([8, 8], 16, reads=[0, 1, 0, 1], loads=[0, 1])
    yield scenario([8], 8, reads=[0, 0], loads=[0])


@for_each(enough_room)
def test_a_cached_sample_is_not_loaded_again(sample_cache, **case):
    """All the samples fit, but the cache does not load each sample once and return its values.

    The cached samples may take exactly max_bytes.
    """
    assert_loads(sample_cache, **case)


def equal_sizes():
    yield scenario([8, 8, 8], 16, reads=[0, 1, 0, 2, 0, 1], loads=[0, 1, 2, 1])


@for_each(equal_sizes)
def test_the_least_recently_read_is_removed(sample_cache, **case):
    """When the cache is full, it does not remove exactly the sample that was read least recently.

    Every read makes its sample the most recent sample, even if that sample was in the cache
    already. Measure a sample with .nbytes, because numel() counts elements and not bytes.
    """
    assert_loads(sample_cache, **case)


def different_sizes():
    yield scenario([8, 8, 8, 16], 24, reads=[0, 1, 2, 3, 2, 1], loads=[0, 1, 2, 3, 1])
    yield scenario([16, 4, 4, 4], 16, reads=[0, 1, 2, 3, 1, 2], loads=[0, 1, 2, 3])


@for_each(different_sizes)
def test_the_limit_is_in_bytes(sample_cache, **case):
    """The cache keeps the wrong samples when the samples have different sizes.

    One large sample may need the room of several small samples. So remove samples in a loop, and
    stop as soon as the new sample fits. Subtract the .nbytes of each sample that you remove.
    """
    assert_loads(sample_cache, **case)


def test_each_sample_is_measured_by_its_nbytes(sample_cache):
    """The cache keeps the wrong samples when they differ in dtype, shape and storage.

    Here every sample has an .nbytes of 16, and max_bytes is 32. Do not compute the size from len(),
    from the dtype of another sample, or from the size of the storage.
    """

    def sample(i):
        small, large = numbered(2, 8, dtype=torch.uint8), numbered(2, 1, dtype=torch.float64)
        return [small, large, numbered(8, 8)[:2, :2].T][i]

    def load(i):
        calls.append(i)
        return sample(i)

    calls, reads, loads = [], [0, 1, 0, 1, 2, 1, 2, 0, 2, 1], [0, 1, 2, 0, 1]
    cache = sample_cache(load, 32)
    for i in reads:
        assert_values(cache[i], sample(i), f"sample_{i}")
    if calls != loads:
        fail(f"For reads of {reads}, load was called for {calls}, and should be called for {loads}")


def too_large():
    yield scenario([8, 40], 16, reads=[0, 1, 0, 1], loads=[0, 1, 1])
    yield scenario([8], 0, reads=[0, 0], loads=[0, 0])


@for_each(too_large)
def test_a_sample_that_never_fits(sample_cache, **case):
    """A sample that is larger than max_bytes changed what the cache holds.

    Such a sample does not fit even in an empty cache. Test for this case before you remove any
    other sample.

    If it raises: A sample may be larger than max_bytes. Then a loop that makes room empties the
    cache, and still does not stop. Test for this case before the loop.
    """
    assert_loads(sample_cache, **case)


def test_the_caller_may_write(sample_cache):
    """The caller filled a result with zeros, and that write changed a later read.

    The result shared memory with the tensor in the cache. Never return the stored tensor itself:
    not on the first read, and not on a later read.
    """
    source = Source([8])
    cache = sample_cache(source, 16)
    for read in (1, 2, 3):
        result = cache[0]
        assert_values(result, source.sample(0), f"read_{read}")
        result.zero_()


def slices():
    def case(length, view):
        return {"length": length, "view": view}

    yield "the start of a 256 KiB storage", case(65536, lambda x: x[:8192])
    yield "a detached slice of a 256 KiB storage", case(65536, lambda x: x[8192:16384].detach())
    yield "every eighth element of a 256 KiB storage", case(65536, lambda x: x[::8])
    yield "the end of a 56 KiB storage", case(14336, lambda x: x[-8192:])


@for_each(slices)
def test_a_view_does_not_keep_its_storage(sample_cache, length, view):
    """The cache needs too much memory when each sample is a 32 KiB slice of a larger storage.

    .nbytes counts only the elements of a view, but the view keeps its whole storage alive. Always
    store a clone. contiguous() is not enough, because a slice may be contiguous already. Also make
    sure that nothing refers to a sample after you remove that sample.
    """
    sample_bytes, max_bytes = 32 * 1024, 512 * 1024
    budget = max_bytes + 4 * length + 4 * sample_bytes + SLACK

    def read_all():
        cache = sample_cache(lambda i: view(torch.ones(length)), max_bytes)
        for i in range(32):
            cache[i]
            cache[i]

    with assert_fits_in(budget, device="cpu"):
        read_all()
    with assert_holds_at_most(budget):  # This also counts lists and NumPy arrays.
        read_all()


def read_and_write(sample_cache, sizes, dtype, step, max_bytes, reads):
    source, facts = Source(sizes, dtype, step), {}
    cache = sample_cache(source, max_bytes)
    sample_cache(Source([4]), 4)[0]
    for read, i in enumerate(reads):
        result = cache[i]
        assert_type(result, torch.Tensor, name=f"cache[{i}]")
        facts[f"read_{read}"] = result.clone()
        result.zero_()
    return {**facts, "the list of the calls of load": str(source.calls)}


@generator(use=read_and_write, runs=20)
def inputs(draw):
    sizes = [8 * draw.integer(1, 4) for _ in range(draw.integer(1, 4))]
    draw.note("Sample i has sizes[i] bytes, and is a slice [::step]. A second cache is read once.")
    draw.note("Then the first cache is read, and the caller fills each result with zeros.")
    return {
        "sizes": sizes,
        "dtype": draw.choice(torch.float32, torch.uint8, torch.float64, torch.bfloat16),
        "step": draw.integer(1, 2),
        "max_bytes": 8 * draw.integer(0, 7),
        "reads": [draw.integer(0, len(sizes) - 1) for _ in range(draw.integer(1, 10))],
    }
