"""The proofs that an exercise's checks judge answers rightly, and their transcript."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import NamedTuple

from stridewise.authoring.skeletons import PLACEHOLDER
from stridewise.authoring.statements import example_failures, missing_parts
from stridewise.course.answers import Answer, CapstoneFile
from stridewise.course.catalogue import Exercise
from stridewise.grading.attempt import grade
from stridewise.grading.check_files import load_checks

_FEWEST_MISTAKES = 3
_FEWEST_BUGS = 4
_HINTS = 3


@dataclass(frozen=True)
class Proof:
    problems: list[str]
    transcript: str  # every diagnosis, so that a change of wording shows in a diff


class _Run(NamedTuple):
    name: str
    source: str
    caught_by: str | None
    is_transcribed: bool = True


def prove(exercise: Exercise, thoroughness: int = 1) -> Proof:
    solution, file = exercise.solution, load_checks(exercise.checks_path)
    checks = file.checks
    answers = [solution.reference, *solution.others]
    mistakes = [answer for answer in answers if answer.caught_by]
    needs = {
        "an answer marked @also_right": len(answers) - len(mistakes) >= 2,
        f"{_FEWEST_MISTAKES} answers marked @mistake": len(mistakes) >= _FEWEST_MISTAKES,
        "answers that all differ": len({answer.source for answer in answers}) == len(answers),
        "a reason, as a docstring, for every answer": all(answer.reason for answer in answers),
        "a @generator": bool(file.generators),
        "a docstring for every check": all(check.headline for check in checks),
    }
    if not exercise.lesson.is_private:  # a student could not ask for those
        texts = (path.read_text("utf-8") for path in (exercise.solution_path, exercise.checks_path))
        needs[f"its own words in place of each {PLACEHOLDER}"] = f"{PLACEHOLDER}:" not in "".join(
            texts
        )
        needs[f"{_HINTS} different hints"] = len(set(filter(None, exercise.hints))) == _HINTS
    runs = [_Run(answer.name, answer.source, answer.caught_by) for answer in answers]
    if isinstance(solution, CapstoneFile):
        bugs = [answer for answer in answers if answer.is_starter]
        symptoms = [check.name for check in checks if check.is_symptom]
        one_each = len(bugs) >= _FEWEST_BUGS and [bug.caught_by for bug in bugs] == symptoms
        needs[f"{_FEWEST_BUGS} or more planted bugs: one for each @symptom, in order"] = one_each
        runs = [_Run("the starter", solution.starter, ", ".join(symptoms)), *runs]
        runs += [_mended_alone(solution, bug, bugs) for bug in bugs]
    elif not any(answer.is_starter for answer in answers):
        runs.insert(0, _Run("the starter", solution.starter, checks[0].name))
    problems = [f"{exercise.id} needs {need}." for need, met in needs.items() if not met]
    problems += [f"The statement of {exercise.id} needs {it}." for it in missing_parts(exercise)]
    for answer in answers:
        if answer.caught_by is None and (failures := example_failures(exercise, answer)):
            problems.append(f"The example of {exercise.id} is false of {answer.name}:\n{failures}")

    entries = []
    for name, source, caught_by, is_transcribed in runs:
        with redirect_stdout(io.StringIO()):  # a print is one of the known mistakes
            verdict = grade(
                exercise, source.encode(), thoroughness=1 if caught_by else thoroughness
            )
        if verdict.is_error:  # every other answer would meet the same fault
            return Proof([verdict.diagnosis(exercise)], "")
        if verdict.solved != (caught_by is None) or verdict.check != (caught_by or ""):
            expected = f"fail at {caught_by}" if caught_by else "pass"
            outcome = "passed" if verdict.solved else f"failed at {verdict.check or 'import'}"
            problems.append(
                f"{name} should {expected}, but {outcome}:\n{verdict.diagnosis(exercise)}"
            )
        if is_transcribed and not verdict.solved:
            entries.append(f"=== {name} ({verdict.check})\n\n{verdict.diagnosis(exercise)}\n")
    return Proof(problems, "\n".join(entries))


def _mended_alone(solution: CapstoneFile, mended: Answer, bugs: list[Answer]) -> _Run:
    """Mending one bug must end its own symptom and no other, or the verdict's count misleads."""
    left = [bug for bug in bugs if bug is not mended]
    source = solution.with_bugs([bug.name for bug in left])
    symptoms = ", ".join(str(bug.caught_by) for bug in left)
    return _Run(f"the starter without {mended.name}", source, symptoms, is_transcribed=False)
