"""What `profile` and `read_snapshot` return."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from stridewise._text.evidence import Evidence
from stridewise._text.frames import SourceLine
from stridewise.trace.ids import DeviceId
from stridewise.trace.usage import Item, Kind, Phase, Sample, Site, Usage


@dataclass(frozen=True, slots=True)
class Row(SourceLine):
    nbytes: int
    kind: str
    module: str
    is_older: bool = False  # than the profile
    holder: str = ""  # in a row of growth
    device: DeviceId | None = None  # in a row of growth, if it is not the device of the report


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


class Source(Protocol):
    def findings(self) -> Findings: ...
    def end_step(self) -> None: ...


def line_of(site: Site, *, has_source: bool = True) -> SourceLine:
    if has_source and site.filename:
        return SourceLine.at(site.filename, site.lineno)
    return SourceLine(site.filename, site.lineno, "")


def row(site: Site, nbytes: int, kind: Kind, *, has_source: bool = True, **more: Any) -> Row:
    line = line_of(site, has_source=has_source)
    return Row(line.filename, line.lineno, line.code, nbytes, kind.value, site.module, **more)


def rows_of(items: Iterable[Item], *, has_source: bool = True) -> list[Row]:
    """The largest first."""
    sizes: Counter[tuple[Site, Kind, bool]] = Counter()
    for it in items:
        sizes[it.site._replace(module=it.module), it.if_kept or it.kind, not it.born] += it.nbytes
    ranked = sorted(sizes.items(), key=lambda it: (-it[1], it[0]))
    return [
        row(site, nbytes, kind, has_source=has_source, is_older=is_older)
        for (site, kind, is_older), nbytes in ranked
        if nbytes
    ]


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
