"""The error of a full device, in PyTorch's words."""

from stridewise.trace.settings import MIB

_ABSURD = 2**60
_ADVICE = (
    " If reserved but unallocated memory is large try setting "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
    "documentation for Memory Management  (https://docs.pytorch.org/docs/stable/notes/"
    "cuda.html#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)"
)


class OutOfMemory(Exception):
    """The message is worded as PyTorch's is."""


def message(
    wanted: int,
    *,
    total: int,
    outside: int,
    allowed: int | None,
    reserved: int,
    allocated: int,
    advises: bool,
) -> str:
    if wanted >= _ABSURD:
        return "CUDA out of memory. Tried to allocate more than 1EB memory."
    limit = "" if allowed is None else f"{_spelled(allowed)} allowed; "
    free = max(total - outside - reserved, 0)
    return (
        f"CUDA out of memory. Tried to allocate {_spelled(wanted)}. GPU 0 has a total capacity "
        f"of {_spelled(total)} of which {_spelled(free)} is free. Including "
        f"non-PyTorch memory, this process has {_spelled(reserved + outside)} memory in use. "
        f"{limit}Of the allocated memory {_spelled(allocated)} is allocated by PyTorch, "
        f"and {_spelled(reserved - allocated)} is reserved by PyTorch but "
        f"unallocated.{_ADVICE if advises else ''}"
    )


def _spelled(nbytes: int) -> str:
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if nbytes > unit:
            return f"{nbytes / unit:.2f} {name}"
    return f"{nbytes} bytes"
