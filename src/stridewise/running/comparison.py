"""What grew or shrank from one peak to another: by kind, by module and by line."""

from collections import Counter
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple

from stridewise._text.evidence import Table
from stridewise._text.frames import SourceLine, is_installed, package_of
from stridewise._text.words import listing, size
from stridewise.profiling.module_groups import grouped
from stridewise.profiling.report import group_name, owner_of
from stridewise.profiling.result import Row
from stridewise.running.stored import Stored
from stridewise.running.text import Parts, cells

_MOST_ROWS = 10
_SMALLEST_SHARE = 0.005  # of all that changed
_HEADINGS = ["change", "A", "B"]


class Difference(NamedTuple):
    before: int
    after: int
    words: list[str]

    @property
    def change(self) -> int:
        return self.after - self.before


def signed(nbytes: int) -> str:
    return f"{'+' if nbytes > 0 else '-'}{size(abs(nbytes))}" if nbytes else "0"


def headline(first: Stored, second: Stored) -> str:
    before, after = first.findings.peak_bytes, second.findings.peak_bytes
    if before == after:
        return f"The peak is the same in both: {size(before)}."
    change = abs(after - before)
    share = f" ({change / before:.0%})" if before and change >= before / 100 else ""
    verb = "grew" if after > before else "shrank"
    return f"The peak {verb} by {size(change)}{share}, from {size(before)} to {size(after)}."


def about_the_two(first: Stored, second: Stored) -> Parts:
    sides = {"A": first, "B": second}
    yield Table([[letter, side.name, side.answer] for letter, side in sides.items()])
    if first.needed and second.needed and first.needed != second.needed:
        rest = (second.needed - first.needed) - (
            second.findings.peak_bytes - first.findings.peak_bytes
        )
        why = f" Of that change, {signed(rest)} is fragmentation." if rest else ""
        yield f"The need went from {size(first.needed)} to {size(second.needed)}.{why}"
    changed = [
        f"{name} from {version} to {second.versions[name]}"
        for name, version in first.versions.items()
        if second.versions.get(name, version) != version
    ]
    if changed:
        yield f"These packages changed: {listing(changed)}."
    for letter, side in sides.items():
        if not side.is_whole:
            yield f"The script of {letter} did not run to its end, so its real peak may be higher."
        if not side.findings.has_history:
            yield f"{letter} has no history, so its figures are for one moment, and not for a peak."
    phases = first.findings.phase, second.findings.phase
    if all(phases) and phases[0] != phases[1]:
        yield (
            f"The peak of A came in {phases[0]}, and the peak of B came in {phases[1]}. So the "
            "tables compare two different moments of a step. A row can shrink only because that "
            "memory is not alive at the new moment."
        )


def in_tables(first: Stored, second: Stored) -> Parts:
    rows = first.findings.at_peak, second.findings.at_peak
    kinds = [_sums(side, lambda row: row.label) for side in rows]
    by_kind = [Difference(kinds[0][kind], kinds[1][kind], [kind]) for kind in kinds[0] + kinds[1]]
    yield "Alive at the peak, by kind:"
    yield Table(_cells(by_kind), [*_HEADINGS, "kind"])
    if not has_modules(first, second):
        yield "There is no table of modules, because A and B do not both name their modules alike."
    else:
        yield from _changes("module", _by_module(*rows), ["module"])
    if all(any(row.filename for row in side) for side in rows):
        yield from _changes("line", _by_line(*rows), ["line", "code"])
    else:
        yield "There is no table of lines, because A and B do not both know their lines."


def has_modules(first: Stored, second: Stored) -> bool:
    """A snapshot describes a module by the line that called it."""
    are_named = all(any(row.module for row in side.findings.at_peak) for side in (first, second))
    return are_named and first.is_a_snapshot == second.is_a_snapshot


def _sums(rows: list[Row], key: Callable[[Row], str]) -> Counter[str]:
    sums = Counter[str]()
    for row in rows:
        sums[key(row)] += row.nbytes
    return sums


def _cells(differences: list[Difference]) -> list[list[str]]:
    return [
        [signed(each.change), *(size(n) if n else "0" for n in each[:2]), *each.words]
        for each in sorted(differences, key=lambda each: (-abs(each.change), -each.after))
    ]


def _changes(noun: str, differences: list[Difference], headings: list[str]) -> Parts:
    ranked = sorted((each for each in differences if each.change), key=lambda d: -abs(d.change))
    if not ranked:
        yield f"No {noun} has more or less memory than before."
        return
    least = _SMALLEST_SHARE * sum(abs(each.change) for each in ranked)
    shown = [each for each in ranked[:_MOST_ROWS] if abs(each.change) >= least]
    table = _cells(shown)
    if rest := ranked[len(shown) :]:
        words = [f"({len(rest):,} more)", *[""] * (len(headings) - 1)]
        before, after = sum(each.before for each in rest), sum(each.after for each in rest)
        table += _cells([Difference(before, after, words)])
    yield f"What changed, by {noun}:"
    yield Table(table, [*_HEADINGS, *headings])


def _by_module(first: list[Row], second: list[Row]) -> list[Difference]:
    before, after = _sums(first, owner_of), _sums(second, owner_of)
    changes = {name: abs(after[name] - before[name]) for name in before + after}
    if not any(changes.values()):
        return []
    differences = []
    for group, _ in grouped(+Counter(changes), _MOST_ROWS):
        old, new = (sum(side[name] for name in side if group.has(name)) for side in (before, after))
        differences.append(Difference(old, new, [group_name(group)]))
    return differences


class _Place(NamedTuple):
    """With no folder, because the two runs may come from different computers."""

    file: str
    lineno: int
    code: str


def _by_line(first: list[Row], second: list[Row]) -> list[Difference]:
    """An edit or an upgrade moves lines. So lines match by their code, or else by their number."""
    shown: dict[_Place, SourceLine] = {}
    sides = Counter[_Place](), Counter[_Place]()
    for rows, side in zip((first, second), sides, strict=True):
        for row in rows:
            line = row.library_line or row
            place = _Place(PureWindowsPath(line.filename).name, line.lineno, line.code)
            side[place], shown[place] = side[place] + row.nbytes, line
    before, after = sides
    differences = []
    for key in _KEYS:
        partners = {key(place): place for place in reversed(before) if key(place)}
        for place in list(after):
            if (partner := partners.pop(key(place), None)) is not None:
                words = _words(shown[place])
                differences.append(Difference(before.pop(partner), after.pop(place), words))
    differences += [Difference(n, 0, _words(shown[place])) for place, n in before.items()]
    return differences + [Difference(0, n, _words(shown[place])) for place, n in after.items()]


_KEYS: tuple[Callable[[_Place], object], ...] = (
    lambda place: place,
    lambda place: place.code and (place.file, place.code),
    lambda place: place.code,  # the file has another name
    lambda place: (place.file, place.lineno),
)


def _words(line: SourceLine) -> list[str]:
    if not line.filename:
        return ["", "(the line is not known)"]
    place, code = cells(line)
    return [f"{package_of(line.filename)}: {place}" if is_installed(line.filename) else place, code]
