"""Name the cause of an out-of-memory error.

The arguments are the numbers of the message, in MiB. `in_use` is the number after "this process
has". Return "fragmentation" if the request would have fitted without fragmentation. If not, return
"another process" if the request would have fitted with no fragmentation and no other process.
Otherwise, return "live tensors".

>>> oom_cause(request=600, total=8000, free=100, in_use=7900, unallocated=900)
'fragmentation'
>>> oom_cause(request=600, total=8000, free=100, in_use=2000, unallocated=50)
'another process'
>>> oom_cause(request=600, total=8000, free=100, in_use=7900, unallocated=50)
'live tensors'

Also checked: a request fits if it is exactly as large as the memory that is available.

You can assume: the numbers are integers, and `request` is larger than `free`. The caller has
already added the lesson's margin to `request`, so do not add a margin.
"""

from stridewise.course import also_right, mistake


def oom_cause(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """Start from the free memory. Add the memory that each fix would give back, and see whether
    the request then fits.
    """
    others = total - free - in_use
    if request <= free + unallocated:
        return "fragmentation"
    if request <= free + unallocated + others:
        return "another process"
    return "live tensors"


@also_right
def from_what_is_needed(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """Compute what this process really needs. Compare that with the whole GPU, and then with the
    part of the GPU that the other processes leave.
    """
    needed = in_use - unallocated + request
    if needed > total:
        return "live tensors"
    return "another process" if needed > in_use + free else "fragmentation"


@mistake(caught_by="test_free_and_unallocated_memory_count_together")
def forgets_free(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """Without fragmentation, the request could use the free memory and the unallocated memory."""
    if request <= unallocated:
        return "fragmentation"
    return "another process" if request <= total - in_use + unallocated else "live tensors"


@mistake(caught_by="test_another_process_is_the_cause_only_if_it_matters")
def blames_any_process(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """Another process may use a little memory and still not be the cause."""
    if request <= free + unallocated:
        return "fragmentation"
    return "another process" if total - free - in_use > 0 else "live tensors"


@mistake(caught_by="test_both_cures_count_together")
def one_cure_only(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """The second question is about a GPU with no other process and also no fragmentation."""
    if request <= free + unallocated:
        return "fragmentation"
    return "another process" if request <= total - in_use else "live tensors"


@mistake(caught_by="test_an_exact_fit_counts")
def needs_spare_room(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    """A request that is exactly as large as the available memory fits."""
    if request < free + unallocated:
        return "fragmentation"
    return "another process" if request < total - in_use + unallocated else "live tensors"
