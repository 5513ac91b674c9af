"""What `torch.cuda.get_device_properties()` returns."""

import uuid
from dataclasses import dataclass

from stridewise.cuda.adapter import active
from stridewise.cuda.cards import A100, Card, Chip

_UNNAMED = "Stridewise simulated GPU"
_OF_AN_A100 = "The program asked how fast the card is, and got the figures of an A100."
_KIB = 1024
_SHARED_MEMORY = {(7, 5): 64 * _KIB, (8, 0): 164 * _KIB, (9, 0): 228 * _KIB}  # of a processor


def _speed(of_an_a100: int) -> property:
    def read(properties: "DeviceProperties") -> int:
        if (gpu := active.in_progress()) and (
            properties.major,
            properties.minor,
        ) != A100.capability:
            gpu.note(_OF_AN_A100)
        return of_an_a100

    return property(read)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_multiprocessor: int
    shared_memory_per_block_optin: int

    clock_rate = _speed(1_410_000)  # kHz
    memory_clock_rate = _speed(1_593_000)
    memory_bus_width = _speed(5120)  # bits
    L2_cache_size = _speed(40 * _KIB * _KIB)
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    shared_memory_per_block = 48 * _KIB
    warp_size = 32
    is_integrated = is_multi_gpu_board = 0
    pci_bus_id = pci_device_id = pci_domain_id = 0
    uuid = uuid.UUID(int=0)

    @property
    def gcnArchName(self) -> str:
        return self.name

    @classmethod
    def of(cls, card: Card | None, chip: Chip, total_memory: int) -> "DeviceProperties":
        shared = _SHARED_MEMORY.get(chip.capability, 100 * _KIB)
        return cls(
            (card and card.device_name) or _UNNAMED,
            *chip.capability,
            total_memory,
            chip.processors,
            chip.threads_each,
            shared,
            shared - _KIB if chip.capability >= A100.capability else shared,
        )
