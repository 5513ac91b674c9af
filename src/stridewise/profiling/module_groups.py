"""Adds up the bytes of many modules into a few rows, each as deep in the model as there is room."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

_ENOUGH = 0.8  # of the bytes must be in the rows that are shown
# A group with a larger share says little, so it is divided in any case.
_TOO_COARSE, _TOO_COARSE_IN_A_LAYER = 0.4, 0.9


class Group(NamedTuple):
    name: str
    is_whole: bool  # if not, the modules inside it are in other groups

    def has(self, module: str) -> bool:
        is_inside = self.is_whole and " " not in module and module.startswith(f"{self.name}.")
        return module == self.name or is_inside


def grouped(sizes: Mapping[str, int], rows: int) -> list[tuple[Group, int]]:
    """The largest first. A group is divided while the first `rows` still have most of the bytes."""
    total, groups = sum(sizes.values()), _divided(sizes, "")
    tried: set[Group] = set()
    while untried := [group for group, _ in groups.most_common(rows) if group not in tried]:
        tried.add(group := untried[0])
        if not group.is_whole or not (parts := _divided(sizes, group.name)):
            continue
        finer = groups - Counter({group: groups[group]}) + parts
        share, shown = groups[group] / total, sum(n for _, n in finer.most_common(rows)) / total
        # People think of a repeated layer's parts, such as its attention, as one thing each.
        if "*" in group.name.rpartition(".")[0]:
            is_worth_it = share > _TOO_COARSE_IN_A_LAYER
        else:
            is_worth_it = len(parts) == 1 or shown >= _ENOUGH or share > _TOO_COARSE
        if is_worth_it:
            groups = finer
    return groups.most_common()


def _divided(sizes: Mapping[str, int], parent: str) -> Counter[Group]:
    parts: Counter[Group] = Counter()
    prefix = f"{parent}." if parent else ""
    for name, nbytes in sizes.items():
        if name == parent:
            parts[Group(name, is_whole=False)] += nbytes
        elif " " in name:  # a description, and not a path
            if not parent:
                parts[Group(name, is_whole=True)] += nbytes
        elif name.startswith(prefix):
            child = name.removeprefix(prefix).partition(".")[0]
            parts[Group(prefix + child, is_whole=True)] += nbytes
    if list(parts) == [Group(parent, is_whole=False)]:
        return Counter({Group(parent, is_whole=True): parts.total()})
    return parts
