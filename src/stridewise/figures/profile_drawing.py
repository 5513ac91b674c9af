"""Memory over time, stacked by kind, as text and as SVG."""

from collections import Counter
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

from stridewise._text.words import size
from stridewise.cuda.cards import in_gib
from stridewise.figures.figure import (
    BLUE,
    GREY,
    LINE,
    NARROW,
    ORANGE,
    RED,
    SMALL,
    Canvas,
    Figure,
    text_width,
)
from stridewise.profiling.report import headline
from stridewise.profiling.result import Findings
from stridewise.trace.usage import KV_CACHE, Kind, Phase, Sample

_COLUMNS, _ROWS = 72, 12
_WIDTH, _HEIGHT, _LEFT, _TOP = 540, 190, 76, 20
_NARROW_LEFT = 12
_KINDS: tuple[str, ...] = (*list(Kind)[:-2], KV_CACHE, Kind.ACTIVATIONS, Kind.TEMPORARIES)
_LETTERS = dict(zip(_KINDS, "PSGoKa.", strict=True))
_COLOURS = dict(
    zip(_KINDS, (BLUE, "#8b5cf6", "#14b8a6", GREY, "#84cc16", ORANGE, RED), strict=True)
)
_PHASES = {Phase.FORWARD: "forward", Phase.BACKWARD: "backward", Phase.OPTIMIZER: "step"}
_TIME = "Time goes to the right, and is measured in allocations."
_SIZES = f"The sizes are those at the peak. {_TIME}"
_PHASE_LETTERS = "f is forward, b is backward, and s is the optimizer step."


class _Scale(NamedTuple):
    top: int
    limit: int | None = None

    def y(self, nbytes: int) -> float:
        return round(_TOP + _HEIGHT - _HEIGHT * nbytes / self.top, 1)


def draw(found: Findings) -> Figure:
    scale = _Scale(found.peak_bytes)
    narrow = partial(_as_narrow_svg, found, scale)
    if not found.peak_bytes:
        canvas = Canvas()
        canvas.text(0, 8, headline(found))
        return Figure(headline(found), canvas.finish(headline(found)), narrow)
    return Figure(_as_text(found), _as_svg(found, scale), narrow)


def for_a_page(found: Findings, limit: int | None, top: int) -> tuple[str, str]:
    """The wide and the narrow SVG, with the card's size as a line. The axis reaches `top`."""
    scale = _Scale(max(found.peak_bytes, limit or 0, top), limit)
    return _as_svg(found, scale), _as_narrow_svg(found, scale)


def _top(found: Findings) -> str:
    return "peak" if found.has_history else "in use"


def _kinds(found: Findings) -> list[tuple[str, int]]:
    """Each kind that is large enough to see at some time, with its bytes at the peak."""
    at_peak: Counter[str] = Counter()
    for row in found.at_peak:
        at_peak[row.label] += row.nbytes
    most = {kind: max(it.by_kind[kind] for it in found.samples) for kind in _KINDS}
    return [(kind, at_peak[kind]) for kind in _KINDS if most[kind] * _HEIGHT >= found.peak_bytes]


def _columns(samples: list[Sample]) -> list[Sample]:
    """The fullest sample of each column, so that the peak is never left out."""
    edges = [len(samples) * column // _COLUMNS for column in range(_COLUMNS + 1)]
    parts = (samples[edges[i] : max(edges[i + 1], edges[i] + 1)] for i in range(_COLUMNS))
    return [max(part, key=lambda it: it.total) for part in parts]


def _phases(samples: list[Sample]) -> list[tuple[Phase, int, int]]:
    """Each phase with its first position and its length."""
    runs = [(phase, len(list(run))) for phase, run in groupby(it.phase for it in samples)]
    starts = accumulate((length for _, length in runs), initial=0)
    return [(phase, at, n) for (phase, n), at in zip(runs, starts, strict=False) if phase]


def _as_text(found: Findings) -> str:
    columns, top = _columns(found.samples), size(found.peak_bytes)
    lines = []
    for row in reversed(range(_ROWS)):
        level = (row + 0.5) / _ROWS * found.peak_bytes
        label = top if row == _ROWS - 1 else "0" if row == 0 else ""
        lines.append(f"{label:>{len(top)}} |{''.join(_letter(it, level) for it in columns)}")
    marks = [" "] * _COLUMNS
    for phase, start, length in _phases(columns):
        name = _PHASES[phase]
        marks[start : start + length] = (name if len(name) <= length else name[0]).ljust(
            length, "-"
        )
    margin = " " * len(top)
    lines += [f"{margin} +{'-' * _COLUMNS}", f"{margin}  {''.join(marks)}"]
    lines.append("  ".join(f"{_LETTERS[kind]} {kind}" for kind, _ in _kinds(found)))
    lines.append(f"{_TIME}{' f: forward, b: backward, s: step.' * bool(_phases(columns))}")
    return "\n".join(line.rstrip() for line in lines)


def _letter(sample: Sample, level: float) -> str:
    tops = accumulate(sample.by_kind[kind] for kind in _KINDS)
    return next(
        (_LETTERS[kind] for kind, top in zip(_KINDS, tops, strict=True) if top > level), " "
    )


def _draw_areas(
    canvas: Canvas, found: Findings, scale: _Scale, left: float, width: float
) -> list[float]:
    """With the axes. Returns the x of each sample's edges."""
    samples, bottom = found.samples, _TOP + _HEIGHT
    edges = [left + width * position / len(samples) for position in range(len(samples) + 1)]

    def outline(heights: list[int]) -> list[tuple[float, float]]:
        ys = list(map(scale.y, heights))
        points, start = [], 0
        for y, run in groupby(ys):
            end = start + len(list(run))
            points += [(edges[start], y), (edges[end], y)]
            start = end
        return points

    below = [0] * len(samples)
    for kind in _KINDS:
        above = [low + it.by_kind[kind] for low, it in zip(below, samples, strict=True)]
        if above != below:
            canvas.area(*outline(above), *reversed(outline(below)), fill=_COLOURS[kind])
        below = above
    canvas.line((left, _TOP), (left, bottom), (left + width, bottom))
    return edges


def _mark_limit(canvas: Canvas, scale: _Scale, edges: list[float]) -> None:
    if scale.limit:
        canvas.line((edges[0], y := scale.y(scale.limit)), (edges[-1], y), heavy=True)


def _explain_limit(canvas: Canvas, scale: _Scale, x: float, y: float) -> float:
    """In the legend, because a label on the chart could cover the peak's. Returns the next y."""
    if not scale.limit:
        return y
    canvas.line((x, y), (x + 12, y), heavy=True)
    canvas.text(x + 18, y, f"the card's memory: {in_gib(scale.limit)} GiB", size=SMALL, bold=True)
    return y + 18


def _mark_peak(canvas: Canvas, samples: list[Sample], edges: list[float], y: float) -> float:
    fullest = max(range(len(samples)), key=lambda it: samples[it].total)
    x = (edges[fullest] + edges[fullest + 1]) / 2
    canvas.line((edges[0], y), (x, y), (x, _TOP + _HEIGHT), dashed=True)
    return x


def _as_svg(found: Findings, scale: _Scale) -> str:
    canvas, samples, bottom = Canvas(), found.samples, _TOP + _HEIGHT
    edges, peak = _draw_areas(canvas, found, scale, _LEFT, _WIDTH), scale.y(found.peak_bytes)
    _mark_limit(canvas, scale, edges)
    labels = {peak: size(found.peak_bytes)}
    for nbytes in (0, scale.limit or 0):
        if all(abs(scale.y(nbytes) - y) > SMALL for y in labels):
            labels[scale.y(nbytes)] = f"{in_gib(nbytes)} GiB" if nbytes else "0"
    for y, label in labels.items():
        canvas.text(_LEFT - 5, y, label, anchor="end", size=SMALL)
    x = _mark_peak(canvas, samples, edges, peak)
    canvas.text(x, peak - 10, _top(found), anchor="middle", size=SMALL, bold=True)
    has_letters = _mark_phases(canvas, samples, edges, bottom + 4)
    _legend(canvas, found, _explain_limit(canvas, scale, _LEFT, bottom + 42), has_letters)
    return canvas.finish(f"Memory over time. {headline(found)}")


def _mark_phases(canvas: Canvas, samples: list[Sample], edges: list[float], y: float) -> bool:
    """Says whether a name had to be cut to its first letter."""
    has_letters = False
    for phase, start, length in _phases(samples):
        left, right, name = edges[start] + 1, edges[start + length] - 1, _PHASES[phase]
        label = next((it for it in (name, name[0]) if text_width(it, SMALL) <= right - left), "")
        if label:
            canvas.line((left, y), (left, y + 4), (right, y + 4), (right, y))
            canvas.text((left + right) / 2, y + 14, label, anchor="middle", size=SMALL)
        has_letters |= len(label) == 1
    return has_letters


def _legend(canvas: Canvas, found: Findings, top: float, has_letters: bool) -> None:
    kinds = _kinds(found)
    for position, (kind, nbytes) in enumerate(kinds):
        x, y = _LEFT + position % 2 * _WIDTH / 2, top + position // 2 * 18
        _draw_swatch(canvas, kind, x, y)
        canvas.text(x + 18, y, f"{kind}: {size(nbytes)}", size=SMALL)
    notes = [_SIZES, _PHASE_LETTERS] if has_letters else [_SIZES]
    for line, words in enumerate(notes):
        canvas.text(
            0, top + (len(kinds) + 1) // 2 * 18 + 4 + line * 16, words, size=SMALL, faint=True
        )


def _draw_swatch(canvas: Canvas, kind: str, x: float, y: float) -> None:
    canvas.area((x, y - 6), (x + 12, y - 6), (x + 12, y + 6), (x, y + 6), fill=_COLOURS[kind])


def _as_narrow_svg(found: Findings, scale: _Scale) -> str:
    """The size of the peak is above the chart, not beside it, and the legend has one column."""
    canvas, bottom = Canvas(), _TOP + _HEIGHT
    if not found.peak_bytes:
        canvas.paragraph(0, 8, headline(found))
        return canvas.finish(headline(found))
    edges = _draw_areas(canvas, found, scale, _NARROW_LEFT, NARROW - _NARROW_LEFT)
    _mark_limit(canvas, scale, edges)
    canvas.text(_NARROW_LEFT - 5, bottom, "0", anchor="end", size=SMALL)
    peak = f"{_top(found)}: {size(found.peak_bytes)}"
    half, height = text_width(peak, SMALL) / 2, scale.y(found.peak_bytes)
    x = min(max(_mark_peak(canvas, found.samples, edges, height), half), NARROW - half)
    canvas.text(x, height - 10, peak, anchor="middle", size=SMALL, bold=True)
    y, has_letters = _mark_narrow_phases(canvas, found.samples, edges, bottom + 4)
    y = _explain_limit(canvas, scale, 0, y)
    for kind, nbytes in _kinds(found):
        _draw_swatch(canvas, kind, 0, y)
        y = canvas.paragraph(18, y, f"{kind}: {size(nbytes)}") + 3
    y = canvas.paragraph(0, y + 4, _SIZES, faint=True)
    if has_letters:
        canvas.paragraph(0, y, _PHASE_LETTERS, faint=True)
    return canvas.finish(f"Memory over time. {headline(found)}")


def _mark_narrow_phases(
    canvas: Canvas, samples: list[Sample], edges: list[float], y: float
) -> tuple[float, bool]:
    """Every phase that the wide figure names. A letter with no room goes on a second line.

    Returns where the legend starts, and whether a name had to be cut to its first letter.
    """
    has_letters, lowest, taken_to = False, 0, 0.0
    for phase, start, length in _phases(samples):
        if _WIDTH * length / len(samples) - 2 < text_width("x", SMALL):
            continue
        left, right, name = edges[start] + 1, edges[start + length] - 1, _PHASES[phase]
        label = name if text_width(name, SMALL) <= right - left else name[0]
        middle, half = (left + right) / 2, text_width(label, SMALL) / 2
        line = 1 if middle - half < taken_to else 0
        if line == 0:
            taken_to = middle + half
        canvas.line((left, y), (left, y + 4), (right, y + 4), (right, y))
        canvas.text(middle, y + 14 + line * LINE, label, anchor="middle", size=SMALL)
        has_letters, lowest = has_letters or label != name, max(lowest, line)
    return y + 36 + lowest * LINE, has_letters
