"""Reading a `device` argument."""

from typing import Any

import torch

from stridewise._torch.modes import functions_off
from stridewise._torch.process import has_started_cuda, is_really_pinned
from stridewise.cuda.adapter.refusals import refusal

CUDA = torch.device("cuda", 0)
_ONE_EACH = (
    "This process is rank 0, so that is the GPU of another rank. Give each process one GPU, and "
    "simulate the job with --ranks or ranks=."
)
MAKE_INSIDE = (
    "Make your model and your tensors inside the `with` block, or keep them on the CPU until then."
)


def is_cuda(device: Any) -> bool:
    """Whether it names the simulated device. Any other accelerator is refused."""
    if isinstance(device, int):
        device = f"cuda:{device}"
    parsed = torch.device(device)
    if parsed.type == "cuda" and parsed.index not in (None, 0):
        raise refusal(f"a second GPU in one process ({parsed})", _ONE_EACH)
    if parsed.type not in ("cuda", "cpu", "meta"):
        raise refusal(f"the device {parsed.type}", 'Use "cuda", which is the simulated GPU.')
    return parsed.type == "cuda"


def real_memory_among(tensors: list[torch.Tensor]) -> str:
    """Words for a tensor of a real accelerator, if there is one. It would pass for a CPU tensor."""
    has_pinned = has_started_cuda()
    with functions_off():
        for tensor in tensors:
            if not (tensor.is_cpu or tensor.is_meta):
                return f"a tensor that is on a real device ({tensor.device})"
            if has_pinned and is_really_pinned(tensor):
                return "a tensor that a real GPU has pinned"
    return ""


def require_gpu(device: Any) -> None:
    """None stands for the current GPU."""
    if device is not None and not is_cuda(device):
        raise ValueError(f"Expected a cuda device, but got: {device}")


def tensor_types() -> dict[str, torch.dtype]:
    """The old names such as `torch.cuda.FloatTensor`, with their dtypes."""
    names = (name for name in torch.cuda.__all__ if name.endswith("Tensor"))
    return {name: getattr(torch, name).dtype for name in names if hasattr(torch.cuda, name)}
