"""A report as one HTML file. It has no script, and loads nothing, so it works offline."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from stridewise._text.evidence import Part, Table, as_html, as_markup, as_prose, evidence
from stridewise._text.words import size
from stridewise.profiling.report import owner_of
from stridewise.profiling.result import Findings, Row
from stridewise.running.comparison import signed

MARK = b'<meta name="generator" content="Stridewise report">'
_DEEPEST = 40  # levels of modules; the deeper ones count for their parent
# The policy lets no script run, and nothing load, whatever a name or a line of code holds.
_HEAD = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">{MARK.decode()}
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root {{ color-scheme: light dark; --ink: #1a1a1a; --paper: #fff; --faint: #555; --rule: #d4d4d8;
 --box: #f4f4f5; --good: #15803d; --bad: #b91c1c; --unsure: #a16207 }}
@media (prefers-color-scheme: dark) {{ :root {{ --ink: #e8e8ea; --paper: #18181b; --faint: #a8a8b0;
 --rule: #3f3f46; --box: #27272a; --good: #4ade80; --bad: #f87171; --unsure: #facc15 }} }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em;
 color: var(--ink); background: var(--paper); overflow-wrap: anywhere }}
h1 {{ font-size: 1.45em; line-height: 1.3; border-left: 0.3em solid var(--tone, var(--rule));
 padding-left: 0.6em }}
.fits {{ --tone: var(--good) }} .does_not_fit, .failed {{ --tone: var(--bad) }}
.cannot_tell {{ --tone: var(--unsure) }}
h2 {{ font-size: 1.2em; margin-top: 2em; border-bottom: 1px solid var(--rule) }}
.table {{ overflow-x: auto }} table {{ border-collapse: collapse; font-size: 0.9em }}
th, td {{ padding: 0.2em 1.2em 0.2em 0; text-align: left; vertical-align: top; white-space: pre;
 border-bottom: 1px solid var(--rule); font-variant-numeric: tabular-nums }}
td:last-child {{ white-space: pre-wrap; min-width: 9em }}
pre {{ padding: 0.7em; overflow-x: auto; font-size: 0.85em; background: var(--box) }}
.command, .kinds, footer {{ color: var(--faint); font-size: 0.85em }} footer {{ margin-top: 3em }}
svg {{ max-width: 100%; height: auto }} .wide svg {{ width: 46em }} .narrow {{ display: none }}
.tree details > :not(summary) {{ margin-left: 1em }} summary {{ cursor: pointer }}
summary, .leaf {{ padding: 0.15em 0 }} .leaf {{ padding-left: 1.05em }}
.tree b {{ white-space: nowrap; font-variant-numeric: tabular-nums }}
@media (max-width: 40em) {{ .wide {{ display: none }} .narrow {{ display: block }}
 .tree details > :not(summary) {{ margin-left: 0.5em }} th, td {{ padding-right: 0.7em }}
 td:first-child {{ white-space: pre-wrap; overflow-wrap: normal; min-width: 5em }} }}
</style>"""


def page(headline: str, subject: str, sections: dict[str, str], tone: str = "") -> bytes:
    """`sections` has HTML under each heading. The first heading may be empty."""
    body = "".join(
        f"<h2>{as_markup(heading)}</h2>\n{content}\n" if heading else f"{content}\n"
        for heading, content in sections.items()
        if content
    )
    return (
        f"{_HEAD}<title>{as_markup(headline)}</title></head><body><main>\n"
        f'<h1 class="{tone}">{as_prose(headline)}</h1>\n'
        f'<p class="command"><code>{as_markup(subject)}</code></p>\n{body}</main>'
        "<footer>Written by Stridewise.</footer></body></html>\n"
    ).encode(errors="replace")


def prose(parts: Iterable[str | Part]) -> str:
    return "\n".join(map(_part, evidence(*parts)))


def _part(part: Part) -> str:
    if not isinstance(part, Table):
        return as_html([part])
    # A wide table scrolls by itself, so the keyboard must be able to reach it.
    return f'<div class="table" tabindex="0">{part.as_html()}</div>'


def chart(found: Findings, limit: int | None = None, top: int = 0) -> str:
    from stridewise.figures import profile_drawing  # that package loads torch

    if not (found.peak_bytes and found.peak_time and found.samples):
        return ""
    wide, narrow = profile_drawing.for_a_page(found, limit, top)
    return f'<div class="wide">{wide}</div><div class="narrow">{narrow}</div>'


@dataclass
class _Module:
    sides: list[Counter[str]]  # the bytes of each kind, in each report
    parts: dict[str, "_Module"] = field(default_factory=dict)


def modules(*reports: Findings) -> str:
    """A tree of the modules in one report, or of the changes between two."""
    if not any(row.module for found in reports for row in found.at_peak):
        return ""
    root = _Module([])
    for side, found in enumerate(reports):
        for row in found.at_peak:
            module = root
            for name in _path(row):
                module = module.parts.setdefault(name, _Module([Counter() for _ in reports]))
                module.sides[side][row.label] += row.nbytes
    figure = size if len(reports) == 1 else signed
    sentence = "Open a module to see its parts. A * stands for all the repeated layers."
    return f'<p>{sentence}</p><div class="tree">{_parts(root, figure, is_open=True)}</div>'


def _path(row: Row) -> Sequence[str]:
    name = owner_of(row) or "(outside any module)"
    return [name] if " " in name.partition(".")[0] else name.split(".")[:_DEEPEST]


def _by_kind(module: _Module) -> dict[str, int]:
    """The bytes, or the change in them."""
    kinds = module.sides[-1].copy()
    if len(module.sides) > 1:
        kinds.subtract(module.sides[0])
    ranked = sorted(kinds.items(), key=lambda entry: -abs(entry[1]))
    return {kind: nbytes for kind, nbytes in ranked if nbytes}


def _parts(parent: _Module, figure: Callable[[int], str], *, is_open: bool) -> str:
    totals = {name: sum(_by_kind(part).values()) for name, part in parent.parts.items()}
    pieces = []
    for name in sorted(totals, key=lambda name: -abs(totals[name])):
        part = parent.parts[name]
        kinds = ", ".join(f"{kind} {figure(nbytes)}" for kind, nbytes in _by_kind(part).items())
        label = (
            f"<b>{figure(totals[name])}</b> <code>{as_markup(name)}</code> "
            f'<span class="kinds">{as_markup(kinds)}</span>'
        )
        if part.parts:
            inner = _parts(part, figure, is_open=False)
            state = " open" if is_open else ""
            pieces.append(f"<details{state}><summary>{label}</summary>{inner}</details>")
        else:
            pieces.append(f'<div class="leaf">{label}</div>')
    return "\n".join(pieces)
