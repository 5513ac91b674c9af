"""Runs an answer and the reference on the same generated inputs, and compares what they did."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from stridewise.checks.draws import Choices, Decks, Draw, shrink
from stridewise.checks.input_text import described
from stridewise.checks.inventory import Inventory, Place, entries, is_under
from stridewise.checks.outcomes import DifferenceError, Kind, Outcome, assert_same
from stridewise.course.rules import BrokenRuleError, Rule
from stridewise.memory.pieces import is_plain

_MOST_LINES = 24
Arguments = dict[str, Any]


def call(answer: Any, **arguments: Any) -> Arguments:
    return {"result": answer(*arguments.values())}


def call_for_its_effect(answer: Any, **arguments: Any) -> Arguments:
    """For a statement that leaves open what the function returns."""
    answer(*arguments.values())
    return {}


@dataclass(frozen=True)
class Generator:
    build: Callable[[Draw], Arguments]
    use: Callable[..., Arguments] = call
    sharing: bool = False
    gradients: bool = False
    close: bool = False
    changes: Sequence[str] = ()
    ignoring: Sequence[str] = ()
    raises: type[Exception] | None = None
    runs: int = 30
    expected: dict[Choices, Outcome] = field(default_factory=dict)  # of the reference


def generator(**promises: Any) -> Callable[[Callable[[Draw], Arguments]], Generator]:
    """Marks the function `inputs(draw)`, which returns the answer's arguments by name, in order.

    `docs/authoring.md` explains the options, which say what the statement promises.
    """
    return lambda build: Generator(build, **promises)


class FaultyGeneratorError(Exception):
    """The generator or the reference failed, so the answer was not judged."""


@dataclass(frozen=True)
class Failure:
    error: BaseException
    input_text: str


class Comparison:
    def __init__(self, generator: Generator, answer: Any, reference: Any, *, ranks: int) -> None:
        self._generator, self._answer, self._reference = generator, answer, reference
        self._ranks = ranks
        self._largest: tuple[int, Choices] = (0, ())  # the input with the most elements

    def smallest_failure(
        self, seed: str, runs: int, caught: Callable[[BaseException], None]
    ) -> Failure | None:
        """`caught` sees each error of the answer, and may raise it again."""
        errors: dict[Choices, BaseException] = {}

        def fails(compare: Callable[[Draw], object], source: Decks | Choices) -> Choices | None:
            draw = Draw(source)
            try:
                compare(draw)
            except FaultyGeneratorError:
                raise
            except BaseException as error:
                caught(error)
                errors[tuple(draw.choices)] = error
                return tuple(draw.choices)
            return None

        # What the answer prints for all these inputs would bury what it printed for the others.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            for compare, source in self._trials(Decks(seed), runs):
                if (failing := fails(compare, source)) is not None:
                    smallest = shrink(failing, partial(fails, compare))
                    return Failure(errors[smallest], self._written_out(smallest))
        return None

    def _trials(self, decks: Decks, runs: int) -> Iterator[tuple[Any, Decks | Choices]]:
        yield from [(self._compare, decks)] * runs
        if self._largest[0] and not self._ranks:  # each simulation is a new machine
            yield self._call_twice, self._largest[1]

    def _call_twice(self, draw: Draw) -> None:
        first = _with_versions(self._run(self._answer, draw)[1])
        versions = {path: it._version for path, it in first.items()}
        self._run(self._answer, Draw(tuple(draw.choices)))
        for path, version in versions.items():
            if first[path]._version != version:
                raise DifferenceError(
                    "one call is right, but the next call overwrites its tensors.",
                    "Your code was called twice, each time with new arguments. The second call "
                    f"wrote to the first call's {path}, which the caller may still be using. Do "
                    "not keep a tensor for the next call, such as a buffer in a global variable.",
                )

    def _compare(self, draw: Draw) -> None:
        generator = self._generator
        got, live = self._run(self._answer, draw)
        choices = tuple(draw.choices)
        if choices not in generator.expected:
            try:
                generator.expected[choices] = self._run(self._reference, Draw(choices))[0]
            except Exception as error:
                raise FaultyGeneratorError(f"{error!r}\n\n{self._written_out(choices)}") from error
        assert_same(got, generator.expected[choices], live, close=generator.close)
        if not self._ranks:
            elements = sum(it.numel() for it in _with_versions(live).values())
            self._largest = max(self._largest, (elements, choices))

    @contextmanager
    def _built(self, draw: Draw) -> Iterator[tuple[Arguments, Callable[[], None]]]:
        """The arguments, and a function that waits for the GPU and fails if there was a race."""
        with ExitStack() as stack:
            settle = stack.enter_context(_simulated(self._ranks)) if self._ranks else lambda: None
            torch.default_generator.manual_seed(0)
            try:
                arguments = self._generator.build(draw)
            except Exception as error:
                raise FaultyGeneratorError(repr(error)) from error
            yield arguments, settle

    def _run(self, answer: Any, draw: Draw) -> tuple[Outcome, Arguments]:
        generator, outcome = self._generator, Outcome()
        with self._built(draw) as (arguments, settle):
            settle()
            before = Inventory(arguments, (*generator.changes, *generator.ignoring))
            written = _Written(before.entries, generator)
            settle()
            try:
                results = generator.use(answer, **arguments)
            except Exception as error:
                if generator.raises is None or not isinstance(error, generator.raises):
                    raise
                results = {}
                outcome.facts["the outcome"] = Kind(f"a {generator.raises.__name__}")
            else:
                outcome.facts["the outcome"] = Kind("a normal return")
            settle()
            if answer is self._answer:  # the proofs show that the reference changes nothing
                before.assert_unchanged()
            made = self._promised(entries(results))
            outcome.record({path: it for path, it in made.items() if not path.endswith(".grad")})
            if generator.changes:
                after = self._promised(entries(arguments))
                changed = {
                    path: it for path, it in after.items() if is_under(path, generator.changes)
                }
                outcome.record(changed)
                outcome.facts |= written.facts(changed)
            if generator.sharing:
                outcome.record_sharing(made, self._promised(before.entries))
            if generator.gradients:
                outcome.record(_gradients(made, before.entries))
            return outcome, {**before.entries, **made}

    def _promised(self, found: Arguments) -> Arguments:
        ignoring = self._generator.ignoring
        if not ignoring:
            return found
        return {path: it for path, it in found.items() if not is_under(path, ignoring)}

    def _written_out(self, choices: Choices) -> str:
        with self._built(draw := Draw(choices)) as (arguments, settle):
            settle()
            lines = [*draw.notes, *described(entries(arguments))]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = ["..."]
        return "\n".join(lines)


def _with_versions(found: Arguments) -> dict[str, torch.Tensor]:
    return {path: it for path, it in found.items() if is_plain(it) and not it.is_inference()}


@contextmanager
def _simulated(ranks: int) -> Iterator[Callable[[], None]]:
    from stridewise.checks.streams import assert_no_race, simulated_job  # slow to import

    with simulated_job(ranks) as gpu:

        def settle() -> None:
            assert_no_race(gpu)
            torch.cuda.synchronize()

        yield settle


class _Written:
    """The tensors that the answer may write to: where they were, and what was around them."""

    def __init__(self, found: Arguments, generator: Generator) -> None:
        self._places = {
            path: (thing, Place.of(thing))
            for path, thing in found.items()
            if generator.changes and is_plain(thing) and is_under(path, generator.changes)
        }
        self._around = self._other_cells()

    def _other_cells(self) -> dict[str, list[int]]:
        """For each storage, its bytes, with 0 for those that may be written."""
        storages: dict[torch.UntypedStorage, tuple[str, torch.Tensor]] = {}
        for path, (x, place) in self._places.items():
            if not x.is_cpu or x.nbytes == place.storage.nbytes():
                continue
            if place.storage not in storages:
                whole = torch.empty(0, dtype=torch.uint8).set_(place.storage)
                storages[place.storage] = (path, whole.clone())
            size = place.dtype.itemsize
            strides = (*(stride * size for stride in place.strides), 1)
            copy = storages[place.storage][1]
            copy.as_strided((*place.shape, size), strides, place.offset * size).zero_()
        return {path: copy.tolist() for path, copy in storages.values()}

    def facts(self, changed: Arguments) -> dict[str, object]:
        """Called afterwards. A gradient may be replaced or written: no statement says which."""
        facts: dict[str, object] = {}
        for path, (x, place) in self._places.items():
            if path in changed and not path.endswith(".grad"):
                stayed = changed[path] is x and Place.of(x) == place
                facts[f"after the call, {path}"] = Kind(
                    "in the memory that it had"
                    if stayed
                    else "in other memory, or in another shape"
                )
                facts[f"{path}.requires_grad"] = x.requires_grad
        for path, cells in self._other_cells().items():
            if cells != self._around.get(path, cells):
                sentence = f"Your code wrote to cells of the storage that are not part of {path}."
                raise BrokenRuleError(Rule.NOTHING_ELSE_CHANGES, sentence)
        return facts


def _gradients(results: Arguments, inputs: Arguments) -> Arguments:
    """Whether each result has a graph, and what a backward pass gives each input."""
    outputs = {path: it for path, it in results.items() if is_plain(it) and ".grad" not in path}
    facts: Arguments = {f"{path}.requires_grad": it.requires_grad for path, it in outputs.items()}
    sources = {path: it for path, it in inputs.items() if is_plain(it) and it.requires_grad}
    ends = [it for it in outputs.values() if it.requires_grad]
    if ends and sources:
        weights = [(torch.arange(it.numel()) % 5 + 1).view(it.shape).to(it) for it in ends]
        found = torch.autograd.grad(ends, list(sources.values()), weights, materialize_grads=True)
        facts |= {f"the gradient of {path}": it for path, it in zip(sources, found, strict=True)}
    return facts
