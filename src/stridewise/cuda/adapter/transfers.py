"""Copies between host and device: which of them block, and when each reads its source."""

from functools import partial
from typing import Any

import torch

from stridewise._torch.distributed import awaited
from stridewise._torch.modes import modes_off, unwrapped
from stridewise._torch.tensors import with_other_parts, wrapped_tensors
from stridewise.cuda.adapter.filling import is_filling
from stridewise.cuda.adapter.memory import Buffer, Memory, require_plain, whole
from stridewise.cuda.adapter.placing import Placement
from stridewise.cuda.adapter.plans import Step
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.wrappers import is_wrapper
from stridewise.cuda.machine import Machine
from stridewise.cuda.races import region_of
from stridewise.profiling.storages import as_ours
from stridewise.profiling.watching import not_an_operator

# Reasons for a wait. The checks recognise them.
BLOCKING_COPY = "a blocking copy"
THROUGH_A_TEMPORARY = "a copy through a temporary"


class Transfers:
    def __init__(self, machine: Machine, memory: Memory) -> None:
        self._machine = machine
        self._memory = memory

    def move(self, source: torch.Tensor, why: str, **options: Any) -> torch.Tensor:
        """A copy on the other side. `options` are `dtype`, `memory_format` and `non_blocking`."""
        if unwrapped(source) is not None:
            raise refusal("a copy between devices inside vmap or torch.func", "Move it beforehand.")
        if source.requires_grad and torch.is_grad_enabled():
            moved: torch.Tensor = _Move.apply(source, self, why, options)  # type: ignore[no-untyped-call]
            return moved
        non_blocking = options.pop("non_blocking", False)
        if is_wrapper(source):
            return self._move_parts(
                source.to(options.get("dtype", source.dtype)), why, non_blocking
            )
        with self._machine.lock, modes_off():
            require_plain(source)
            self._memory.listeners.before((source,))
            if not self._memory.on_device(source):
                self._memory.require_room_for(
                    source.numel() * options.get("dtype", source.dtype).itemsize
                )
            moved = self._empty_like(source, **options)
            if not self._memory.on_device(source):
                self._memory.put_on_device(moved)
            elif non_blocking:
                self._memory.pin(moved, keep_values=is_filling())
            self._memory.listeners.after(not_an_operator("to"), (), moved)
            self.copy(moved, source, why, non_blocking=non_blocking)
        return moved

    def _move_parts(self, wrapper: torch.Tensor, why: str, non_blocking: bool) -> torch.Tensor:
        if not is_wrapper(wrapper := awaited(wrapper)):
            return self.move(wrapper, why, non_blocking=non_blocking)
        if (parts := wrapped_tensors(wrapper)) is None or wrapper.is_nested:
            what = f"moving a {type(wrapper).__name__} from one device to another"
            raise refusal(what, "Move the tensors in it first, and then wrap them.")
        side = self._memory.on_device(wrapper)
        moved = {
            name: self.move(part, why, non_blocking=non_blocking)
            for name, part in parts.items()
            if self._memory.on_device(part) == side
        }
        return with_other_parts(wrapper, moved)

    def _empty_like(self, source: torch.Tensor, **options: Any) -> torch.Tensor:
        return torch.empty_like(source, **options)

    def readable(self, tensor: torch.Tensor, why: str) -> torch.Tensor:
        """What Python sees when it reads a tensor on the host."""
        return tensor

    def copy(self, to: torch.Tensor, source: torch.Tensor, why: str, *, non_blocking: bool) -> None:
        """One of the two is on the device. Call it with the modes off."""
        target, origin = self._memory.find(to), self._memory.find(source)
        if not to.numel():
            return
        is_upload = target is not None and target.on_device
        Placement(self._memory, _staging(to, source, is_upload, non_blocking), {})
        if target is not None and is_upload:
            target.is_blank = False
            if origin is not None and not (source.numel() == to.numel() and _is_direct(source, to)):
                self._memory.catch_up()
                self._machine.touch_from_host("copy_", origin.touch(source, False))
                origin = None
            self._upload(to, target, source, origin)
        else:
            assert origin is not None
            self._download(to, target, source, origin)
            non_blocking = non_blocking and target is not None
            if non_blocking and not _is_direct(to, source):
                non_blocking, why = False, THROUGH_A_TEMPORARY
        if not non_blocking:
            self.finish_stream(why)
        else:
            for pinned in (it for it in (target, origin) if it is not None and not it.on_device):
                pinned.allocation.record_stream(self._machine.current)

    def follow_resize(self, storage: torch.UntypedStorage) -> None:
        """The storage has a new size, so it gets a new block, and its old bytes move there."""
        old = self._memory.find(storage)
        assert old is not None
        new = self._memory.give_block(storage)
        if nbytes := min(old.allocation.nbytes, storage.nbytes()):
            kept = whole(storage)[:nbytes]
            touches = old.touch(kept, False) + new.touch(kept, True)
            effect = partial(new.real(kept).copy_, old.real(kept)) if new.backing else None
            self._machine.launch("kernel", "resize_", touches, effect)

    def finish_stream(self, why: str) -> None:
        self._machine.block(why, [self._machine.mark(self._machine.current)])
        self._memory.catch_up()

    def _upload(
        self, to: torch.Tensor, target: Buffer, source: torch.Tensor, pinned: Buffer | None
    ) -> None:
        touches = target.touch(to, True)
        if pinned is None:
            late = as_ours(
                source.clone()
            )  # pageable memory has been read by the time the call returns
            to.copy_(source)
        else:
            late = pinned.real(source)
            touches += pinned.touch(source, False)
            to.copy_(_once_landed(source, pinned))
        real = target.real(to)
        holds = late.nbytes if pinned is None else 0
        effect = partial(real.copy_, late)
        upload = self._machine.launch("upload", "to GPU", touches, effect, holds=holds)
        upload.is_pageable = not self._memory.is_pinned(source)

    def _download(
        self, to: torch.Tensor, pinned: Buffer | None, source: torch.Tensor, origin: Buffer
    ) -> None:
        touches, real, late = origin.touch(source, False), origin.real(source), to.detach()
        in_order = as_ours(torch.empty_like(to).copy_(source))  # raises if the shapes do not fit
        landing = [] if pinned is None else pinned.landing
        if pinned is not None:
            touches += pinned.touch(to, True)
            late = pinned.real(to)  # so that the tensor is freed when its last name goes
        landing.append((late, in_order))

        def land() -> None:
            landing.pop(0)  # there is one engine, so downloads land in the order of their launch
            late.copy_(real)

        self._machine.launch("download", "to CPU", touches, land, holds=in_order.nbytes)


def _staging(
    to: torch.Tensor, source: torch.Tensor, is_upload: bool, non_blocking: bool
) -> tuple[Step, ...]:
    """The temporary on the device. Dtypes are converted there only if the copy does not block."""
    on_device, on_host = (to, source) if is_upload else (source, to)
    converts = non_blocking and to.dtype != source.dtype
    is_alike = (
        to.dtype == source.dtype and to.stride() == source.stride() and _is_direct(to, source)
    )
    if is_alike or (on_device.is_contiguous() and on_device.shape == to.shape and not converts):
        return ()
    return (Step(0, to.numel() * (on_host if converts else on_device).itemsize),)


def _is_direct(on_host: torch.Tensor, on_device: torch.Tensor) -> bool:
    """Otherwise the copy goes through a temporary on the host, which is not pinned."""
    if on_host.is_contiguous():
        return True
    if on_host.numel() != on_device.numel() or on_host.dtype != on_device.dtype:
        return False
    region = region_of(on_host.shape, on_host.stride(), 0, on_host.itemsize)
    steps = zip(on_host.shape, on_host.stride(), on_device.stride(), strict=False)
    return region.is_dense and all(size == 1 or a == b for size, a, b in steps)


def _once_landed(source: torch.Tensor, pinned: Buffer) -> torch.Tensor:
    """What `source` would hold if the downloads already queued into its memory were done."""
    if not pinned.landing:
        return source
    scratch = whole(source.untyped_storage()).clone().untyped_storage()

    def on_scratch(it: torch.Tensor) -> torch.Tensor:
        return it.new_empty(0).set_(scratch, int(it.storage_offset()), it.shape, it.stride())

    for where, values in pinned.landing:
        on_scratch(where).copy_(values)
    return on_scratch(source)


class _Move(torch.autograd.Function):
    """To autograd both sides are the CPU, so it would leave a gradient on the wrong one."""

    @staticmethod
    def forward(
        ctx: Any, source: torch.Tensor, transfers: Transfers, why: str, options: dict[str, Any]
    ) -> torch.Tensor:
        ctx.transfers, ctx.dtype = transfers, source.dtype
        return transfers.move(source, why, **options)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return ctx.transfers.move(gradient, "backward", dtype=ctx.dtype), None, None, None
