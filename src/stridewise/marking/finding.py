"""Finds the answer to each exercise in a submission, and says what it had to guess."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path, PurePosixPath

from stridewise._text.words import count, listing
from stridewise.course.catalogue import Course, Exercise
from stridewise.course.strays import exercise_meant
from stridewise.course.text import decode, same_code
from stridewise.marking.files import File, UnusableError, files_of, is_a_given_starter
from stridewise.marking.notebooks import Cell, cells_of, with_what_it_needs

_MOST_LISTED = 6
_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
# A student may hand in a whole clone. These parts of it are the course's, and hold its answers.
_OF_THE_COURSE = {"solutions", "tests", "lessons", "src", "docs", "tools", "trials", "benchmarks"}
_OF_THE_COURSE |= {"site", "examples", "course.py", "mkdocs.yml", "mkdocs_hook.py", "LICENSE"}
_OF_THE_COURSE |= {"README.md", "pyproject.toml", "requirements.txt", "requirements-dev.txt"}
_UPLOADED_AGAIN = re.compile(r"(\w+?)(?:-\d+| ?\(\d+\))\.py")
_A_SOLUTION_FILE = re.compile(rb"^@(also_right|mistake)\b", re.MULTILINE)


class Fit(IntEnum):
    """How sure we are that this is the answer. The highest is graded."""

    IN_ANOTHER_ANSWER = -1
    DEFINES_IT = 0
    EXERCISE_CELL = 1
    SIMILAR_NAME = 2
    RIGHT_NAME = 3
    RIGHT_FOLDER = 4
    RIGHT_PATH = 5


@dataclass(frozen=True)
class Answer:
    where: str  # in the submission
    file: PurePosixPath
    source: bytes
    fit: Fit
    cell: bytes | None = None  # in a notebook: the source without what it needs from other cells


@dataclass
class Found:
    answers: dict[Exercise, Answer] = field(default_factory=dict)
    remarks: dict[Exercise, str] = field(default_factory=dict)  # how each guess was made
    problems: list[str] = field(default_factory=list)


def find_answers(
    submission: Path, course: Course, wanted: Iterable[Exercise], student: str | None = None
) -> Found:
    found, candidates = Found(), defaultdict[Exercise, list[Answer]](list)
    files = _without_the_course(list(files_of(submission, found.problems, student)), course)
    given = {it.name.stem: it.content for it in files if is_a_given_starter(it.name)}
    unused = []
    for file in (it for it in files if not is_a_given_starter(it.name)):
        in_it = list(_answers_in(file, course, found.problems))
        unused += [] if in_it else [str(file.name)]
        for exercise, answer in in_it:
            candidates[exercise].append(answer)
    if not candidates and (student or not (submission / "exercises").is_dir()):
        nothing = "It has no exercises folder, and none of its files looks like an answer."
        raise UnusableError(" ".join([*found.problems, nothing, *_not_used(unused)]))
    for exercise in wanted:
        starters = [exercise.solution.starter, decode(given.get(exercise.id) or b"")]
        work = [it for it in candidates[exercise] if not _is_untouched(it, starters)]
        if work:
            _choose(exercise, work, found)
    found.problems += [*_guesses(found), *_not_used(unused)]
    return found


def _without_the_course(files: list[File], course: Course) -> list[File]:
    names = {it.name for it in files}
    clones = [
        it.parent for it in names if it.name == "course.py" and _has_a_course(it.parent, names)
    ]
    clones += [it.parent for it in names if it.name == "mkdocs_hook.py"]
    theirs = [clone / part for clone in clones for part in _OF_THE_COURSE]
    solutions = [
        clone / part
        for clone in clones
        for part in ("solutions", "examples", "src/stridewise", "site")
    ]

    def is_the_courses(name: PurePosixPath) -> bool:
        is_named_as_an_answer = name.suffix == ".py" and name.stem in course.exercises
        return any(map(name.is_relative_to, solutions if is_named_as_an_answer else theirs))

    return [it for it in files if not is_the_courses(it.name)]


def _has_a_course(folder: PurePosixPath, names: set[PurePosixPath]) -> bool:
    """A student may have a file of their own that is called course.py."""
    return folder / "mkdocs.yml" in names or any(
        it.parent.parent == folder / "solutions" for it in names
    )


def _is_untouched(answer: Answer, starters: list[str]) -> bool:
    return any(it and same_code(answer.cell or answer.source, it) for it in starters)


def _answers_in(
    file: File, course: Course, problems: list[str]
) -> Iterator[tuple[Exercise, Answer]]:
    name, content = file
    if content is None:
        return
    if name.suffix.lower() == ".ipynb":
        yield from _answers_in_a_notebook(name, content, course, problems)
        return
    for exercise, fit in _answered_by(name, content, course):
        yield exercise, Answer(str(name), name, content, fit)


def _answered_by(
    name: PurePosixPath, content: bytes, course: Course
) -> Iterator[tuple[Exercise, Fit]]:
    named, fit = _by_name(name, course)
    if fit < Fit.RIGHT_PATH and _A_SOLUTION_FILE.search(content):
        return
    if named is not None:
        yield named, fit
        yield from _also_defined(named, decode(content), course)
    elif ".py" in name.name.lower():
        yield from ((it, Fit.DEFINES_IT) for it in _defined_in(decode(content), course))


def _also_defined(named: Exercise, text: str, course: Course) -> Iterator[tuple[Exercise, Fit]]:
    """Two answers in one file. What the starter defines is not the student's work."""
    if others := [it for it in _defined_in(text, course) if it != named]:
        given = _defined_in(named.solution.starter, course)
        yield from ((it, Fit.IN_ANOTHER_ANSWER) for it in others if it not in given)


def _answers_in_a_notebook(
    name: PurePosixPath, content: bytes, course: Course, problems: list[str]
) -> Iterator[tuple[Exercise, Answer]]:
    try:
        cells = cells_of(content)
    except ValueError:
        problems.append(f"The notebook {name} is damaged or too large.")
        return
    first_exercise = min((it.number for it in cells if it.exercise in course.exercises), default=0)
    for cell in cells:
        answered, where = list(_answered_in(cell, course)), f"{name}, cell {cell.number}"
        if cell.number < first_exercise and not cell.file:
            # A lesson's own cell may define a function that has an exercise's name.
            answered = [] if answered and _is_from_a_lesson(cell, course) else answered
        source = with_what_it_needs(cell, cells) if answered else ""
        own, whole = (it.encode(errors="replace") for it in (cell.source, source))
        yield from ((it, Answer(where, name, whole, fit, own)) for it, fit in answered)


def _is_from_a_lesson(cell: Cell, course: Course) -> bool:
    pages = (it.path for it in course.lessons if not it.is_private)
    return any(cell.source.strip() in page.read_text("utf-8") for page in pages)


def _answered_in(cell: Cell, course: Course) -> Iterator[tuple[Exercise, Fit]]:
    if cell.file:
        found = _answered_by(PurePosixPath(cell.file), cell.source.encode(errors="replace"), course)
        yield from ((it, min(fit, Fit.EXERCISE_CELL)) for it, fit in found)
    elif named := course.exercises.get(cell.exercise):
        yield named, Fit.EXERCISE_CELL
        yield from _also_defined(named, cell.source, course)
    else:
        yield from ((it, Fit.DEFINES_IT) for it in _defined_in(cell.source, course))


def _by_name(name: PurePosixPath, course: Course) -> tuple[Exercise | None, Fit]:
    if name.suffix == ".py" and (exercise := course.exercises.get(name.stem)):
        if name == PurePosixPath(exercise.relative_path.as_posix()):
            return exercise, Fit.RIGHT_PATH
        is_in_its_lesson = name.parent.name.lower() == exercise.lesson.id.lower()
        return exercise, Fit.RIGHT_FOLDER if is_in_its_lesson else Fit.RIGHT_NAME
    again = _UPLOADED_AGAIN.fullmatch(name.name)
    if again and again[1] in course.exercises:
        return course.exercises[again[1]], Fit.RIGHT_NAME
    # A learning platform puts the student's name and some numbers in front of the file's name.
    starts = [0, *(it.end() for it in re.finditer(r"\d[_ -]+", name.name))]
    meant = (exercise_meant(name.name[start:], course.exercises) for start in starts)
    return next(filter(None, meant), None), Fit.SIMILAR_NAME


def _defined_in(text: str, course: Course) -> list[Exercise]:
    names = set(_DEFINITION.findall(text))
    return [
        exercise
        for key, exercise in course.exercises.items()
        if not exercise.lesson.has_capstones and names & {key, key.title().replace("_", "")}
    ]


def _choose(exercise: Exercise, work: list[Answer], found: Found) -> None:
    """Never the one that passes: a student could then hand in many guesses."""

    def rank(answer: Answer) -> tuple[Fit, list[int], str]:
        return answer.fit, list(map(int, re.findall(r"\d{1,18}", answer.where))), answer.where

    chosen = found.answers[exercise] = max(work, key=rank)
    # An answer in its own file is no rival of a helper with that name in another exercise's file.
    work = [it for it in work if it.fit > Fit.IN_ANOTHER_ANSWER or chosen.fit is it.fit]
    if rivals := [it.where for it in work if decode(it.source) != decode(chosen.source)]:
        found.remarks[exercise] = (
            f"{exercise.id} is ambiguous: {chosen.where} was graded, and not {_some(rivals)}."
        )
        found.problems.append(found.remarks[exercise])
    elif chosen.fit < Fit.RIGHT_PATH:
        found.remarks[exercise] = f"The answer to {exercise.id} was taken from {chosen.where}."


def _guesses(found: Found) -> Iterator[str]:
    """A whole tree that is in the wrong place takes one sentence."""
    trees: defaultdict[PurePosixPath, int] = defaultdict(int)
    singles = []
    for exercise, answer in found.answers.items():
        if answer.fit is Fit.RIGHT_FOLDER and answer.file.parent.name == exercise.lesson.id:
            trees[answer.file.parents[1]] += 1
        elif answer.fit < Fit.RIGHT_PATH:
            singles.append(f"{exercise.id} from {answer.where}")
    for folder, number in trees.items():
        place = f"{folder}/" if folder.parts else "the top folder"
        yield f"Guessed: {place} stands for exercises/, with {count(number, 'answer')}."
    if singles:
        yield f"Guessed, because the path is not the usual one: {_some(singles, '; ')}."


def _not_used(names: list[str]) -> list[str]:
    return [f"Not used: {_some(names)}."] if names else []


def _some(items: list[str], separator: str = "") -> str:
    shown = items[:_MOST_LISTED]
    if len(items) > _MOST_LISTED:
        shown.append(f"{len(items) - _MOST_LISTED} more")
    return separator.join(shown) if separator else listing(shown)
