"""What the caching allocator has reserved beyond its tensors, and how much of that is in pieces."""

from typing import NamedTuple

from stridewise._text.words import size


class Reserve(NamedTuple):
    reserved: int
    allocated: int
    fragmented: int  # free, in segments or pages that are partly in use

    def sentence(self, when: str) -> str:
        share = self.fragmented / (self.reserved or 1)
        return (
            f"{when}, PyTorch had reserved {size(self.reserved)}, and tensors used "
            f"{size(self.allocated)} of it. {size(self.fragmented)} ({share:.0%}) was lost to "
            "fragmentation."
        )


FRAGMENTATION = (
    "Memory that is lost to fragmentation is free, but it lies in gaps between tensors. So "
    "empty_cache() cannot return it, and a tensor can use it only if the tensor fits in one gap."
)
