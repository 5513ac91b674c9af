"""Writes the two files of a new exercise. They are a small exercise that passes every proof."""

import keyword
import re
from pathlib import Path

from stridewise.course.catalogue import Course
from stridewise.course.errors import CourseError
from stridewise.course.files import write_atomically

PLACEHOLDER = "TODO"
_SOLUTION = '''\
"""TODO: one line that says what to write.

TODO: what the function is for, and what it must do to memory. This example returns a copy of `x`.

>>> x = torch.ones(2)
>>> result = NAME(x)
>>> x[0] = 9
>>> result
tensor([1., 1.])

Also checked:
- TODO: at most six short items.
"""

import torch

from stridewise.course import also_right, mistake


def NAME(x: torch.Tensor) -> torch.Tensor:
    """TODO: why this answer is right."""
    return x.clone()


@also_right
def fill_a_new_tensor(x: torch.Tensor) -> torch.Tensor:
    """TODO: a right answer that is built in another way."""
    return x.new_empty(x.shape).copy_(x)


@mistake(caught_by="test_the_values_are_right")
def forget_the_values(x: torch.Tensor) -> torch.Tensor:
    """TODO: why this answer looks right, and why it is wrong."""
    return torch.zeros_like(x)


@mistake(caught_by="test_the_result_has_its_own_memory")
def make_it_contiguous(x: torch.Tensor) -> torch.Tensor:
    """TODO: a second mistake."""
    return x.contiguous()


@mistake(caught_by="test_the_result_has_its_own_memory")
def detach_it(x: torch.Tensor) -> torch.Tensor:
    """TODO: a third mistake."""
    return x.detach()
'''
_CHECKS = '''\
from stridewise.checks import assert_independent, assert_values, every_layout, generator

HINTS = [
    "TODO: a plain question, or a section of the lesson.",
    "TODO: the idea.",
    "TODO: nearly the answer.",
]


@every_layout
def test_the_values_are_right(NAME, x):
    """TODO: a headline that is true of every answer that fails here.

    TODO: the idea behind this check.
    """
    assert_values(NAME(x), x)


@every_layout
def test_the_result_has_its_own_memory(NAME, x):
    """TODO: the values are right, but the memory is not.

    TODO: the idea behind this check.
    """
    assert_independent(result=NAME(x), x=x)


@generator(sharing=True)
def inputs(draw):
    return {"x": draw.tensor()}
'''


def add_exercise(course: Course, lesson_id: str, name: str) -> list[Path]:
    """Also adds it to the end of the lesson's list. Returns the files to edit."""
    lesson = next((lesson for lesson in course.lessons if lesson.id == lesson_id), None)
    if lesson is None:
        raise CourseError(f"There is no lessons/{lesson_id}.md. Write its front matter first.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or keyword.iskeyword(name):
        raise CourseError(f"{name!r} cannot be an id. Give a function's name, such as own_copy.")
    files = {
        course.root / "solutions" / lesson.id / f"{name}.py": _SOLUTION,
        course.root / "tests/grading" / lesson.id / f"test_{name}.py": _CHECKS,
    }
    if name in course.exercises or any(map(Path.exists, files)):
        raise CourseError(f"An exercise {name} exists already. Choose another id.")
    listed = f"exercises: [{', '.join([*lesson.exercise_ids, name])}]"
    text, found = re.subn(
        r"(?m)^exercises: \[[^\]]*\]", listed, lesson.path.read_text("utf-8"), count=1
    )
    if not found:
        raise CourseError(f"Write the list in {lesson.path} on one line, as `exercises: [a, b]`.")
    for path, skeleton in files.items():
        write_atomically(path, skeleton.replace("NAME", name).encode())
    write_atomically(lesson.path, text.encode())
    return list(files)
