"""A profile, and how it is put into words and tables that fit on one screen."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from stridewise._text.evidence import Evidence, Paragraph, Part, Table, as_text, evidence
from stridewise._text.words import count, size
from stridewise.profiling.result import Findings, Row, Source
from stridewise.trace.growth import FEWEST_STEPS
from stridewise.trace.ids import in_words
from stridewise.trace.usage import Kind

_MOST_MODULES, _MOST_LINES, _MOST_GROWING = 4, 6, 3
_LONGEST_CODE, _LONGEST_MODULE = 44, 48
_SMALLEST_SHARE, _NOTABLE_SHARE = 0.002, 0.05


class Profile:
    def __init__(self, source: Source | Findings) -> None:
        self._source = source

    @property
    def findings(self) -> Findings:
        source = self._source
        return source if isinstance(source, Findings) else source.findings()

    @property
    def peak_bytes(self) -> int:
        return self.findings.peak_bytes

    @property
    def at_peak(self) -> list[Row]:
        return self.findings.at_peak

    @property
    def growth(self) -> list[Row]:
        return self.findings.growth

    def step(self) -> None:
        if isinstance(self._source, Findings):
            raise RuntimeError("This profile has ended. Call step() inside its `with` block.")
        self._source.end_step()

    def finish(self) -> None:
        self._source = self.findings

    def __repr__(self) -> str:
        return as_text(in_full(self.findings))


def in_full(found: Findings) -> Evidence:
    return (*about_the_peak(found), *about_growth(found), *found.remarks)


def headline(found: Findings) -> str:
    if not found.peak_bytes:
        return f"No tensor used any memory on {in_words(found.device)}."
    peak = f"The peak was {size(found.peak_bytes)} on {in_words(found.device)}."
    if not found.peak_time:
        return f"{peak} All of it existed before {found.start_name}."
    when = f" in {found.phase}" if found.phase else ""
    if found.step and found.step_name == "step":
        when += f" of step {found.step}"
    if found.line.filename:
        when += f"{',' if when else ''} at {found.line.place}"
    came = f" It came{when}." if when else ""
    old = f" {size(found.start_bytes)} of it existed before {found.start_name}."
    return peak + came + (old if found.start_bytes else "")


def about_the_peak(found: Findings) -> Evidence:
    older = f"(it existed before {found.start_name})"
    parts = [headline(found), *what_is_alive(found.at_peak, "at the peak", older)]
    held = _by_line(found.outlived_backward)
    if notable := [it for it in held if it.nbytes >= _NOTABLE_SHARE * found.peak_bytes]:
        parts += [
            "These activations were still alive when backward ended. If a variable holds one, and "
            "you no longer need it, delete the variable before backward:",
            Table([[size(it.nbytes), *_place(it)] for it in notable[:_MOST_GROWING]]),
        ]
    return evidence(*parts)


def what_is_alive(rows: list[Row], when: str, older: str = "") -> Iterator[str | Part]:
    if not (total := sum(it.nbytes for it in rows)):
        return
    yield f"Alive {when}, by kind:"
    yield kinds_table(rows)
    if modules := [it for it in _sums(rows, lambda it: it.module) if it[0]]:
        shown = [it for it in modules[:_MOST_MODULES] if it[1] >= _SMALLEST_SHARE * total]
        if shown:
            is_folded = any("*" in name for name, _ in shown)
            yield f"By module{' (a * stands for all the repeated layers)' * is_folded}:"
            cells = [[size(n), _share(n, total), _shortened(name)] for name, n in shown]
            yield Table(cells + _rest([n for _, n in modules[len(shown) :]], "module"))
    if any(it.filename for it in rows):
        yield "By the line that allocated the memory:"
        yield lines_table(rows, older)


def kinds_table(rows: list[Row]) -> Table:
    kinds, total = _sums(rows, lambda it: it.kind), sum(it.nbytes for it in rows)
    return Table([[size(n), _share(n, total), kind] for kind, n in kinds if n])


def lines_table(rows: list[Row], older: str) -> Table:
    """`older` stands in for the line of memory that is older than the profile."""
    lines, total = _by_line(rows), sum(it.nbytes for it in rows)
    shown = [it for it in lines[:_MOST_LINES] if it.nbytes >= _SMALLEST_SHARE * total]
    cells = [[size(it.nbytes), it.kind, *_place(it, older)] for it in shown]
    if rest := lines[len(shown) :]:
        cells.append([size(sum(it.nbytes for it in rest)), "(the rest)", "", ""])
    return Table(cells)


def about_growth(found: Findings) -> Evidence:
    if found.steps < FEWEST_STEPS:
        return ()
    steps = f"{count(found.steps, 'step')}" if found.step_name == "step" else ""
    steps = steps or f"{found.steps:,} calls of the model"
    if not found.growth:
        return (Paragraph(f"Memory did not keep growing over {steps}."),)
    cells, lines = [], _by_line(found.growth)
    for it in lines[:_MOST_GROWING]:
        place, code = _place(it)
        where = f"  (on {in_words(it.device)})" if it.device else ""
        cells.append([f"+{size(it.nbytes)}", place, code + where])
        if it.holder:
            cells.append(["", "held by", it.holder])
    if rest := lines[_MOST_GROWING:]:
        cells.append([f"+{size(sum(it.nbytes for it in rest))}", "(the rest)", ""])
    each = size(sum(it.nbytes for it in found.growth))
    sentence = f"Memory grew by about {each} in each of {steps}. These lines allocated it:"
    return evidence(sentence, Table(cells))


def _sums(rows: list[Row], key: Callable[[Row], str]) -> list[tuple[str, int]]:
    sizes: Counter[str] = Counter()
    for it in rows:
        sizes[key(it)] += it.nbytes
    return sizes.most_common()


def _by_line(rows: list[Row]) -> list[Row]:
    sizes: Counter[Row] = Counter()
    for it in rows:
        sizes[replace(it, nbytes=0, module="")] += it.nbytes
    return [replace(line, nbytes=nbytes) for line, nbytes in sizes.most_common()]


def _rest(sizes: list[int], noun: str) -> list[list[str]]:
    return [[size(sum(sizes)), "", f"in {count(len(sizes), f'other {noun}')}"]] if sizes else []


def _share(nbytes: int, total: int) -> str:
    return f"{nbytes / total:4.0%}" if nbytes >= 0.005 * total else " <1%"


def _place(line: Row, older: str = "") -> list[str]:
    if not line.filename:
        is_from_backward = line.kind in (Kind.GRADIENTS, Kind.TEMPORARIES)
        unknown = "(made in backward)" if is_from_backward else "(the line is not known)"
        return ["", older if line.is_older else unknown]
    code = line.code if len(line.code) <= _LONGEST_CODE else line.code[: _LONGEST_CODE - 3] + "..."
    return [line.place, code]


def _shortened(module: str) -> str:
    return module if len(module) <= _LONGEST_MODULE else "..." + module[3 - _LONGEST_MODULE :]
