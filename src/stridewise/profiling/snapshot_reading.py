"""`read_snapshot`: the report of `profile`, from a recording of a real GPU."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path

from stridewise._text.evidence import evidence
from stridewise._text.frames import Author, author_of_file, users_line
from stridewise._text.words import count, size
from stridewise.profiling.report import Profile
from stridewise.profiling.result import Findings, findings_of, row
from stridewise.trace import snapshots
from stridewise.trace.allocator import GRAIN, CachingAllocator, round_up
from stridewise.trace.events import Action, Event, Frame, Stack
from stridewise.trace.growth import Growth
from stridewise.trace.ids import in_words
from stridewise.trace.replay import opening_blocks, replayed
from stridewise.trace.reserve import FRAGMENTATION, Reserve
from stridewise.trace.snapshots import Recording, SnapshotError
from stridewise.trace.usage import KEPT_FROM, Item, Kind, Phase, Site, Usage

_TORCH = re.compile(
    r"(^|/)torch/|^<(?!ipython|stdin|string)|/lib/python[\d.]+/(?!\w+-packages)", re.I
)
_BUILDING = {"_apply", "__init__", "from_pretrained"}
_GUESSED = (
    "A snapshot does not say what a tensor is for. The kinds are inferred from the stack that "
    "allocated each tensor, and from how long it lived. What is older than the recording is "
    '"other".'
)
_NO_STACKS = 'The snapshot has no stacks, so the lines are not known, and each kind is "other".'
_NO_EVENTS = (
    "The snapshot has no history, so this is the memory at the moment of the snapshot. For the "
    "peak, call torch.cuda.memory._record_memory_history() before the work."
)
_NOT_REPLAYED = (
    "The allocator's model could not follow this recording, which has other settings or a gap. So "
    "sizes are as requested, and fragmentation is known only for the end."
)


def read_snapshot(path: str | PathLike[str]) -> Profile:
    """Read a memory snapshot from a real GPU, and return the same result as `profile`.

    To make a snapshot, call `torch.cuda.memory._record_memory_history()` before the work, and
    `torch.cuda.memory._dump_snapshot(path)` after it. You can read the file on any computer.

    The report also says how much of the reserved memory is lost to fragmentation. A snapshot has no
    names of modules, so `module` is empty in each row. If the snapshot has several GPUs, the report
    is about the GPU with the highest peak.

    A snapshot is a pickle file, but `read_snapshot` never runs code from it. If the file is
    damaged, is larger than 1 GiB or is not a snapshot, `read_snapshot` raises `ValueError`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder, sw.simulate_cuda():
    ...     torch.cuda.memory._record_memory_history()
    ...     total = torch.ones(2**20, device="cuda").sum()
    ...     torch.cuda.memory._dump_snapshot(path := pathlib.Path(folder, "run.pickle"))
    ...     found = sw.read_snapshot(path)
    >>> found.peak_bytes
    4194816
    """
    recordings = snapshots.read(Path(path))
    if not recordings:
        raise SnapshotError(
            "The snapshot is empty: its program had no memory on any GPU. Take the snapshot while "
            "the tensors exist, or call torch.cuda.memory._record_memory_history() first."
        )
    main, *others = sorted(map(_findings, recordings), key=lambda it: -it.peak_bytes)
    more = tuple(f"On {in_words(it.device)}, the peak was {size(it.peak_bytes)}." for it in others)
    return Profile(replace(main, remarks=evidence(*main.remarks, " ".join(more))))


def _findings(recording: Recording) -> Findings:
    try:
        story = _replayed(recording)
    except (SnapshotError, KeyError, IndexError):
        story = _as_requested(recording)
    usage, growth = story.usage, story.growth
    rising = growth.bytes_per_step().items()
    found = findings_of(
        usage,
        recording.device,
        [row(site, n, story.kind_made_at(site), has_source=False) for site, n in rising],
        steps=growth.steps,
        steps_before_peak=sum(usage.peak.steps_done),
        has_source=False,  # a file of that name on this computer may be another file
    )
    remarks = evidence(*_remarks(recording, story))
    return replace(found, start_name="the recording", remarks=remarks)


def _remarks(recording: Recording, story: "_Story") -> Iterator[str]:
    moments = [story.at_peak.sentence("At the peak")] if story.at_peak else []
    if story.failures:
        asked, reserve = story.failures[-1]
        moments.append(
            f"The GPU ran out of memory {count(len(story.failures), 'time')}, the last time for a "
            f"tensor of {size(asked)}." + (f" {reserve.sentence('Then')}" if reserve else "")
        )
    moments.append(Reserve.of_segments(recording.segments).sentence("At the end"))
    yield " ".join([*moments, FRAGMENTATION])
    if not story.usage.time:
        yield _NO_EVENTS
    elif not story.at_peak:
        yield _NOT_REPLAYED
    yield _GUESSED if story.has_stacks else _NO_STACKS


def _replayed(recording: Recording) -> "_Story":
    if "expandable_segments:True" in recording.settings or not recording.events:
        return _as_requested(recording)
    allocator, story = CachingAllocator(), _Story(recording)
    blocks = opening_blocks(allocator, recording)
    for address, block in blocks.items():
        if block.is_allocated:
            story.existed(address, block.size, block.stack)
    story.at_peak = Reserve.of(allocator)
    for event, _ in replayed(allocator, blocks, recording):
        if event.action is Action.ALLOCATE:
            story.allocated(event, blocks[event.address].size)
            if story.usage.peak.time == story.usage.time:
                story.at_peak = Reserve.of(allocator)
        elif event.action is Action.FREE:
            story.freed(event)
        elif event.action is Action.OUT_OF_MEMORY:
            story.failures.append((event.nbytes, Reserve.of(allocator)))
    return story.finished()


def _as_requested(recording: Recording) -> "_Story":
    """Needs no model of the allocator. The opening state comes from undoing the events."""
    story, blocks = _Story(recording), (it for part in recording.segments for it in part.active)
    opening = {it.address: (it.size, it.stack) for it in blocks if it.is_allocated}
    for event in reversed(recording.events):
        if event.action is Action.ALLOCATE:
            opening.pop(event.address, None)
        elif event.action is Action.FREE:
            opening[event.address] = (round_up(event.nbytes, GRAIN), ())
    for address, (nbytes, stack) in opening.items():
        story.existed(address, nbytes, stack)
    for event in recording.events:
        if event.action is Action.ALLOCATE:
            story.allocated(event, round_up(event.nbytes, GRAIN))
        elif event.action is Action.FREE:
            story.freed(event)
        elif event.action is Action.OUT_OF_MEMORY:
            story.failures.append((event.nbytes, None))
    return story.finished()


class _Story:
    """One GPU's events, with the phases and kinds that their stacks suggest."""

    def __init__(self, recording: Recording) -> None:
        self.usage, self.growth = Usage(), Growth[Site]()
        self.at_peak: Reserve | None = None
        self.failures: list[tuple[int, Reserve | None]] = []
        self._has_recorded_stacks = self.has_stacks = any(it.stack for it in recording.events)
        self._items: dict[int, Item] = {}
        self._phase, self._steps_done = Phase.NONE, 0

    def existed(self, address: int, nbytes: int, stack: Stack) -> None:
        self.has_stacks |= bool(stack)
        kind = Kind.PARAMETERS if _is_building(stack) else KEPT_FROM[_phase(stack)]
        self._items[address] = Item(nbytes, kind, _site(stack))
        self.usage.add_existing(self._items[address])

    def allocated(self, event: Event, nbytes: int) -> None:
        self.freed(event)  # only if the recording has a gap
        # A GPU's backward runs in a thread of its own, which has no Python frames.
        is_backward = self._has_recorded_stacks and not event.stack
        self._enter(Phase.BACKWARD if is_backward else _phase(event.stack))
        item = Item(nbytes, Kind.TEMPORARIES, _site(event.stack), if_kept=KEPT_FROM[self._phase])
        if not self._has_recorded_stacks or _is_building(event.stack):
            item.kind, item.if_kept = Kind.PARAMETERS if event.stack else Kind.OTHER, None
        self._items[event.address] = item
        self.usage.add(item, self._phase, (self._steps_done,))

    def freed(self, event: Event) -> None:
        if item := self._items.pop(event.address, None):
            if any(it.name == "zero_grad" for it in event.stack):
                self.usage.label(item, Kind.GRADIENTS)
            self.usage.remove(item)

    def kind_made_at(self, site: Site) -> Kind:
        kinds = (it.if_kept or it.kind for it in self.usage.alive if it.site == site)
        return next(kinds, Kind.OTHER)

    def finished(self) -> "_Story":
        self._enter(Phase.NONE)
        return self

    def _enter(self, phase: Phase) -> None:
        if phase is self._phase:
            return
        if phase is Phase.BACKWARD:  # what the loss made outside any module is needed now
            self.usage.keep(Kind.ACTIVATIONS, Kind.OTHER)
        self.usage.keep(KEPT_FROM[self._phase])
        if phase is Phase.FORWARD:
            self._steps_done = self.growth.steps
        elif phase is Phase.BACKWARD and self._steps_done == self.growth.steps:
            self.growth.end_step(self.usage.by_site)  # the one moment that every step shows
        self._phase = phase


def _path(filename: str) -> str:
    return filename.replace("\\", "/")


@lru_cache(maxsize=4096)
def _phase(stack: Stack) -> Phase:
    for frame in reversed(stack):  # the outermost decides, as a checkpoint runs forward in backward
        path = _path(frame.filename)
        if "torch/autograd/" in path and frame.name in ("backward", "grad", "apply"):
            if frame.name != "apply" or frame is stack[-1]:
                return Phase.BACKWARD
        elif "torch/utils/checkpoint" in path and frame is stack[-1]:
            return Phase.BACKWARD
        elif frame.name in ("_call_impl", "forward"):
            return Phase.FORWARD
    is_stepping = any("torch/optim/" in _path(it.filename) for it in stack)
    return Phase.OPTIMIZER if is_stepping else Phase.NONE


def _is_building(stack: Stack) -> bool:
    """Whether a module was being made, or moved to the GPU."""
    in_torch_nn = any("torch/nn/" in _path(it.filename) for it in stack)
    is_made = any(it.name in _BUILDING for it in stack)
    return is_made and in_torch_nn and _phase(stack) is Phase.NONE


@lru_cache(maxsize=4096)
def _site(stack: Stack) -> Site:
    frame = users_line(stack, _author)
    return Site(_path(frame.filename), frame.line) if frame else Site()


def _author(frame: Frame) -> Author:
    """A recording has no names of modules, so the path must tell."""
    path = _path(frame.filename)
    return author_of_file(path, is_torch=bool(_TORCH.search(path)))
