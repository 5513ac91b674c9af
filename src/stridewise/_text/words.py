"""How sizes, counts and indices are spelled, so that every message spells them alike."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def with_code(words: str, form: str) -> str:
    """Code in a sentence stands in backticks. `form` has {} where that code goes."""
    return re.sub(r"`([^`\n]+)`", lambda code: form.format(code[1]), words)


def plain(words: str) -> str:
    """A user's text must not move the cursor or recolour the terminal that shows it."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], words.replace("\r\n", "\n"))


def letter(number: int) -> str:
    lap, place = divmod(number, 26)
    return chr(ord("A") + place) + (str(lap) if lap else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(nbytes: int) -> str:
    """Exact while the number is easy to read, rounded after that."""
    if nbytes < 10_000:
        return count(nbytes, "byte")
    scaled, unit = nbytes / 1024, "KiB"
    for larger in ("MiB", "GiB", "TiB"):
        if scaled < 1024:
            break
        scaled, unit = scaled / 1024, larger
    return f"{scaled:,.1f}".removesuffix(".0") + f" {unit}"


def parse_size(value: int | str) -> int:
    """A number of bytes, or text such as "24GiB". GB is 10^9 bytes, and GiB is 2^30."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?)b|b?)", str(value).strip().lower())
    if found:
        power = " kmgt".index(found[2] or " ")
        if nbytes := int(float(found[1]) * (1024 if found[3] else 1000) ** power):
            return nbytes
    raise ValueError(f'{value!r} is not a size. Give a number of bytes, or text such as "24GiB".')


def element(name: str, index: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def listing(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    """Left-aligned columns, two spaces apart."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
