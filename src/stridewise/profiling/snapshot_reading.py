"""`read_snapshot`: the report of `profile`, from a recording of a real GPU."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path

from stridewise._text.evidence import evidence
from stridewise._text.frames import Author, SourceLine, author_of_file, users_line
from stridewise._text.words import count, size
from stridewise.profiling.kv_cache import is_in_cache_code
from stridewise.profiling.report import Profile
from stridewise.profiling.result import Findings, findings_of, row
from stridewise.trace import snapshots
from stridewise.trace.events import Action, Frame, Stack
from stridewise.trace.growth import Growth
from stridewise.trace.history import GROWING, History, Lack
from stridewise.trace.ids import in_words
from stridewise.trace.ledger import Ledger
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
    "For the peak, call torch.cuda.memory._record_memory_history() before the work, and "
    "torch.cuda.memory._dump_snapshot(filename) before you stop the recording."
)
_BEGAN_LATE = (
    "The history is incomplete: at its first event, PyTorch had already reserved {}. Either the "
    "recording began after the program did, or max_entries dropped the oldest events. So this is "
    "the peak of the recorded part, and an earlier peak may have been higher."
)
_NO_SEGMENT_EVENTS = (
    "If skip_actions left out the events of segments, PyTorch had reserved less than this report "
    "says, except at the end."
)
_UNUSABLE = {Lack.ALLOCATIONS: "alloc", Lack.FREES: "free_requested or free_completed"}
_LACKING = {
    Lack.FREE_REQUESTS: (
        "The history has no free_requested events, so a tensor counts until its memory could be "
        "used again. That is the same moment, unless the program uses record_stream. Then the "
        "real peak may have been lower."
    ),
    Lack.FREE_COMPLETIONS: (
        "The history has no free_completed events. If the program uses record_stream, then memory "
        "that waited for another stream counts as free, and a tensor may be counted up to "
        "1 MiB too small."
    ),
    Lack.SOME_BLOCKS: (
        "The history has a gap: some tensors were allocated or freed with no event. So the peak is "
        "only an estimate, and fragmentation is known only for the end."
    ),
    Lack.SOME_SEGMENTS: (
        "The history lacks some events of segments, which skip_actions can cause. So fragmentation "
        "is known only for the end, and a tensor may be counted up to 1 MiB too small."
    ),
    Lack.EARLIER_SETTINGS: (
        "Some blocks do not have the size that the allocator's settings give. A snapshot has only "
        "the latest settings, so they may have changed during the run. "
        "The peak is only an estimate."
    ),
}


def read_snapshot(path: str | PathLike[str]) -> Profile:
    """Read a memory snapshot from a real GPU, and return the same result as `profile`.

    To make a snapshot, call `torch.cuda.memory._record_memory_history()` before the work, and
    `torch.cuda.memory._dump_snapshot(path)` after it. You can read the file on any computer.

    The report also says how much of the reserved memory is lost to fragmentation. A snapshot has no
    names of modules, so `module` describes a module by the line that called it. If the snapshot has
    several GPUs, the report is about the GPU with the highest peak.

    If the recording began late, or if `max_entries` dropped its oldest events, you get the peak of
    the recorded part, and the report says so. If `skip_actions` left out the allocations or both
    kinds of free, the peak cannot be known, and `read_snapshot` raises `ValueError`.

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
    more = " ".join(map(_about_another_gpu, others))
    return Profile(replace(main, remarks=evidence(*main.remarks, more)))


def _about_another_gpu(found: Findings) -> str:
    what = "the peak was" if found.has_history else "the memory in use was"
    return f"On {in_words(found.device)}, {what} {size(found.peak_bytes)}."


def _findings(recording: Recording) -> Findings:
    history = History(recording)
    story = _follow(history)
    at_end = Ledger(History(replace(recording, events=[]))).reserve
    for lack, events in _UNUSABLE.items():
        if lack in history.lacks:
            raise SnapshotError(
                f"The snapshot's history has no {events} events, so its peak cannot be known. "
                f"Record again with no skip_actions. {at_end.sentence('At the end')}"
            )
    usage, growth = story.usage, story.growth
    rising, kinds = growth.bytes_per_step().items(), story.kinds_by_site()
    found = findings_of(
        usage,
        recording.device,
        [
            row(
                site,
                n,
                kinds.get(site, Kind.OTHER),
                has_source=False,
                is_kv_cache=is_in_cache_code(site),
            )
            for site, n in rising
        ],
        steps=growth.steps,
        steps_before_peak=sum(usage.peak.steps_done),
        has_source=False,  # a file of that name on this computer may be another file
    )
    remarks = evidence(
        *_about_the_history(history),
        _about_the_reserve(history, story, at_end),
        _GUESSED if story.has_stacks else _NO_STACKS,
    )
    return replace(
        found, start_name="the recording", remarks=remarks, has_history=_has_blocks(history)
    )


def _has_blocks(history: History) -> bool:
    return any(history.counts[action] for action in (Action.ALLOCATE, Action.FREE, Action.REUSABLE))


def _about_the_history(history: History) -> Iterator[str]:
    if not _has_blocks(history):
        yield _NO_EVENTS
        return
    if history.segments.nbytes and Lack.SOME_SEGMENTS not in history.lacks:
        has_grown = any(history.counts[action] for action in GROWING)
        late = _BEGAN_LATE.format(size(history.segments.nbytes))
        yield late if has_grown else f"{late} {_NO_SEGMENT_EVENTS}"
    elif history.segments.nbytes or history.blocks:
        yield _BEGAN_LATE.format("some memory")
    # Missing events also make blocks seem to have the wrong size.
    explained = {Lack.SOME_BLOCKS, Lack.SOME_SEGMENTS, Lack.FREE_COMPLETIONS} & history.lacks
    for lack, sentence in _LACKING.items():
        if lack in history.lacks and not (lack is Lack.EARLIER_SETTINGS and explained):
            yield sentence


def _about_the_reserve(history: History, story: "_Story", at_end: Reserve) -> str:
    is_known = not history.lacks & {Lack.SOME_BLOCKS, Lack.SOME_SEGMENTS}
    moments = [story.at_peak.sentence("At the peak")] if is_known and _has_blocks(history) else []
    if story.failures:
        asked, reserve = story.failures[-1]
        moments.append(
            f"The GPU ran out of memory {count(len(story.failures), 'time')}, the last time for a "
            f"tensor of {size(asked)}." + (f" {reserve.sentence('Then')}" if is_known else "")
        )
    return " ".join([*moments, at_end.sentence("At the end"), FRAGMENTATION])


def _follow(history: History) -> "_Story":
    ledger = Ledger(history)
    story = _Story(any(event.stack for event in history.events), ledger.reserve)
    for address, nbytes in ledger.sizes.items():
        story.existed(address, nbytes, history.blocks[address].stack)
    for number, event in enumerate(history.events):
        for address in ledger.follow(number, event):
            story.freed(address)
        if event.action is Action.ALLOCATE:
            survivor = history.survivors.get(number)  # with context="state", only it has a stack
            stack = event.stack or (survivor.stack if survivor else ())
            story.allocated(event.address, ledger.sizes[event.address], stack)
            if story.usage.peak.time == story.usage.time:
                story.at_peak = ledger.reserve
        elif event.action is Action.FREE:
            story.freed(event.address, event.stack)
        elif event.action is Action.OUT_OF_MEMORY:
            story.failures.append((event.nbytes, ledger.reserve))
    return story.finished()


class _Story:
    """One GPU's events, with the phases and kinds that their stacks suggest."""

    def __init__(self, events_have_stacks: bool, opening: Reserve) -> None:
        self.usage, self.growth = Usage(), Growth[Site]()
        self.at_peak = opening
        self.failures: list[tuple[int, Reserve]] = []
        self._events_have_stacks = self.has_stacks = events_have_stacks
        self._items: dict[int, Item] = {}
        self._phase, self._steps_done = Phase.NONE, 0

    def existed(self, address: int, nbytes: int, stack: Stack) -> None:
        self._items[address] = self._lasting(nbytes, stack)
        self.usage.add_existing(self._items[address])

    def _lasting(self, nbytes: int, stack: Stack) -> Item:
        self.has_stacks |= bool(stack)
        kind = Kind.PARAMETERS if _is_building(stack) else KEPT_FROM[_phase(stack)]
        return _item(nbytes, kind, stack)

    def allocated(self, address: int, nbytes: int, stack: Stack) -> None:
        if self._events_have_stacks:
            # A GPU's backward runs in a thread of its own, which has no Python frames.
            self._enter(_phase(stack) if stack else Phase.BACKWARD)
        if self._events_have_stacks and not _is_building(stack):
            item = _item(nbytes, Kind.TEMPORARIES, stack, KEPT_FROM[self._phase])
        else:
            item = self._lasting(nbytes, stack)
        self._items[address] = item
        self.usage.add(item, self._phase, (self._steps_done,))

    def freed(self, address: int, stack: Stack = ()) -> None:
        if item := self._items.pop(address, None):
            if any(frame.name == "zero_grad" for frame in stack):
                self.usage.label(item, Kind.GRADIENTS)
            self.usage.remove(item)

    def kinds_by_site(self) -> dict[Site, Kind]:
        """That of the oldest tensor of each site."""
        return {item.site: item.if_kept or item.kind for item in reversed(self.usage.alive)}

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


def _item(nbytes: int, kind: Kind, stack: Stack, if_kept: Kind | None = None) -> Item:
    site = _site(stack)
    return Item(nbytes, kind, site, _module(stack), if_kept, is_kv_cache=is_in_cache_code(site))


@lru_cache(maxsize=4096)
def _site(stack: Stack) -> Site:
    if (frame := users_line(stack, _author)) is None:
        return Site()
    site = Site(_path(frame.filename), frame.line)
    for inner in stack[: stack.index(frame)]:
        if _author(inner) is Author.PACKAGE:
            return site._replace(library_file=_path(inner.filename), library_lineno=inner.line)
    return site


@lru_cache(maxsize=4096)
def _module(stack: Stack) -> str:
    """The innermost module that is not one of torch's own layers, by the line that called it."""
    frames = [frame for frame in stack if _author(frame) is not Author.TORCH]
    forwards = [frame for frame in frames if frame.name == "forward"]
    if not forwards:
        return ""
    # The caller may be behind a decorator, which calls every module.
    caller = (
        forwards[1]
        if forwards[1:]
        else users_line(frames[frames.index(forwards[0]) + 1 :], _author)
    )
    if caller is None:
        return ""
    return f"the module called at {SourceLine(_path(caller.filename), caller.line, '').place}"


def _author(frame: Frame) -> Author:
    """A recording has no names of modules, so the path must tell."""
    path = _path(frame.filename)
    return author_of_file(path, is_torch=bool(_TORCH.search(path)))
