"""The storages that a profile knows, on every device, and which of them have died."""

import weakref
from collections import Counter, defaultdict, deque
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from stridewise.profiling.storages import is_ours, storages_of
from stridewise.trace.allocator import GRAIN, round_up
from stridewise.trace.ids import CPU, GPU, META, SIMULATED, DeviceId
from stridewise.trace.usage import Item, Kind, Site, Usage


def device_of(tensor: Tensor, storage: UntypedStorage) -> DeviceId:
    return _device_id(tensor.device, storage.device)


@cache
def _device_id(said: torch.device, real: torch.device) -> DeviceId:
    return DeviceId(said.type, said.index or 0, is_fake=said.type != real.type == META.kind)


class Entry(NamedTuple):
    storage: "weakref.ref[UntypedStorage]"
    item: Item
    device: DeviceId
    storage_bytes: int  # a GPU's block can be larger


class Inventory:
    def __init__(self) -> None:
        self.usages: defaultdict[DeviceId, Usage] = defaultdict(Usage)
        self.entries: dict[int, Entry] = {}
        self.computed: Counter[DeviceId] = Counter()  # bytes that were made from other tensors
        self.padding: Counter[tuple[DeviceId, Site]] = Counter()  # of blocks, beyond their storages
        self._dead: deque[int] = deque()

    def catch_up(self) -> None:
        """A storage can die in the middle of anything, so its death is only noted then."""
        while self._dead:
            if entry := self.entries.pop(self._dead.popleft(), None):
                self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        self.usages[entry.device].remove(entry.item)
        if entry.item.born and entry.item.nbytes != entry.storage_bytes:
            self.padding[entry.device, entry.item.site] -= entry.item.nbytes - entry.storage_bytes

    def enter(self, storage: UntypedStorage, item: Item, device: DeviceId) -> None:
        """Call it after the item is in its `Usage`: a resize holds both blocks for a moment."""
        key, dead, storage_bytes = id(storage), self._dead, storage.nbytes()
        if outgrown := self.entries.get(key):
            self._remove(outgrown)
        if item.born and item.nbytes != storage_bytes:
            self.padding[device, item.site] += item.nbytes - storage_bytes
        reference = weakref.ref(storage, lambda _: dead.append(key))
        self.entries[key] = Entry(reference, item, device, storage_bytes)

    def add_existing(
        self, storage: UntypedStorage, device: DeviceId, nbytes: int, kind: Kind
    ) -> None:
        if id(storage) not in self.entries and not is_ours(storage):
            self.usages[device].add_existing(item := Item(nbytes, kind, Site()))
            self.enter(storage, item, device)

    def label(self, tensor: Tensor, kind: Kind, module: str) -> None:
        for storage in storages_of(tensor) or ():
            if entry := self.entries.get(id(storage)):
                item = entry.item
                if item.if_kept or item.kind is not kind:
                    self.usages[entry.device].label(item, kind)
                item.module = module or item.module

    def keep(self, *kinds: Kind) -> None:
        self.catch_up()
        for usage in self.usages.values():
            usage.keep(*kinds)

    def main_device(self) -> DeviceId:
        """A GPU if the block used one. Not meta, if a meta model only received its weights."""

        def rank(device: DeviceId) -> tuple[object, ...]:
            usage, is_gpu = self.usages[device], device.kind not in (CPU.kind, META.kind)
            is_used = usage.time > 0 or device == SIMULATED
            has_bytes = device == CPU and usage.peak_bytes - usage.start_bytes > GRAIN
            is_main = self.computed[device]
            return (is_gpu and is_used, is_main, has_bytes, is_used, device == CPU)

        return max(self.usages, key=rank, default=CPU)


def size_on(device: DeviceId, storage: UntypedStorage) -> int:
    nbytes = int(storage.nbytes())
    return round_up(nbytes, GRAIN) if device.kind == GPU.kind else nbytes
