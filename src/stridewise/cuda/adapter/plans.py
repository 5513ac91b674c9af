"""What an operator allocates and frees on a GPU, in order. Plans are slow, so they are cached."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from stridewise._torch.modes import dispatch_mode_on, modes_off, only_dispatch_mode
from stridewise.cuda.adapter.hollow import Layout, values_of
from stridewise.cuda.adapter.memory import require_plain
from stridewise.cuda.adapter.operators import Traits
from stridewise.cuda.adapter.refusals import refusal
from stridewise.cuda.adapter.table import row_of
from stridewise.cuda.adapter.table.launch import Launch, by_name, on_meta
from stridewise.cuda.cards import Chip
from stridewise.profiling.watching import Args, Kwargs, Operator, Watcher, tensors_in

_MOST_REMEMBERED = 20_000
_WITH_VALUES = "Run it with values=True, on a smaller model if need be."


class Argument(NamedTuple):
    """A result that is one of the operator's tensors, with the layout that it has afterwards."""

    position: int  # among the tensors
    layout: Layout


class Step(NamedTuple):
    """A block is allocated the first time that its number comes, and freed the second time."""

    block: int
    nbytes: int
    result: int | None = None  # its position among the results; None for a temporary


class Plan(NamedTuple):
    results: Any  # what the operator returns, with a `Layout` or an `Argument` for each tensor
    steps: tuple[Step, ...] = ()  # empty if the operator has no kernel in the table


_known: dict[object, Plan] = {}


def plan_of(func: Any, traits: Traits, args: Args, kwargs: Kwargs, chip: Chip) -> Plan:
    key: object = (func, torch.get_default_dtype(), _key([args, [*kwargs.items()]], traits))
    counts = None
    if traits.row.kernel:
        counts = _counts(func, traits, args, kwargs)
        settings = torch.backends.cudnn.enabled, torch.are_deterministic_algorithms_enabled()
        key = (key, chip, counts, settings)
    if (plan := _known.get(key)) is None:
        if len(_known) > _MOST_REMEMBERED:
            _known.clear()
        if _is_one_by_one(traits, args):
            plan = _joined(func, traits, args, kwargs, chip)
        else:
            with modes_off():
                plan = _from_meta(func, traits, args, kwargs, _Recorder(chip, counts))
        _known[key] = plan
    return plan


def _is_one_by_one(traits: Traits, args: Args) -> bool:
    """Whether it does the same to each place of several long lists, as an optimizer's step does."""
    if traits.may_resize or not traits.name.startswith("_foreach_"):
        return False
    lengths = {len(value) for value in args if isinstance(value, list | tuple)}
    has_a_table = any(isinstance(value, Tensor) and value.dim() for value in args)
    return len(lengths) == 1 and lengths.pop() > 1 and not has_a_table


def _joined(func: Any, traits: Traits, args: Args, kwargs: Kwargs, chip: Chip) -> Plan:
    """A model's layers repeat, so most places have a plan already."""
    results: list[Layout] = []
    for place in range(len(args[0] if isinstance(args[0], list | tuple) else args[1])):
        one = tuple([value[place]] if isinstance(value, list | tuple) else value for value in args)
        results += plan_of(func, traits, one, kwargs, chip).results or ()
    return Plan(None if traits.written else results)


def is_bounded(func: Any, traits: Traits, args: Args, kwargs: Kwargs) -> bool:
    """Whether values that we do not have decide its sizes. The plan then has the largest sizes."""
    return traits.row.is_bounded or _counts(func, traits, args, kwargs) is None


def _counts(func: Any, traits: Traits, args: Args, kwargs: Kwargs) -> tuple[int, ...] | None:
    if traits.row.masks is None:
        return ()
    masks = traits.row.masks(by_name(func, args, kwargs))
    with modes_off():
        valued = [values for values in map(values_of, masks) if values is not None]
        if len(valued) < len(masks):
            return None
        return tuple(int(torch.count_nonzero(values)) for values in valued)


def _key(value: Any, traits: Traits) -> object:
    if (kind := type(value)) is int or value is None:  # the commonest, and `isinstance` is slow
        return value
    if issubclass(kind, (list, tuple)):
        return tuple([_key(part, traits) for part in value])
    if isinstance(value, Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_quantized:
            raise refusal("sparse, nested or quantized tensors with no values", _WITH_VALUES)
        return value.shape, value.stride(), value.dtype
    # A learning rate differs in each step, and cannot change the shape of a cheap result.
    if isinstance(value, torch.Generator) or (traits.is_cheap and isinstance(value, float)):
        return type(value)
    return type(value), value  # 1, 1.0 and True are equal, and give different dtypes


class _Recorder(Watcher):
    """Notes each storage that a row's kernel makes, and the moment when that storage dies."""

    def __init__(self, chip: Chip, counts: tuple[int, ...] | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._chip, self._counts = chip, counts
        self._steps: list[Step] = []
        self._alive: dict[int, tuple[Step, weakref.ref[UntypedStorage]]] = {}  # by storage
        self._running: list[Any] = []

    def run(self, func: Any, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        kernel = row_of(func).kernel
        if kernel is None or func in self._running:
            return self._meta(func, args, kwargs)
        counts = None if self._running else self._counts
        self._running.append(func)
        try:
            with dispatch_mode_on(self):
                return kernel(Launch(func, args, kwargs, self._chip, counts, self._meta))
        finally:
            self._running.pop()

    def _meta(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        given = [tensor.untyped_storage() for tensor in tensors_in([args, *kwargs.values()])]
        with modes_off():
            results = func(*args, **kwargs)
        for tensor in tensors_in(results):
            storage = tensor.untyped_storage()
            if id(storage) in self._alive or not any(storage is other for other in given):
                self._note(storage)
        return results

    def _note(self, storage: UntypedStorage) -> None:
        key, nbytes = id(storage), storage.nbytes()
        old = self._alive.get(key)
        if storage.device.type == "meta" and (old is None or old[0].nbytes != nbytes):
            self._steps.append(step := Step(len(self._steps), nbytes))
            self._steps += old[:1] if old else ()  # the storage has outgrown its block
            self._alive[key] = step, weakref.ref(storage, partial(self._died, key))

    def _died(self, key: int, _: object) -> None:
        self._steps.append(self._alive.pop(key)[0])

    def steps_to(self, results: Any) -> tuple[Step, ...]:
        positions: dict[int, int] = {}  # by block
        for position, tensor in enumerate(tensors_in(results)):
            if found := self._alive.get(id(tensor.untyped_storage())):
                positions.setdefault(found[0].block, position)
        steps = [step._replace(result=positions.get(step.block)) for step in self._steps]
        self._alive.clear()
        return tuple(step for step in steps if step.nbytes)


def _from_meta(func: Any, traits: Traits, args: Args, kwargs: Kwargs, recorder: _Recorder) -> Plan:
    operands, options = on_meta(func, args, kwargs)
    given = tensors_in([operands, *options.values()])
    try:
        if traits.row.kernel is None:
            results = func(*operands, **options)
        else:
            with only_dispatch_mode():
                results = recorder.run(func, traits, tuple(operands), options)
    except (NotImplementedError, RuntimeError) as error:
        if isinstance(error, NotImplementedError) or _is_about_values(error):
            if traits.is_foreign:
                what = f"{func.name()} with no values: no fake kernel gives its shape"
                raise refusal(what, "Give it a fixed shape with register_fake.") from None
            why = "its shape depends on values" if traits.waits else "it has no meta kernel"
            raise refusal(f"{traits.name} with no values: {why}", _WITH_VALUES) from None
        raise

    def describe(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return result
        require_plain(result)
        position = next((at for at, operand in enumerate(given) if operand is result), None)
        is_argument = position is not None and traits.written
        return Argument(position or 0, Layout.of(result)) if is_argument else Layout.of(result)

    return Plan(map_results(describe, results), recorder.steps_to(results))


def map_results(change: Callable[[Any], Any], value: Any) -> Any:
    """It makes no closure, because a cycle or a traceback would then keep tensors alive."""
    if isinstance(value, list | tuple) and not isinstance(value, Layout | Argument):
        results = list(map(partial(map_results, change), value))
        return results if isinstance(value, list) else tuple(results)
    return change(value)


def layouts_in(described: Any) -> list[Layout]:
    if isinstance(described, Argument):
        return [described.layout]
    if isinstance(described, Layout):
        return [described]
    is_many = type(described) in (list, tuple)
    return [layout for part in described for layout in layouts_in(part)] if is_many else []


def _is_about_values(error: Exception) -> bool:
    words = ("meta", "fake", "data-dependent", "data dependent", "output_size", "cpu int64")
    return any(word in str(error).lower() for word in words)
