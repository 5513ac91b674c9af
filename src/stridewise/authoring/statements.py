"""Checks an exercise's statement: that it has each part, and that its example is true."""

import doctest
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from stridewise.checks.streams import assert_no_race, simulated_job
from stridewise.course.answers import Answer
from stridewise.course.catalogue import Exercise
from stridewise.cuda.adapter.gpu_use import requiring_gpu_work
from stridewise.grading.check_files import load_checks
from stridewise.grading.global_state import restored_afterwards

_MOST_OPENING_WORDS = 65
_MOST_ITEMS = 6
_LIST = "\n\nAlso checked:"


def missing_parts(exercise: Exercise) -> list[str]:
    statement, name = exercise.solution.statement, exercise.solution.name
    opening = statement.partition(">>>")[0]
    examples = doctest.DocTestParser().get_examples(statement)
    items = re.findall(r"^- ", statement.partition(_LIST)[2], re.MULTILINE)
    needs = {
        "a summary line, and then what the function is for": "\n\n" in opening.strip(),
        f"at most {_MOST_OPENING_WORDS} words before its example": (
            len(opening.split()) <= _MOST_OPENING_WORDS
        ),
        "a >>> example that uses the answer, and shows some output": (
            any(it.want for it in examples) and any((name or "") in it.source for it in examples)
        ),
    }
    if not exercise.lesson.has_capstones:
        needs[f"'Also checked:' after its example, with at most {_MOST_ITEMS} items"] = (
            _LIST in statement and len(items) <= _MOST_ITEMS
        )
    return [need for need, met in needs.items() if not met]


def example_failures(exercise: Exercise, answer: Answer) -> str:
    """What doctest says of the example with this answer; nothing if the example is true."""
    report: list[str] = []
    try:
        with restored_afterwards(), _on_its_device(exercise):
            statement, names = exercise.solution.statement, _names_for(exercise, answer)
            example = doctest.DocTestParser().get_doctest(statement, names, exercise.id, None, 0)
            doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    except AssertionError as race:
        report.append(str(race))
    finally:
        sys.modules.pop(exercise.id, None)
    return "".join(report)


@contextmanager
def _on_its_device(exercise: Exercise) -> Iterator[None]:
    if ranks := load_checks(exercise.checks_path).ranks:
        with simulated_job(ranks) as gpu, requiring_gpu_work("prove"):
            yield
            assert_no_race(gpu)
    else:
        yield


def _names_for(exercise: Exercise, answer: Answer) -> dict[str, Any]:
    """The example may use only what the learner's file has: the starter's names."""
    module = sys.modules[exercise.id] = ModuleType(exercise.id)
    exec(answer.source, vars(module))
    name = exercise.solution.name
    if name is None:
        return dict(vars(module))
    starter: dict[str, Any] = {"__name__": exercise.id}
    exec(exercise.solution.starter, starter)
    return {given: getattr(module, given, value) for given, value in starter.items()}
