"""Which storages are on the device or pinned, and the bytes that each really holds.

A device tensor has two sets of bytes. Its own storage holds what it would if all ran in order: that
gives shapes, errors and autograd at once. Its block holds what it does on the timeline, and the
host only ever reads those. Pinned memory has one set, its block, which copies reach late.
"""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from stridewise._text.evidence import as_text, evidence
from stridewise._torch.modes import functions_off, has_own_dispatch, unwrapped, with_lazy_signs
from stridewise.cuda.adapter.backing import UNWRITTEN, Backing, SegmentBacking
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.wrappers import is_wrapper, parts_of
from stridewise.cuda.cards import A100, Card, Chip
from stridewise.cuda.machine import Machine, Touch
from stridewise.cuda.pools import Allocation
from stridewise.cuda.races import Region, region_of
from stridewise.memory.placement import is_hollow
from stridewise.memory.roots import as_its_own
from stridewise.profiling.listeners import Listeners
from stridewise.profiling.report import what_is_alive
from stridewise.profiling.storages import as_ours
from stridewise.profiling.watching import not_an_operator
from stridewise.trace.allocator import Block, OutOfMemory
from stridewise.trace.ids import GPU, SIMULATED
from stridewise.trace.settings import MIB

_PLAIN = (torch.Tensor, torch.nn.Parameter)
host_address = torch.UntypedStorage.data_ptr  # a simulation replaces the method
# As on a real machine, a tensor that one block has pinned is still pinned in the next block.
_still_pinned: "weakref.WeakKeyDictionary[Any, Backing]" = weakref.WeakKeyDictionary()


@dataclass(slots=True)
class View:
    """A tensor's elements in its block. It does not keep the tensor alive."""

    buffer: "Buffer"
    region: Region
    dtype: torch.dtype
    signs: tuple[bool, bool]  # whether it is conjugated, and whether it is negated

    def real(self) -> torch.Tensor:
        footprint, size = self.region.footprint, self.dtype.itemsize
        if self.buffer.backing is None or 0 in footprint.shape:
            return torch.empty(footprint.shape, dtype=self.dtype, device="cpu")
        strides = [step // size for step in footprint.strides]
        offset = (self.buffer.start + footprint.address) // size
        view = self.buffer.backing.typed(self.dtype).as_strided(footprint.shape, strides, offset)
        return with_lazy_signs(view, *self.signs)


class Buffer:
    __slots__ = ("allocation", "backing", "is_blank", "landing", "on_device", "start", "storage")

    def __init__(
        self, allocation: Allocation, storage: "weakref.ref[torch.UntypedStorage]"
    ) -> None:
        self.allocation, self.storage = allocation, storage
        self.on_device = allocation.device == GPU
        self.backing: Backing | None = None
        self.is_blank = False  # made by `empty`, and not yet given to any operator
        self.start = 0  # in the backing
        # Pinned only: downloads yet to land, as (where, the values in order).
        if not self.on_device:
            self.landing: list[tuple[torch.Tensor, torch.Tensor]] = []

    def view(self, tensor: torch.Tensor) -> View:
        dtype = tensor.dtype
        region = region_of(tensor.shape, tensor.stride(), tensor.storage_offset(), dtype.itemsize)
        if region.end > self.allocation.nbytes:  # the host would crash
            raise RuntimeError(
                "Simulated CUDA error: an illegal memory access. This tensor needs "
                f"{region.end:,} bytes, and its storage was resized to {self.allocation.nbytes:,}."
            )
        signs = (dtype.is_complex and tensor.is_conj(), tensor.is_neg())
        return View(self, region, dtype, signs)

    def touch(self, tensor: torch.Tensor, is_write: bool) -> list[Touch]:
        return [(self.allocation, self.view(tensor).region, is_write)]

    def real(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.view(tensor).real()


class Memory:
    """Call the methods that make or use tensors with the simulator's modes off."""

    def __init__(self, machine: Machine, card: Card | None, *, has_values: bool) -> None:
        self._machine, self.card, self.has_values = machine, card, has_values
        # With no values: before a real tensor is written, and before Python gets a made-up value.
        self.before_write: Callable[[torch.Tensor], None] = lambda _: None
        self.before_export: Callable[[], None] = lambda: None
        self._buffers: dict[int, Buffer] = {}
        self.listeners = Listeners(self.block_size)
        self._host_bytes = 0  # that the segments take
        machine.pools.refusal = refusal
        machine.pools.allocator.always_advises = torch.__version__ < "2.14"

    @property
    def chip(self) -> Chip:
        return self.card.chip if self.card else A100

    def find(self, thing: object) -> Buffer | None:
        """The buffer of a tensor or a storage; None if it is ordinary host memory.

        A wrapper gets the buffer of its first part that has one.
        """
        if isinstance(thing, torch.Tensor):
            if type(thing) not in _PLAIN and is_wrapper(thing):
                return next(filter(None, map(self.find, parts_of(thing))), None)
            try:
                storage = thing.untyped_storage() if type(thing) in _PLAIN else _storage_of(thing)
            except (NotImplementedError, RuntimeError):  # sparse, or wrapped by vmap
                return self.find(unwrapped(thing))
            buffer = self._buffers.get(id(storage))
            if buffer is None and self.has_values and _still_pinned and storage in _still_pinned:
                return self._adopt(storage, _still_pinned.pop(storage))
            return buffer
        return self._buffers.get(id(thing))

    def has_own_block(self, tensor: torch.Tensor) -> bool:
        """For a subclass with its own dispatch, which may hold memory without being a wrapper."""
        with suppress(NotImplementedError, RuntimeError):
            return id(_storage_of(tensor)) in self._buffers
        return False

    def _adopt(self, storage: torch.UntypedStorage, backing: Backing) -> Buffer:
        buffer = self._register(storage, self._machine.pin(storage.nbytes()))
        buffer.backing = backing
        return buffer

    def on_device(self, thing: object) -> bool:
        buffer = self.find(thing)
        return buffer is not None and buffer.on_device

    def is_pinned(self, thing: object) -> bool:
        buffer = self.find(thing)
        return buffer is not None and not buffer.on_device

    def block_size(self, storage: torch.UntypedStorage) -> int | None:
        """None if the storage is on the host."""
        buffer = self._buffers.get(id(storage))
        if buffer is None or not buffer.on_device:
            return None
        return buffer.allocation.block.size if buffer.allocation.block else 0

    def put_on_device(self, tensor: torch.Tensor) -> Buffer:
        """Allocate a block for the tensor's storage, on the current stream. It is not written."""
        require_plain(tensor)
        return self.give_block(tensor.untyped_storage())

    def give_block(self, storage: torch.UntypedStorage) -> Buffer:
        allocation = self._allocate(storage.nbytes())
        if outgrown := self._buffers.get(id(storage)):
            self._machine.free(outgrown.allocation)
        buffer = self._register(storage, allocation)
        for tracker in self.listeners:
            tracker.allocated(storage, SIMULATED, self.block_size(storage) or 0)
        if self.has_values and isinstance(block := allocation.block, Block):
            segment = block.segment
            if segment.contents is None:
                segment.contents = SegmentBacking(segment)
            buffer.start = block.address - segment.address
            end = buffer.start + allocation.nbytes
            backing = buffer.backing = segment.contents.reaching(end)
            if added := backing.prepare(buffer.start, end):
                self._host_bytes += added
                self._trim()
        return buffer

    def require_room_for(self, nbytes: int) -> None:
        """A tensor that cannot fit must fail before the host tries to make it."""
        allocator = self._machine.pools.allocator
        if allocator.hard_limit is not None and allocator.allocated + nbytes > allocator.hard_limit:
            self._allocate(nbytes)

    def _allocate(self, nbytes: int) -> Allocation:
        try:
            return self._machine.allocate(nbytes)
        except OutOfMemory as error:
            message = str(error)
        raise _out_of_memory(message, self.listeners)  # a name for it would make a cycle

    def _trim(self) -> None:
        """A GPU's cache can be many times its tensors, and the host need not hold all of that."""
        allocator = self._machine.pools.allocator
        if self._host_bytes > 1.25 * allocator.most_ever_allocated + 4 * MIB and self.run_ahead():
            self._host_bytes = 0
            for segment in (it for it in allocator.segments.values() if it.contents):
                for block in (it for it in segment.blocks() if not it.is_active):
                    start = block.address - segment.address
                    segment.contents.give_back(start, start + block.size)
                self._host_bytes += segment.contents.bytes_in_use

    def pin(self, tensor: torch.Tensor, *, keep_values: bool = True) -> Buffer:
        """Move a new tensor into a pinned block, which may hold what its last tensor left."""
        require_plain(tensor)
        storage = tensor.untyped_storage()
        allocation = self._machine.pin(storage.nbytes())
        if (block := allocation.block) is None or not self.has_values:
            return self._register(storage, allocation)
        assert not isinstance(block, Block)
        self.catch_up()  # the copies of its last tensor are due, and must not land later
        backing = block.contents = block.contents or Backing(block.size)
        backing.prepare(0, allocation.nbytes)
        pinned = torch.frombuffer(backing.bytes, dtype=torch.uint8, count=allocation.nbytes)
        as_its_own(pinned.untyped_storage())
        if keep_values:
            pinned.copy_(whole(storage))
        tensor.set_(
            pinned.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        buffer = self._register(pinned.untyped_storage(), allocation)
        buffer.backing = backing
        del storage  # so that a profile never counts both
        self.listeners.after(not_an_operator("pin_memory"), (), tensor)
        return buffer

    def _register(self, storage: torch.UntypedStorage, allocation: Allocation) -> Buffer:
        key = id(storage)

        def died(_: object) -> None:
            buffer = self._buffers.get(key)
            if buffer is not None and buffer.allocation is allocation:
                del self._buffers[key]
                self._machine.free(allocation)

        buffer = self._buffers[key] = Buffer(allocation, weakref.ref(storage, died))
        return buffer

    def catch_up(self) -> None:
        self._machine.run_effects()

    def run_ahead(self) -> bool:
        """Give queued work its effect now, to let go of what it holds. Not after a race."""
        if not self._machine.has_raced:
            self._machine.run_effects(everything=True)
        return self._machine.is_idle

    def close(self) -> None:
        """Finish all work, and leave each surviving tensor with the values that it really got."""
        try:
            self._machine.run_effects(everything=True)
        finally:
            buffers, self._buffers = self._buffers, {}
            for buffer in buffers.values():
                storage = buffer.storage()
                if buffer.on_device and storage is not None and buffer.backing is not None:
                    nbytes = min(buffer.allocation.nbytes, storage.nbytes())
                    real = buffer.backing.typed(torch.uint8).data_ptr() + buffer.start
                    ctypes.memmove(host_address(storage), real, nbytes)
                elif buffer.on_device and storage is not None and is_hollow(storage):
                    as_ours(whole(storage))  # it has no bytes, so a later profile must not count it
                elif storage is not None and buffer.backing is not None:
                    _still_pinned[storage] = buffer.backing
                buffer.backing = None
            for segment in self._machine.pools.allocator.segments.values():
                segment.contents = None


def _out_of_memory(message: str, listeners: Listeners) -> Exception:
    """The message stays PyTorch's own. What was alive is a note, which a traceback shows."""
    error = torch.OutOfMemoryError(message)
    for tracker in listeners[:1]:
        with functions_off():
            parts = evidence(*what_is_alive(tracker.alive_on(SIMULATED), "when the memory ran out"))
        if parts:
            error.add_note(f"\n{as_text(parts)}")
    return error


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    with functions_off():  # a subclass, such as a lazy module's parameter, may refuse to say
        return tensor.untyped_storage()


def require_plain(tensor: torch.Tensor) -> None:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not is_dense or (type(tensor) is not torch.Tensor and has_own_dispatch(tensor)):
        raise refusal("sparse, nested or quantized tensors on the device, or pinning a wrapper")


def blank(tensor: torch.Tensor) -> None:
    """Make uninitialised memory the same on every run."""
    storage = tensor.untyped_storage()
    ctypes.memset(host_address(storage), UNWRITTEN, storage.nbytes())


def is_blank(tensor: torch.Tensor) -> bool:
    return bool((whole(tensor.untyped_storage()) == UNWRITTEN).all())


def whole(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
