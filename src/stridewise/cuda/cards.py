"""Real cards. Their sizes are the totals that torch reports in public error messages."""

import re
from typing import NamedTuple

from stridewise.trace.settings import MIB

GIB = 1024 * MIB
CONTEXT = 256 * MIB  # what CUDA takes for itself, outside torch's allocator
SMALLEST_CONTEXT = round(0.2 * GIB)  # in those messages
# What a card that we do not know may really have, for each GB that it is sold with.
_LEAST_SHARE, _MOST_SHARE = 0.91, 0.99


class Chip(NamedTuple):
    """What decides which kernel torch chooses, and how the kernel divides its work."""

    capability: tuple[int, int]
    processors: int

    @property
    def has_little_shared_memory(self) -> bool:
        """The cards that came after the A100, and are not made for data centres' training."""
        return self.capability in ((8, 6), (8, 9)) or self.capability >= (12, 0)

    @property
    def threads_each(self) -> int:
        return {(7, 5): 1024, (8, 0): 2048, (9, 0): 2048}.get(self.capability, 1536)


A100 = Chip((8, 0), 108)  # which we assume of a card that is not named


class Card(NamedTuple):
    name: str  # as in "it does not fit on an L4"
    sold_as: float  # GB
    total: int
    chip: Chip = A100
    largest_total: int = 0  # if only the size is known: what the largest such card has
    device_name: str = ""  # what `torch.cuda.get_device_name()` says

    @property
    def room(self) -> int:
        return self.total - CONTEXT

    @property
    def workspace(self) -> int:
        """What torch gives cuBLAS, for each thread and stream that multiplies matrices."""
        return 32 * MIB if self.chip.capability >= (9, 0) else 8 * MIB + 128 * 1024


def _card(
    name: str,
    sold_as: int,
    gib: float,
    capability: tuple[int, int],
    processors: int,
    device_name: str,
) -> Card:
    return Card(name, sold_as, round(gib * GIB), Chip(capability, processors), 0, device_name)


CARDS = {
    "rtx4060": _card("an RTX 4060", 8, 7.75, (8, 9), 24, "NVIDIA GeForce RTX 4060"),
    "rtx3060": _card("an RTX 3060", 12, 11.76, (8, 6), 28, "NVIDIA GeForce RTX 3060"),
    "t4": _card("a T4", 16, 14.57, (7, 5), 40, "Tesla T4"),
    "l4": _card("an L4", 24, 22.05, (8, 9), 58, "NVIDIA L4"),
    "a10g": _card("an A10G", 24, 22.05, (8, 6), 80, "NVIDIA A10G"),
    "rtx4090": _card("an RTX 4090", 24, 23.6, (8, 9), 128, "NVIDIA GeForce RTX 4090"),
    "a100-40gb": _card("an A100 40GB", 40, 39.4, (8, 0), 108, "NVIDIA A100-SXM4-40GB"),
    "h100": _card("an H100", 80, 79.18, (9, 0), 132, "NVIDIA H100 80GB HBM3"),
    "a100-80gb": _card("an A100 80GB", 80, 79.25, (8, 0), 108, "NVIDIA A100-SXM4-80GB"),
}


def in_gib(total: int) -> str:
    """A card's size, with the digits that torch's own messages have."""
    return f"{total / GIB:.2f}".rstrip("0").rstrip(".")


def card_named(name: str) -> Card:
    def spelled(text: str) -> str:
        return re.sub(r"nvidia|geforce|tesla|[\W_]", "", text.lower())

    for known, card in CARDS.items():
        if spelled(known) == spelled(name):
            return card
    raise ValueError(f"{name!r} is not a card that we know. Choose one of: {', '.join(CARDS)}.")


def card_sold_as(text: str) -> Card:
    """Any card of that size. It has the memory of the smallest, and the kernels of an A100."""
    found = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?(?:gi?b?)?", text.strip().lower())
    if not found or float(found[1]) < 1:
        raise ValueError(
            f"{text!r} is not the size of a card. Give it as it is sold, such as 24GB."
        )
    sold_as = float(found[1])
    known = [it.total for it in CARDS.values() if it.sold_as == sold_as]
    least = min(known, default=round(sold_as * _LEAST_SHARE * GIB))
    most = max([*known, round(sold_as * _MOST_SHARE * GIB)])
    return Card(f"a {sold_as:g} GB card", sold_as, least, largest_total=most)
