"""Which tensors of a whole program alias which, and how many bytes they keep alive."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.nn.parameter import is_lazy

from stridewise.memory import unions
from stridewise.memory.audit_report import Aliases, Audit, Slack
from stridewise.memory.footprint import Footprint
from stridewise.memory.mappings import comparable
from stridewise.memory.pieces import footprints, index_pieces, pieces, self_contact
from stridewise.memory.placement import NO_REAL_BYTES, Piece
from stridewise.memory.roots import Root, Source
from stridewise.memory.solver import UndecidedError
from stridewise.memory.walk import Found, walk


@dataclass(slots=True)
class _Subject:
    """One tensor object, and every path to it."""

    routes: list[Found]
    pieces: list[Piece]
    costs: list[tuple[Piece, Root]] = field(default_factory=list)  # with the indices, if sparse

    @property
    def path(self) -> str:
        return self.routes[0].path


def audit(**things: object) -> Audit:
    """Find which tensors share memory, and which tensors keep more memory alive than they use.

    Pass modules, optimizers, state dicts or other containers as keyword arguments. The report names
    each tensor by its *path*, which starts with your keyword. For example, with `audit(model=m)`,
    the path of `m.weight` is `model.weight`. Gradients are included, with paths such as
    `model.weight.grad`.

    The result prints as a short report. It has these attributes:

    - `aliases`: the groups of tensors that share memory. Each group is a tuple of paths, and has
      two attributes. `same_object` is True if the paths are several names for the same tensor or
      Parameter. `exact` is True if all the tensors in the group use exactly the same bytes.
    - `self_overlapping`: the paths of the tensors in which several elements use the same byte.
    - `visible_bytes`: the number of bytes that hold the elements of the tensors. Each byte is
      counted once.
    - `retained_bytes`: the number of bytes in all the storages that the tensors keep alive. Each
      byte is counted once. If a tensor uses a part of a NumPy array, of a buffer or of a mapped
      file, the tensor keeps all of that alive.
    - `undecided`: one sentence for each case in which `audit` could not find the answer. It also
      names each object that `audit` did not look into, such as a generator.

    It is normal for an optimizer to hold the Parameters of its module, so `audit` does not list
    that under `aliases`. `audit` also does not count the memory that an autograd graph keeps alive.
    Use `saved_tensors` to count that memory.

    >>> model = torch.nn.Linear(2, 2)
    >>> best = model.state_dict()
    >>> sw.audit(model=model, best=best)
    4 tensors: 24 bytes visible, 24 bytes retained.
    <BLANKLINE>
    In model and best: separate objects that use the same bytes. A write to one changes the other.
      model.weight = best.weight
      model.bias = best.bias
    """
    if not things:
        raise TypeError("audit() needs something to look at, as in audit(model=model)")
    report, subjects = Audit(), []
    skipped: list[str] = []
    for routes in _by_object(things, skipped):
        path, array = routes[0].path, routes[0].array
        subject = _Subject(routes, [])
        subjects.append(subject)
        try:
            subject.pieces = pieces(array, path)
            if self_contact(subject.pieces):
                report.self_overlapping += (route.path for route in routes)
        except UndecidedError as error:
            report.undecided.append(f"{path}: {error}" if subject.pieces else str(error))
        if getattr(array, "grad_fn", None) is not None:
            report.graph_holders.append(path)
        if any(_is_between_processes(it.array) for it in subject.pieces):
            report.between_processes.append(path)
    report.undecided += (f"{path} was not looked into, and may hold tensors" for path in skipped)
    report.tensors = len(subjects)
    _place_together(subjects, report)
    _find_aliases(subjects, report)
    _weigh(subjects, report)
    return report


def _is_between_processes(array: object) -> bool:
    if not isinstance(array, torch.Tensor) or not array.is_cpu or array.is_mkldnn:
        return False
    return bool(array.is_shared())


def _by_object(things: dict[str, object], skipped: list[str]) -> Iterator[list[Found]]:
    by_id: dict[int, list[Found]] = defaultdict(list)
    for found in walk(things, skipped):
        by_id[id(found.array)].append(found)
    for routes in list(by_id.values()):
        routes.sort(key=lambda route: route.is_optimized)
        if len(routes) > 1 and sum(route.is_optimized for route in routes) == 1:
            routes.pop()
        first, tensor = routes[0], routes[0].array
        if not isinstance(tensor, torch.Tensor) or is_lazy(tensor):
            continue
        if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
            by_id[id(tensor.grad)].append(
                Found(f"{first.path}.grad", first.root, tensor.grad, False)
            )
    return iter(by_id.values())


def _place_together(subjects: list[_Subject], report: Audit) -> None:
    """Two of them may be mappings of one file, and each may be a part of a larger buffer."""
    parts = [
        (subject, piece)
        for subject in subjects
        for piece in (*subject.pieces, *index_pieces(subject.routes[0].array))
    ]
    found = comparable([piece for _, piece in parts])
    for (subject, _), piece, root in zip(parts, found.pieces, found.roots, strict=True):
        subject.costs.append((piece, root))
    for left, right, why in found.doubts:
        first, last = parts[left[0]][0], parts[right[-1]][0]
        if first is not last:
            report.undecided.append(f"{first.path} and {last.path}: {why}")
    for subject in subjects:
        subject.pieces = [piece for piece, _ in subject.costs[: len(subject.pieces)]]
        if any(root.source is Source.UNKNOWN for _, root in subject.costs):
            report.undecided.append(
                f"{subject.path} borrows its memory from another library, and may keep more alive"
            )


def _find_aliases(subjects: list[_Subject], report: Audit) -> None:
    owners = [i for i, subject in enumerate(subjects) for _ in subject.pieces]
    found = unions.group([it for subject in subjects for it in footprints(subject.pieces)])
    # A nested tensor has several pieces, and so can join two groups.
    group_of = {i: [i] for i in range(len(subjects))}
    for first, *others in found.groups:
        joined = group_of[owners[first]]
        for absorbed in (group_of[owners[other]] for other in others):
            if absorbed is not joined:
                joined += absorbed
                group_of.update(dict.fromkeys(absorbed, joined))
    for members in {id(members): members for members in group_of.values()}.values():
        aliased = [subjects[i] for i in sorted(members)]
        if len(aliased) > 1 or len(aliased[0].routes) > 1:
            report.aliases.append(_describe(aliased))
    for a, b in found.undecided:
        paths = f"{subjects[owners[a]].path} and {subjects[owners[b]].path}"
        report.undecided.append(f"{paths} interleave too intricately to tell whether they overlap")


def _describe(aliased: list[_Subject]) -> Aliases:
    routes = [route for subject in aliased for route in subject.routes]
    first, *others = (footprints(subject.pieces) for subject in aliased)
    group = Aliases(route.path for route in routes)
    group.same_object = len(aliased) == 1
    try:
        group.exact = all(other == first or unions.same_bytes(first, other) for other in others)
    except UndecidedError:
        group.exact = False
    group.parameters = sum(isinstance(it.routes[0].array, torch.nn.Parameter) for it in aliased)
    group.roots = tuple(dict.fromkeys(route.root for route in routes))
    return group


def _weigh(subjects: list[_Subject], report: Audit) -> None:
    elements: dict[Footprint, list[Footprint]] = defaultdict(list)  # by the whole buffer
    holders: dict[Footprint, Counter[str]] = defaultdict(Counter)
    for subject in subjects:
        for piece, root in subject.costs:
            if piece.placement.caveat == NO_REAL_BYTES:
                report.on_meta += 1
            else:
                elements[root.block].append(piece.placement.elements)
                holders[root.block][subject.path] += 1
    storages = list(elements)
    for positions in unions.group(storages).groups:  # two storages may be over the same bytes
        blocks = [storages[position] for position in positions]
        visible = unions.count_bytes(it for block in blocks for it in elements[block])
        retained = max(block.end for block in blocks) - min(block.start for block in blocks)
        report.visible_bytes += visible
        report.retained_bytes += retained
        if visible < retained:
            paths = [path for block in blocks for path in holders[block]]
            report.slack.append(Slack(paths, visible, retained))
    report.slack.sort(key=lambda it: it.visible - it.retained)
