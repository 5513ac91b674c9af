"""What a failure shows, as data, so that a terminal, a notebook and a page can each draw it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from html import escape
from textwrap import indent
from typing import Any

from stridewise._text import wrapping
from stridewise._text.words import plain, table, with_code


@dataclass(frozen=True)
class Paragraph:
    text: str

    def after(self, lead_in: str) -> "Paragraph":
        """As the rest of a sentence that begins with `lead_in`."""
        return Paragraph(lead_in + continuing(self.text)) if lead_in else self


@dataclass(frozen=True)
class Table:
    """Aligned columns, such as a place and its line of code."""

    rows: Sequence[Sequence[str]]
    headings: Sequence[str] = ()

    def as_html(self) -> str:
        rows = [_html_row("th", self.headings)] if self.headings else []
        rows += [_html_row("td", row) for row in self.rows]
        return f"<table>{''.join(rows)}</table>" if self.rows else ""


class Markup(str):
    """A table's cell that is HTML already, such as a link."""


@dataclass(frozen=True)
class Drawing:
    """Text whose layout matters, and the same as SVG if there is such a form."""

    text: str
    svg: str = ""


Part = Paragraph | Table | Drawing
Evidence = tuple[Part, ...]
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Paragraph, Table, Drawing)}


def continuing(sentence: str) -> str:
    """An ordinary first word loses its capital. "NaN", "CPU" and a variable's name stay."""
    return re.sub(r"^[A-Z][a-z]*\b", lambda word: word[0].lower(), sentence)


def opening(subject: str) -> str:
    """Words such as "the result" get a capital. An expression such as `x[0, 1]` stays as it is."""
    return subject[0].upper() + subject[1:] if re.match(r"[a-z]+ ", subject) else subject


def evidence(*parts: str | Part) -> Evidence:
    return tuple(Paragraph(it) if isinstance(it, str) else it for it in parts if it)


class EvidenceError(AssertionError):
    """A failed assertion. Its first part is a sentence."""

    def __init__(self, *parts: str | Part) -> None:
        self.evidence = evidence(*parts)
        super().__init__("\n\n".join(map(_unwrapped, self.evidence)))


def evidence_of(error: AssertionError) -> Evidence:
    return error.evidence if isinstance(error, EvidenceError) else evidence(str(error))


def _unwrapped(part: Part) -> str:
    if isinstance(part, Paragraph):
        return part.text
    if isinstance(part, Drawing):
        return indent(part.text, "  ")
    rows = [part.headings, *part.rows] if part.headings else part.rows
    return table([[plain(cell) for cell in row] for row in rows])


def as_text(parts: Iterable[Part], width: int | None = None) -> str:
    """With a `width`, it is a diagnosis: indented below a title, and fitted to the terminal."""
    text = ""
    for part in parts:
        words = plain(_unwrapped(part))
        if isinstance(part, Paragraph):
            text += "\n\n" + wrapping.prose(words, width or wrapping.WIDTH, "  " if width else "")
        elif width:
            text += "\n\n" + wrapping.figure(indent(words, "  "), width)
        else:
            text += "\n" + words
    return text.lstrip("\n")


def as_html(parts: Iterable[Part]) -> str:
    """A drawing comes from the process that ran the user's code, so it is shown as an image."""
    from urllib.parse import quote

    pieces = []
    for part in parts:
        if isinstance(part, Paragraph):
            pieces.append(f"<p>{as_prose(part.text)}</p>")
        elif isinstance(part, Drawing) and part.svg:
            source = f"data:image/svg+xml,{quote(part.svg, errors='replace')}"
            alt = as_markup(part.text)
            pieces.append(f'<img src="{source}" alt="{alt}" style="background: #fff">')
        elif isinstance(part, Table) and part.headings:
            pieces.append(part.as_html())
        else:
            pieces.append(f"<pre>{as_markup(_unwrapped(part))}</pre>")
    return "\n".join(pieces)


def as_markup(words: str) -> str:
    return words if isinstance(words, Markup) else escape(plain(words))


def as_prose(sentence: str) -> Markup:
    return Markup(with_code(as_markup(sentence), "<code>{}</code>"))


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{as_markup(it)}</{tag}>' for it in cells)}</tr>\n"


def as_json(parts: Iterable[Part]) -> list[tuple[str, dict[str, Any]]]:
    return [
        (name, asdict(part))
        for part in parts
        for name, it in _KINDS.items()
        if isinstance(part, it)
    ]


def from_json(parts: Iterable[tuple[str, dict[str, Any]]]) -> Evidence:
    return tuple(_KINDS[kind](**fields) for kind, fields in parts)
