"""When unknown scores choose among a few options, we assume that all are chosen equally often.

A router of a mixture of experts makes such a choice. Its indices stay unknown, but each element
gets a made-up value of its own: the *spread*. Operators carry the spread along, so masks, counts
and offsets agree with each other, and each expert gets its share of the tokens.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stridewise._text.frames import SourceLine, own_line
from stridewise._torch.engine import is_in_backward
from stridewise._torch.modes import operators_named
from stridewise.cuda.adapter.hollow import (
    Layout,
    Spread,
    as_scalar,
    has_no_values,
    hollow,
    set_spread,
    set_stand_in,
    spread_of,
    stand_in_of,
    values_of,
)
from stridewise.cuda.adapter.memory import whole
from stridewise.cuda.adapter.no_values import stand_ins
from stridewise.cuda.adapter.no_values.known import is_float
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.adapter.table.launch import by_name
from stridewise.cuda.machine import Machine
from stridewise.profiling.module_calls import running
from stridewise.profiling.storages import as_ours
from stridewise.profiling.watching import Args, Kwargs, map_tensors, tensors_in
from stridewise.trace.settings import MIB

LARGEST_SPREAD = 256 * MIB
_MOST_OPTIONS = 1024  # more are a vocabulary
_EVENLY = (
    "Values that are not known decide where data goes, as a router sends tokens to experts. The "
    "simulator assumed that the data is spread evenly. With an uneven spread, a GPU needs more."
)
HISTOGRAMS = operators_named("bincount.default histc.default")
_COUNTING = HISTOGRAMS | operators_named(
    "sum cumsum count_nonzero nonzero scatter_add scatter_add_ index_add index_add_ searchsorted "
    "_unique _unique2 unique_consecutive"
)
# The spread says where they put their other operand, which may be unknown, as a gate is.
_PLACING = operators_named("scatter scatter_ scatter_add scatter_add_ index_put_ mul.Tensor")


@dataclass
class Choice:
    """What one call of a router decided, and which sizes came from that."""

    router: int  # the id of the module that made it
    options: int
    picks: int  # in all rows together
    rows: int  # the most that one option can get
    leaves_some_out: bool  # in training, an option got no row, so it got no gradient either
    line: SourceLine | None = None  # where it first decided a size
    depth: int = 0  # how many modules were running then
    sizes: set[int] = field(default_factory=set)
    selected: dict[object, int] = field(default_factory=dict)  # rows, by the mask
    counted: dict[object, int] = field(default_factory=dict)  # rows, by the count that was read
    nbytes: int = 0  # of all the tensors that have one of these sizes
    other_bytes: int = 0  # of the module's other tensors, after it has read a count
    is_padded: bool = False  # one tensor has a dimension for the options, and one for their rows

    @property
    def share(self) -> int:
        return self.picks // self.options

    @property
    def uses_every_row(self) -> bool:
        """And each only once. A fuller expert then means emptier ones, and the total stays."""
        used = max(sum(self.selected.values()), sum(self.counted.values()))
        return used >= self.picks and not self.is_padded

    @property
    def most_added(self) -> int:
        """If one option gets all the rows. Backward may take as much again as forward."""
        if self.uses_every_row:
            return int(2 * (self.rows - self.picks / self.options) * self.nbytes / self.picks)
        # Python may have turned a count into any size, such as a capacity.
        growth = min(self.options, self.rows / max(min(self.sizes, default=1), 1))
        return int(2 * (growth - 1) * (self.nbytes + self.other_bytes))


class Unevenness(NamedTuple):
    line: SourceLine
    more: int | None  # the most bytes that an uneven spread can add; None if we have no bound
    may_be_less: bool


class Routing:
    """Call its methods with the modes off."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.is_used = False  # whether any tensor has had a spread
        self._sizing: Choice | None = None  # the one whose experts are running
        self._has_decided = False
        self.peak_before = 0  # up to the moment when a spread first decided a size
        self._worst: dict[int, Unevenness] = {}  # by router

    # Making a spread

    def choose(self, func: Any, args: Args, kwargs: Kwargs, result: Any) -> None:
        """After an operator such as `topk`. Tokens that `generate` picks get no spread."""
        scores, indices = args[0], tensors_in(result)[-1]
        dim = stand_ins.dim_of_choice(func, args, kwargs)
        if dim is None or scores.dim() < 2 or not 0 < indices.nbytes <= LARGEST_SPREAD:
            return
        options = scores.shape[dim]
        rows = scores.numel() // options
        if options > _MOST_OPTIONS or (rows < options and not running.modules):
            return
        each = indices.numel() // rows
        # The picks take the options in turn. The shift keeps two options from always being a pair.
        picks = torch.arange(rows * each).view(rows, each)
        chosen = (picks + picks // math.lcm(each, options)) % options
        if each >= options:  # a sort: the program may take only the first of each row
            each = 1
        is_partial = scores.requires_grad and len(chosen[:, :each].unique()) < options
        choice = self._new_choice(options, rows * each, rows, is_partial)
        shape = scores.movedim(dim, -1).shape[:-1]
        self._attach(indices, chosen.view(*shape, -1).movedim(-1, dim), choice, is_count=False)

    def count_evenly(self, func: Any, args: Args, kwargs: Kwargs) -> Tensor | None:
        """A histogram of unknown values. None if nothing says how many bins it has."""
        given = by_name(func, args, kwargs)
        bins, total = given.get("bins") or given.get("minlength"), args[0].numel()
        if not bins or given.get("weights") is not None:
            return None
        counts = total // bins + (torch.arange(bins) < total % bins)
        counts = counts.to(args[0].dtype) if "bins" in given else counts
        result = hollow(Layout.of(counts), 1)
        self._attach(result, counts, self._new_choice(bins, total, total, False), is_count=True)
        return result

    def _new_choice(self, options: int, picks: int, rows: int, is_partial: bool) -> Choice:
        self.is_used = True
        router = id(running.modules[-1]) if running.modules else 0
        return Choice(router, options, picks, rows, is_partial)

    def _attach(self, tensor: Tensor, values: Tensor, choice: Choice, *, is_count: bool) -> None:
        spread = Spread(_blank_copy(tensor).untyped_storage(), choice, is_count)
        set_spread(tensor, spread)
        spread.seen_as(tensor).copy_(values.reshape(tensor.shape))

    # Carrying it along

    def reaches_result(self, func: Any, traits: Traits, args: Args, given: list[Tensor]) -> bool:
        unknown = [tensor for tensor in given if has_no_values(tensor)]
        spread = [tensor for tensor in unknown if spread_of(tensor)]
        if not spread or traits.is_foreign or traits.may_resize or traits.is_random:
            return False
        if traits.row.uses_cublas:
            return False
        if len(spread) == len(unknown):
            return len(unknown) == len(given) or not stand_ins.compares_with_labels(func, args)
        # Gates have a column for each option. Anything else of floats is an activation.
        options = _spread_among(spread).choice.options
        is_gates = all(tensor.shape[-1:] == (options,) for tensor in (given[0], spread[0]))
        is_gates |= spread[0] is not given[0] and _scatters_gates(func, given[0], options)
        return func in _PLACING and (is_gates or not is_float(given[0].dtype))

    def run(self, func: Any, traits: Traits, args: Args, kwargs: Kwargs) -> Any:
        """Runs the operator on the spread. Its results are unknown, and have a spread too."""
        given = tensors_in([args, *kwargs.values()])
        first = _spread_among(given)
        is_count = func in _COUNTING or any(s.is_count for s in map(spread_of, given) if s)
        for tensor in tensors_in(traits.written_arguments(args, kwargs)):
            own = spread_of(tensor)
            storage = own.storage if own else _blank_copy(tensor).untyped_storage()
            set_spread(tensor, Spread(storage, first.choice, is_count))
        operands = map_tensors(_made_up, args)
        options = {name: map_tensors(_made_up, value) for name, value in kwargs.items()}
        values = (traits.row.on_cpu or func)(*operands, **options)
        if traits.written:
            return None if values is None else args[0]

        def unknown(real: Tensor) -> Tensor:
            stand_in = stand_ins.of_result(func, traits, args, kwargs, real.dtype)
            result = hollow(Layout.of(real), stand_in)
            set_spread(result, Spread(as_ours(real).untyped_storage(), first.choice, is_count))
            return result

        results = map_tensors(unknown, values)
        return tuple(results) if isinstance(values, tuple) else results

    def copy(self, to: Tensor, source: Tensor, spread: Spread) -> None:
        """From one device to the other."""
        values = spread.seen_as(source).expand(to.shape)
        set_stand_in(to, stand_in_of(source))
        if to.nbytes == to.untyped_storage().nbytes() <= LARGEST_SPREAD:
            self._attach(to, values, spread.choice, is_count=spread.is_count)

    # Sizes

    def note_masks(self, masks: list[Tensor]) -> None:
        for mask in masks:
            if spread := spread_of(mask):
                choice = self._decides_a_size(spread.choice)
                # A mask that comes from counts selects the experts that have rows, and no rows.
                if mask.numel() > choice.options + 1 or not spread.is_count:
                    positions = spread.seen_as(mask).nonzero()
                    choice.selected[hash(positions.numpy().tobytes())] = len(positions)
                    choice.sizes.add(len(positions))

    def note_counts(self, counts: Tensor, spread: Spread) -> None:
        """Python has read them, and may use them as sizes."""
        choice = self._decides_a_size(spread.choice)
        numbers = spread.seen_as(counts).flatten()[: 2 * _MOST_OPTIONS].tolist()
        choice.counted[counts.storage_offset(), *numbers] = sum(numbers)
        # Smaller numbers are the ids of experts. The difference of two offsets is a share.
        least = max(choice.rows // choice.options, 1)
        choice.sizes |= {number for number in numbers if least <= number < choice.picks}
        choice.sizes |= {choice.share, choice.share + 1}

    def _decides_a_size(self, choice: Choice) -> Choice:
        self._machine.note(_EVENLY)
        if not self._has_decided:
            self._has_decided = True
            self.peak_before = self._machine.pools.allocator.most_ever_allocated
        if choice is not self._sizing and not is_in_backward():
            self._settle()
            self._sizing = choice
        if choice.line is None:
            choice.line, choice.depth = SourceLine.at(*own_line()), len(running.modules)
        if choice.leaves_some_out:
            self._worst[choice.router] = Unevenness(choice.line, None, False)
        return choice

    def note_result(self, layout: Layout) -> None:
        """A tensor that has one of the sizes is taken to belong to an expert."""
        if (choice := self._sizing) is None:
            return
        is_inside = len(running.modules) >= choice.depth
        if is_in_backward() or (choice.uses_every_row and not is_inside):
            self._settle()
            self._sizing = None
        elif not choice.sizes.isdisjoint(layout.shape):
            choice.nbytes += layout.nbytes
            choice.is_padded |= len(layout.shape) > 2 and layout.shape[0] == choice.options
        elif is_inside and choice.counted:
            choice.other_bytes += layout.nbytes

    def _settle(self) -> None:
        choice = self._sizing
        if choice is None or choice.line is None or not (more := choice.most_added):
            return
        old = self._worst.get(choice.router, Unevenness(choice.line, 0, False))
        self._worst[choice.router] = Unevenness(
            choice.line,
            None if old.more is None else max(more, old.more),
            old.may_be_less or not choice.uses_every_row,
        )

    def unevenness(self) -> list[Unevenness]:
        """Routers that use every row take turns, so only the worst of those counts."""
        self._settle()
        adding = [worst for worst in self._worst.values() if worst.may_be_less or not worst.more]
        in_turn = [worst for worst in self._worst.values() if worst not in adding]
        adding += sorted(in_turn, key=lambda worst: worst.more or 0)[-1:]
        if not adding:
            return []
        bounds = [worst.more for worst in adding]
        more = None if None in bounds else sum(filter(None, bounds))
        return [Unevenness(adding[0].line, more, any(worst.may_be_less for worst in adding))]


def _scatters_gates(func: Any, target: Tensor, options: int) -> bool:
    is_scatter = func.__name__.startswith("scatter")
    return is_scatter and target.shape[-1:] == (options,)


def _spread_among(tensors: list[Tensor]) -> Spread:
    return next(filter(None, map(spread_of, tensors)))


def _made_up(tensor: Tensor) -> Tensor:
    values = values_of(tensor)
    return as_scalar(tensor).expand(tensor.shape) if values is None else values.detach()


def _blank_copy(tensor: Tensor) -> Tensor:
    """Real bytes for all of its storage, with its values or its stand-in."""
    storage = tensor.untyped_storage()
    if not has_no_values(tensor):
        return as_ours(whole(storage).clone())
    return as_ours(as_scalar(tensor).repeat(storage.nbytes() // tensor.itemsize))
