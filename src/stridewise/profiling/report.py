"""A profile, and how it is put into words and tables that fit on one screen."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from stridewise._text.evidence import Evidence, Paragraph, Part, Table, as_text, evidence
from stridewise._text.frames import SourceLine, package_of
from stridewise._text.words import count, listing, size
from stridewise.profiling.module_groups import Group, grouped
from stridewise.profiling.result import Findings, Row, SkippedCheckpoint, Source
from stridewise.trace.growth import FEWEST_STEPS
from stridewise.trace.ids import in_words
from stridewise.trace.usage import KV_CACHE, Kind

_MOST_LINES, _MOST_LIBRARY_LINES, _MOST_GROWING = 6, 5, 3
_LONGEST_CODE, _LONGEST_MODULE = 44, 56
_SMALLEST_SHARE, _SHARE_FOR_DETAIL, _NOTABLE_SHARE = 0.002, 0.02, 0.05
_OF_THE_WEIGHTS = (Kind.PARAMETERS, Kind.GRADIENTS, Kind.OPTIMIZER_STATE)
_OF_THE_BATCH = (Kind.ACTIVATIONS, Kind.TEMPORARIES)
# The kinds of each table of modules, its number of rows, and the least share that earns it.
_MODULE_TABLES = ((_OF_THE_BATCH, 6, _NOTABLE_SHARE), (_OF_THE_WEIGHTS, 3, 0.2))
_UNKNOWN_LINE = "(the line is not known)"
_IN_EVAL_MODE = (
    "The module is in eval mode, and checkpointing usually runs only in training mode. Call "
    ".train() on the model, even if it is frozen. If you need dropout to stay off, then call "
    ".eval() on the dropout modules alone."
)
_IN_TRAINING_MODE = (
    "The module is in training mode, but it never called torch.utils.checkpoint. Check the "
    "condition under which its forward calls checkpoint()."
)
_GROWING_CACHE = (
    "A KV cache is not a leak. It grows with each token, so its final size depends on the batch "
    "size and on the longest sequence."
)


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
    if not found.has_history:
        return (
            "The snapshot has no history, so its peak is not known. At the moment of the snapshot, "
            f"tensors used {size(found.peak_bytes)} on {in_words(found.device)}."
        )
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
    when = "at the peak"
    if not found.has_history:
        when, older = "at that moment", _UNKNOWN_LINE
    parts = [headline(found), *what_is_alive(found.at_peak, when, older)]
    held = _by_line(found.outlived_backward)
    if notable := [it for it in held if it.nbytes >= _NOTABLE_SHARE * found.peak_bytes]:
        parts += [
            "These activations were still alive when backward ended. If a variable holds one, and "
            "you no longer need it, delete the variable before backward:",
            Table([[size(it.nbytes), *_place(it)] for it in notable[:_MOST_GROWING]]),
        ]
    return evidence(*parts)


def what_is_alive(rows: list[Row], when: str, older: str = "") -> Iterator[str | Part]:
    if not (total := sum(row.nbytes for row in rows)):
        return
    yield _about_checkpointing(rows, total)
    yield f"Alive {when}, by kind:"
    yield kinds_table(rows)
    yield from _by_module(rows, total)
    if any(row.filename for row in rows):
        yield "By the line that allocated the memory:"
        yield lines_table(rows, older)


def _about_checkpointing(rows: list[Row], total: int) -> str:
    skipped = [(call, row.nbytes) for row in rows if (call := row.skipped_checkpoint)]
    if (kept := sum(nbytes for _, nbytes in skipped)) < _NOTABLE_SHARE * total:
        return ""
    sizes: Counter[SkippedCheckpoint] = Counter()
    for call, nbytes in skipped:
        sizes[call] += nbytes
    largest = sizes.most_common(1)[0][0]
    others = len({call.module for call in sizes}) - 1
    where = largest.module + (f" and in {count(others, 'other module')}" if others else "")
    return (
        f"Checkpointing is switched on in {where}, but it did not run, so {size(kept)} of "
        f"activations were kept. {_IN_TRAINING_MODE if largest.is_training else _IN_EVAL_MODE}"
    )


def _by_module(rows: list[Row], total: int) -> Iterator[str | Part]:
    """Two tables, because other remedies help with the weights than with the activations."""
    if not any(row.module for row in rows):
        return
    has_explained = False
    for kinds, most, least in _MODULE_TABLES:
        alike = [row for row in rows if row.label in kinds]
        if sum(row.nbytes for row in alike if owner_of(row)) < least * total:
            continue
        groups = grouped(dict(_sums(alike, owner_of)), most)
        shown = [(group, n) for group, n in groups[:most] if n >= _SMALLEST_SHARE * total]
        cells = [[size(n), _share(n, total), group_name(group)] for group, n in shown]
        if (rest := sum(n for _, n in groups[len(shown) :])) >= _SMALLEST_SHARE * total:
            cells.append([size(rest), _share(rest, total), "(the rest)"])
        needs_explaining = not has_explained and any("*" in group.name for group, _ in shown)
        has_explained |= needs_explaining
        star = " (a * stands for all the repeated layers)" if needs_explaining else ""
        present = [kind.value for kind in kinds if any(row.label == kind for row in alike)]
        yield f"{listing(present).capitalize()}, by module{star}:"
        yield Table(cells)


def owner_of(row: Row) -> str:
    """Backward runs in no module, but the name of its node says what is computed."""
    return row.module or (f"(in backward: {row.node})" if row.node else "")


def kinds_table(rows: list[Row]) -> Table:
    kinds, total = _sums(rows, lambda row: row.label), sum(row.nbytes for row in rows)
    return Table([[size(n), _share(n, total), kind] for kind, n in kinds if n])


def lines_table(rows: list[Row], older: str) -> Table:
    """`older` stands in for the line of memory that is older than the profile."""
    lines, total = _by_line(rows), sum(row.nbytes for row in rows)
    shown = [line for line in lines[:_MOST_LINES] if line.nbytes >= _SMALLEST_SHARE * total]
    # For a weight, the library's line would only say that a layer was built, or a step taken.
    below = [
        (owner, inner)
        for inner in _by_line(rows, with_library=True)
        if inner.library_line and inner.label not in _OF_THE_WEIGHTS
        if inner.nbytes >= _SHARE_FOR_DETAIL * total
        for owner in shown
        if _line_of(inner) == _line_of(owner)
    ][:_MOST_LIBRARY_LINES]
    cells = []
    for line in shown:
        cells.append([size(line.nbytes), line.label, *_place(line, older)])
        for owner, inner in below:
            if owner is line and inner.library_line:
                cells.append([f"  {size(inner.nbytes)}", *_in_a_library(inner.library_line, "  ")])
    if rest := lines[len(shown) :]:
        cells.append([size(sum(line.nbytes for line in rest)), "(the rest)", "", ""])
    return Table(cells)


def about_growth(found: Findings) -> Evidence:
    if found.steps < FEWEST_STEPS:
        return ()
    steps = f"{count(found.steps, 'step')}" if found.step_name == "step" else ""
    steps = steps or f"{found.steps:,} calls of the model"
    if not found.growth:
        return (Paragraph(f"Memory did not keep growing over {steps}."),)
    cells, lines = [], _by_line(found.growth)
    for line in lines[:_MOST_GROWING]:
        place, code = _place(line)
        where = f"  (on {in_words(line.device)})" if line.device else ""
        cells.append([f"+{size(line.nbytes)}", place, code + where])
        parts = (row for row in found.growth if _line_of(row) == _line_of(line))
        if inner := next((row.library_line for row in parts if row.library_line), None):
            package, place, code = _in_a_library(inner)
            cells.append(["", package, f"{place}  {code}".rstrip()])
        if line.holder:
            cells.append(["", f"a {KV_CACHE} in" if line.is_kv_cache else "held by", line.holder])
        elif line.is_kv_cache:
            cells.append(["", f"a {KV_CACHE}", ""])
    if rest := lines[_MOST_GROWING:]:
        cells.append([f"+{size(sum(line.nbytes for line in rest))}", "(the rest)", ""])
    each = size(sum(row.nbytes for row in found.growth))
    sentence = f"Memory grew by about {each} in each of {steps}. These lines allocated it:"
    has_a_cache = any(line.is_kv_cache for line in lines[:_MOST_GROWING])
    return evidence(sentence, Table(cells), _GROWING_CACHE if has_a_cache else "")


def _sums(rows: list[Row], key: Callable[[Row], str]) -> list[tuple[str, int]]:
    sizes: Counter[str] = Counter()
    for it in rows:
        sizes[key(it)] += it.nbytes
    return sizes.most_common()


def _line_of(row: Row, *, with_library: bool = False) -> Row:
    """Without all in which the rows of one line can differ."""
    library_line = row.library_line if with_library else None
    kind = Kind.OTHER.value if row.is_kv_cache else row.kind
    return replace(
        row,
        nbytes=0,
        kind=kind,
        module="",
        node="",
        library_line=library_line,
        skipped_checkpoint=None,
    )


def _by_line(rows: list[Row], *, with_library: bool = False) -> list[Row]:
    sizes: Counter[Row] = Counter()
    for row in rows:
        sizes[_line_of(row, with_library=with_library)] += row.nbytes
    return [replace(line, nbytes=nbytes) for line, nbytes in sizes.most_common()]


def _in_a_library(line: SourceLine, indent: str = "") -> list[str]:
    return [f"{indent}in {package_of(line.filename)}", *_place_and_code(line)]


def _share(nbytes: int, total: int) -> str:
    return f"{nbytes / total:4.0%}" if nbytes >= 0.005 * total else " <1%"


def _place(line: Row, older: str = "") -> list[str]:
    if not line.filename:
        is_from_backward = line.kind in (Kind.GRADIENTS, Kind.TEMPORARIES)
        unknown = "(made in backward)" if is_from_backward else _UNKNOWN_LINE
        return ["", older if line.is_older else unknown]
    return _place_and_code(line)


def _place_and_code(line: SourceLine) -> list[str]:
    code = line.code if len(line.code) <= _LONGEST_CODE else line.code[: _LONGEST_CODE - 3] + "..."
    return [line.place, code]


def group_name(group: Group) -> str:
    if not (name := group.name):
        return "(outside any module)"
    if len(name) > _LONGEST_MODULE and " " not in name:
        name = "..." + name[-_LONGEST_MODULE:].split(".", 1)[-1]
    return name if group.is_whole else f"{name}, outside its submodules"
