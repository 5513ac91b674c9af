from stridewise.checks import Table, assert_type, fail, generator

HINTS = [
    'See the section "The three causes". Which memory could the request use, if PyTorch could '
    "join all the pieces that no tensor uses?",
    "The message has no single number for the other processes. They use the part of `total` that "
    'is not free, and that this process does not use. See the section "Another process".',
    "First compare the request with free + unallocated. If the request is larger, add the memory "
    "of the other processes to that sum, and compare again.",
]


def assert_cause(oom_cause, expected, *, request, free, in_use, unallocated):
    numbers = {
        "request": request,
        "total": 8000,
        "free": free,
        "in_use": in_use,
        "unallocated": unallocated,
    }
    got = oom_cause(*numbers.values())
    assert_type(got, str)
    if got != expected:
        rows = [[name, f"{value} MiB"] for name, value in numbers.items()]
        fail(f"For these numbers, the result is {got!r}, and should be {expected!r}", Table(rows))


def test_the_three_examples(oom_cause):
    """The result is wrong for one of the examples in the statement.

    Ask the two questions in the order of the statement, and return one of its three strings.
    """
    assert_cause(oom_cause, "fragmentation", request=600, free=100, in_use=7900, unallocated=900)
    assert_cause(oom_cause, "another process", request=600, free=100, in_use=2000, unallocated=50)
    assert_cause(oom_cause, "live tensors", request=600, free=100, in_use=7900, unallocated=50)


def test_free_and_unallocated_memory_count_together(oom_cause):
    """Your code misses a case of fragmentation.

    Without fragmentation, the request could use the free memory and the unallocated memory
    together. If that sum is enough, the answer is "fragmentation", even with another process.
    """
    assert_cause(oom_cause, "fragmentation", request=600, free=400, in_use=7600, unallocated=300)
    assert_cause(oom_cause, "fragmentation", request=600, free=400, in_use=2000, unallocated=300)


def test_another_process_is_the_cause_only_if_it_matters(oom_cause):
    """The result is wrong when another process uses only a little memory.

    Here the other processes use 8000 - 100 - 7700 = 200 MiB. Even with those 200 MiB, the request
    would not fit. So stopping the other processes would not help.
    """
    assert_cause(oom_cause, "live tensors", request=600, free=100, in_use=7700, unallocated=50)


def test_both_cures_count_together(oom_cause):
    """The result is wrong when the request needs memory from three places.

    With no fragmentation and no other process, the request could use the free memory (100 MiB),
    the unallocated memory (300 MiB), and the memory of the other processes (300 MiB).
    """
    assert_cause(oom_cause, "another process", request=600, free=100, in_use=7600, unallocated=300)


def test_an_exact_fit_counts(oom_cause):
    """The result is wrong when the request fits exactly.

    A request of 600 MiB fits in 600 MiB. Compare with <=, not with <.
    """
    assert_cause(oom_cause, "fragmentation", request=600, free=100, in_use=7900, unallocated=500)
    assert_cause(oom_cause, "another process", request=600, free=100, in_use=7500, unallocated=100)


def test_one_mib_decides(oom_cause):
    """The result is wrong when a single MiB decides whether the request fits.

    Use the numbers exactly as they are. Do not round them, and do not ignore a small process.
    """
    assert_cause(oom_cause, "live tensors", request=601, free=100, in_use=7900, unallocated=500)
    assert_cause(oom_cause, "another process", request=601, free=100, in_use=7899, unallocated=500)
    assert_cause(oom_cause, "live tensors", request=602, free=100, in_use=7899, unallocated=500)
    assert_cause(oom_cause, "fragmentation", request=101, free=100, in_use=7900, unallocated=1)


@generator(runs=100)
def inputs(draw):
    free, unallocated, others = (100 * draw.integer(0, 6) for _ in range(3))
    in_use = unallocated + draw.choice(4000, 100, 20_000)
    return {
        "request": free + 50 * draw.integer(1, 24),
        "total": free + in_use + others,
        "free": free,
        "in_use": in_use,
        "unallocated": unallocated,
    }
