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


def oom_cause(request: int, total: int, free: int, in_use: int, unallocated: int) -> str:
    raise NotImplementedError
