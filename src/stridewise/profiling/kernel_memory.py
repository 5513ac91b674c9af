"""What a kernel on a real GPU holds while it runs, from the counters of torch's allocator.

The counters are only read. To reset the peak would change what the user's own program reports.
"""

from typing import NamedTuple

import torch

from stridewise._text.words import size
from stridewise._torch.process import has_started_cuda
from stridewise.profiling.watching import Args, Kwargs, tensors_in
from stridewise.trace.ids import GPU, DeviceId

_NO_TENSOR = (
    "{} of the peak is in no tensor that the profile saw. Torch's allocator also counts cuBLAS's "
    "workspaces, and the unused end of a block."
)
_UPPER_BOUND = (
    "The peak may be too high by up to {}, because a kernel may free one temporary before it makes "
    "the next. For the exact peak, call torch.cuda.reset_peak_memory_stats() before the block."
)


class KernelMemory(NamedTuple):
    device: DeviceId
    afterwards: int  # all the bytes that are allocated on the device
    temporaries: int
    is_exact: bool  # otherwise the kernel may have freed one temporary before it made the next

    def remarks(self, in_no_tensor: int) -> list[str]:
        """For a peak that came in this kernel."""
        amounts = {_NO_TENSOR: in_no_tensor, _UPPER_BOUND: 0 if self.is_exact else self.temporaries}
        notable = (self.afterwards + self.temporaries) / 100
        return [text.format(size(nbytes)) for text, nbytes in amounts.items() if nbytes > notable]


class Counters(NamedTuple):
    device: int
    current: int
    peak: int
    ever: int

    @classmethod
    def before(cls, args: Args, kwargs: Kwargs) -> "Counters | None":
        """None unless the operator uses a real GPU. Call it with function modes off."""
        if has_started_cuda():
            for device in (kwargs.get("device"), *(tensor.device for tensor in tensors_in(args))):
                if isinstance(device, torch.device) and device.type == GPU.kind:
                    index: int | None = device.index
                    return cls.of(torch.cuda.current_device() if index is None else index)
        return None

    @classmethod
    def of(cls, device: int) -> "Counters | None":
        if device >= torch.cuda.device_count():  # a fake tensor can name any device
            return None
        nbytes = torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]
        return cls(device, nbytes["current"], nbytes["peak"], nbytes["allocated"])

    def used_since(self) -> KernelMemory | None:
        """None if nothing was allocated."""
        now = self.of(self.device)
        if now is None or now == self:
            return None
        is_a_record = now.peak > self.peak
        most = now.peak if is_a_record else min(now.peak, self.current + now.ever - self.ever)
        temporaries = max(most - now.current, 0)
        return KernelMemory(DeviceId(GPU.kind, self.device), now.current, temporaries, is_a_record)
