"""A finished figure, and the SVG shapes that all figures are made of."""

import re
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from html import escape

from stridewise._text.evidence import Drawing
from stridewise._text.words import plain, with_code

# Ink is `currentColor` and fills are translucent, so one drawing suits a light and a dark page.
BLUE, ORANGE, GREY, RED = "#3b82f6", "#f59e0b", "#808080", "#ef4444"
FONT_SIZE = 13
SMALL = 11
LINE = 15  # from one line of small text to the next
NARROW = 312  # with its margins, a drawing of this width fits the page's column on a phone
NARROW_SVG = "application/vnd.stridewise.narrow-svg+xml"
_BREAKS = re.compile(r"(?<=[(,=])|(?<=_)(?=[a-z])|(?=\[|\.[a-z_])")  # never inside a number


@dataclass(frozen=True, repr=False)
class Figure(Drawing):
    # Only a page needs the layout for a phone, so it is drawn on demand. It is not a field,
    # because the grader sends a figure's fields to another process as JSON.
    draw_narrow: InitVar[Callable[[], str] | None] = None

    def __post_init__(self, draw_narrow: Callable[[], str] | None) -> None:
        object.__setattr__(self, "_draw_narrow", draw_narrow)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """IPython adds the other forms to this one."""
        draw_narrow = vars(self)["_draw_narrow"]
        return {NARROW_SVG: draw_narrow()} if draw_narrow else {}

    def __repr__(self) -> str:
        return self.text

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # Jupyter puts SVG output in an <img>, where it cannot take the theme's text colour.
        return f'<div style="overflow-x: auto">{self.svg}</div>'


def text_width(words: str, size: int = FONT_SIZE) -> float:
    return len(words) * size * 0.61  # the usual advance of a monospace font, rounded up


def wrapped(words: str, width: float, size: int = SMALL) -> list[str]:
    """Lines that fit the width. A word that is too long, as code can be, breaks at punctuation."""
    most = max(1, int(width / text_width("x", size) + 0.01))
    lines: list[str] = []
    for word in with_code(plain(words), "{}").split():
        parts = [word] if len(word) <= most else _BREAKS.split(word)
        pieces = [part[at : at + most] for part in parts for at in range(0, len(part), most)]
        for number, piece in enumerate(pieces):
            joined = piece if number else f" {piece}"
            if lines and len(lines[-1] + joined) <= most:
                lines[-1] += joined
            else:
                lines.append(piece)
    return lines


class Canvas:
    """Collects shapes, and grows to fit them."""

    def __init__(self) -> None:
        self._shapes: list[str] = []
        self._width = self._height = 0.0

    def _add(self, shape: str, right: float, bottom: float) -> None:
        self._shapes.append(shape)
        self._width, self._height = max(self._width, right), max(self._height, bottom)

    def text(
        self,
        x: float,
        y: float,
        words: str,
        *,
        anchor: str = "start",
        size: int = FONT_SIZE,
        bold: bool = False,
        faint: bool = False,
    ) -> None:
        """`y` is the middle of the line."""
        words = with_code(words, "{}")  # all of a figure has the font of code
        style = (' font-weight="bold"' if bold else "") + (' opacity="0.75"' if faint else "")
        self._add(
            f'<text x="{x:g}" y="{y + size * 0.35:g}" font-size="{size}" text-anchor="{anchor}"'
            f"{style}>{escape(plain(words))}</text>",
            x + text_width(words, size) * {"start": 1, "middle": 0.5, "end": 0}[anchor],
            y + size,
        )

    def paragraph(
        self, x: float, y: float, words: str, *, bold: bool = False, faint: bool = False
    ) -> float:
        """Small text that wraps at the edge of a narrow figure. Returns `y` for the next line."""
        for line in wrapped(words, NARROW - x):
            self.text(x, y, line, size=SMALL, bold=bold, faint=faint)
            y += LINE
        return y

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        *,
        fill: str | None = None,
        radius: int = 0,
        heavy: bool = False,
    ) -> None:
        """With no fill, a faint dashed outline: a place where something could be."""
        if fill is None:
            paint = 'fill="none" stroke-opacity="0.25" stroke-dasharray="2 3"'
        else:
            paint = f'fill="{fill}" fill-opacity="0.22" stroke-opacity="0.8"'
        self._add(
            f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="{radius}" '
            f'stroke="currentColor" stroke-width="{2.5 if heavy else 1}" {paint}/>',
            x + width,
            y + height,
        )

    def line(
        self,
        *points: tuple[float, float],
        colour: str = "currentColor",
        dashed: bool = False,
        heavy: bool = False,
    ) -> None:
        path = " ".join(f"{x:g},{y:g}" for x, y in points)
        dashes = ' stroke-dasharray="4 3"' if dashed else ""
        self._add(
            f'<polyline points="{path}" fill="none" stroke="{colour}" '
            f'stroke-width="{2.5 if heavy else 1.3}"{dashes}/>',
            max(x for x, _ in points),
            max(y for _, y in points),
        )

    def area(self, *points: tuple[float, float], fill: str) -> None:
        path = " ".join(f"{x:.5g},{y:.5g}" for x, y in points)
        self._add(
            f'<polygon points="{path}" fill="{fill}" fill-opacity="0.85"/>',
            max(x for x, _ in points),
            max(y for _, y in points),
        )

    def arrow(self, *points: tuple[float, float], dashed: bool = False) -> None:
        self.line(*points, dashed=dashed)
        tail, tip = complex(*points[-2]), complex(*points[-1])
        back = (tail - tip) / (abs(tail - tip) or 1) * 6
        left, right = tip + back * (1 + 0.55j), tip + back * (1 - 0.55j)
        self.line((left.real, left.imag), points[-1], (right.real, right.imag))

    def finish(self, description: str) -> str:
        width, height = round(self._width + 8), round(self._height + 6)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" '
            f'height="{height}" viewBox="-3 -2 {width} {height}" fill="currentColor" '
            'font-family="ui-monospace, SFMono-Regular, Menlo, Consolas, monospace" '
            f'aria-label="{escape(plain(description))}">{"".join(self._shapes)}</svg>'
        )
