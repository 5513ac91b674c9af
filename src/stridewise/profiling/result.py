"""What `profile` and `read_snapshot` return."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from stridewise._text.evidence import Evidence
from stridewise._text.frames import SourceLine
from stridewise.trace.ids import DeviceId
from stridewise.trace.usage import KV_CACHE, Item, Kind, Phase, Sample, Site, Usage


class SkippedCheckpoint(NamedTuple):
    module: str
    is_training: bool


@dataclass(frozen=True, slots=True)
class Row(SourceLine):
    nbytes: int
    kind: str
    module: str
    is_older: bool = False  # than the profile
    holder: str = ""  # in a row of growth
    device: DeviceId | None = None  # in a row of growth, if it is not the device of the report
    library_line: SourceLine | None = None  # in an installed package, below the user's line
    is_kv_cache: bool = False
    node: str = ""  # of autograd, for a temporary of backward
    skipped_checkpoint: SkippedCheckpoint | None = None  # that was meant to drop this memory

    @property
    def label(self) -> str:
        """What a report calls the memory."""
        return KV_CACHE if self.is_kv_cache else self.kind


@dataclass(frozen=True)
class Findings:
    device: DeviceId
    peak_bytes: int
    start_bytes: int
    at_peak: list[Row]
    outlived_backward: list[Row]
    phase: Phase
    step: int  # from 1; 0 if there are no steps
    line: SourceLine  # that reached the peak
    samples: list[Sample]
    peak_time: int
    growth: list[Row]
    steps: int
    step_name: str = "step"
    start_name: str = "the block"
    remarks: Evidence = ()
    has_history: bool = True  # if not, the "peak" is only the moment of a snapshot


class Source(Protocol):
    def findings(self) -> Findings: ...
    def end_step(self) -> None: ...


def line_of(site: Site, *, has_source: bool = True) -> SourceLine:
    if has_source and site.filename:
        return SourceLine.at(site.filename, site.lineno)
    return SourceLine(site.filename, site.lineno, "")


def row(site: Site, nbytes: int, kind: Kind, *, has_source: bool = True, **more: Any) -> Row:
    line = line_of(site, has_source=has_source)
    if site.library_file:
        below = Site(site.library_file, site.library_lineno)
        more["library_line"] = line_of(below, has_source=has_source)
    return Row(line.filename, line.lineno, line.code, nbytes, kind.value, site.module, **more)


def rows_of(items: Iterable[Item], *, has_source: bool = True) -> list[Row]:
    """The largest first."""
    sizes: Counter[tuple[Site, Kind, bool, bool, str, SkippedCheckpoint | None]] = Counter()
    for item in items:
        site, kind = item.site._replace(module=item.module), item.if_kept or item.kind
        node = item.node if kind is Kind.TEMPORARIES else ""
        sizes[site, kind, not item.born, item.is_kv_cache, node, _skipped(item)] += item.nbytes
    ranked = sorted(sizes.items(), key=lambda entry: (-entry[1], entry[0][:-1]))
    return [
        row(
            site,
            nbytes,
            kind,
            has_source=has_source,
            is_older=is_older,
            is_kv_cache=is_kv_cache,
            node=node,
            skipped_checkpoint=skipped,
        )
        for (site, kind, is_older, is_kv_cache, node, skipped), nbytes in ranked
        if nbytes
    ]


def _skipped(item: Item) -> SkippedCheckpoint | None:
    call = item.checkpointing
    if call and call.is_skipped and (item.if_kept or item.kind) is Kind.ACTIVATIONS:
        return SkippedCheckpoint(call.module, call.is_training)
    return None


def findings_of(
    usage: Usage,
    device: DeviceId,
    growth: list[Row],
    *,
    steps: int,
    steps_before_peak: int,
    has_source: bool = True,
) -> Findings:
    items, peak = usage.at_peak(), usage.peak
    outlived = [it for it in items if it.outlived_backward and peak.phase is not Phase.NONE]
    return Findings(
        device=device,
        peak_bytes=usage.peak_bytes,
        start_bytes=sum(it.nbytes for it in items if not it.born),
        at_peak=rows_of(items, has_source=has_source),
        outlived_backward=rows_of(outlived, has_source=has_source),
        phase=peak.phase,
        step=steps_before_peak + 1 if steps and peak.phase else 0,
        line=line_of(peak.site, has_source=has_source),
        samples=usage.samples(),
        peak_time=peak.time,
        growth=sorted(growth, key=lambda it: -it.nbytes),
        steps=steps,
    )
