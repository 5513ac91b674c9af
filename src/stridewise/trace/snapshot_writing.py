"""The model of the allocator as a memory snapshot, which PyTorch's viewer opens."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from stridewise.trace.allocator import CachingAllocator
from stridewise.trace.blocks import Block
from stridewise.trace.events import Action, Event, Stack
from stridewise.trace.ids import GPU


def as_snapshot(allocator: CachingAllocator, events: Iterable[Event]) -> dict[str, Any]:
    """What `torch.cuda.memory._snapshot()` returns."""
    settings = allocator.settings
    return {
        # An expandable segment is listed once for each run of mapped pages.
        "segments": [
            _segment_entry(list(blocks))
            for _, segment in sorted(allocator.segments.items())
            for is_mapped, blocks in groupby(segment.blocks(), lambda block: block.is_mapped)
            if is_mapped
        ],
        "device_traces": [[_event_entry(event) for event in events]],
        "allocator_settings": {
            "PYTORCH_CUDA_ALLOC_CONF": settings.text,
            "max_split_size": settings.max_split_size or -1,
            "garbage_collection_threshold": settings.collection_threshold,
            "expandable_segments": settings.is_expandable,
            "roundup_power2_divisions": {
                str(2**power): divisions for power, divisions in enumerate(settings.divisions)
            },
        },
        "external_annotations": [],
    }


def _frame_entries(stack: Stack) -> list[dict[str, Any]]:
    return [frame._asdict() for frame in stack]


def _segment_entry(blocks: list[Block]) -> dict[str, Any]:
    segment = blocks[0].segment
    return {
        "device": GPU.number,
        "address": blocks[0].address,
        "total_size": sum(block.size for block in blocks),
        "allocated_size": sum(block.size for block in blocks if block.is_allocated),
        "active_size": sum(block.size for block in blocks if block.is_active),
        "requested_size": sum(block.requested for block in blocks),
        "stream": segment.pool.stream,
        "segment_type": "small" if segment.pool.is_small else "large",
        "segment_pool_id": (0, 0),
        "is_expandable": bool(segment.page),
        "frames": [],
        "blocks": list(map(_block_entry, blocks)),
    }


def _block_entry(block: Block) -> dict[str, Any]:
    held = "active_pending_free" if block.is_active else "inactive"
    return {
        "address": block.address,
        "size": block.size,
        "requested_size": block.requested,
        "state": "active_allocated" if block.is_allocated else held,
        "frames": _frame_entries(block.stack),
    }


def _event_entry(event: Event) -> dict[str, Any]:
    return {
        "action": event.action.value,
        "device_free" if event.action is Action.OUT_OF_MEMORY else "addr": event.address,
        "size": event.nbytes,
        "stream": event.stream,
        "time_us": event.microseconds,
        "frames": _frame_entries(event.stack),
    }
