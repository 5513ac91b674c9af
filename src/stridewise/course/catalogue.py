"""The lessons and their exercises, read from the lessons' front matter."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import yaml

from stridewise.course import times
from stridewise.course.answers import CapstoneFile, Solution, SolutionFile
from stridewise.course.errors import CourseError

_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n+", re.DOTALL)
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the first is ten times as fast
_TITLE = re.compile(r"^# (.+)$", re.MULTILINE)


def split_front_matter(text: str) -> tuple[str, str]:
    match = _FRONT_MATTER.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)


@dataclass(frozen=True)
class Lesson:
    path: Path
    title: str
    part: str
    needs: tuple[str, ...]
    exercise_ids: tuple[str, ...]
    has_capstones: bool  # its exercises are whole programs, with planted bugs
    is_private: bool = False  # a folder of a teacher's pack; `path` then names no file

    @classmethod
    def read(cls, path: Path) -> "Lesson":
        header, body = split_front_matter(path.read_text(encoding="utf-8"))
        try:
            fields = yaml.load(header, _SAFE_LOADER)
            [title, *_] = _TITLE.findall(body)
            needs, exercises = tuple(fields["needs"]), tuple(fields["exercises"])
            return cls(
                path, title, fields["part"], needs, exercises, fields.get("capstones", False)
            )
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise CourseError(
                f"{path} must start with front matter that gives part, needs and "
                f"exercises, and then a '# Title' ({type(error).__name__}: {error})."
            ) from None

    @classmethod
    def of_a_pack(cls, pack: Path) -> list["Lesson"]:
        """One for each folder of solutions. Capstones are recognised by their checks."""
        lessons = []
        for folder in sorted(it for it in pack.glob("solutions/*") if it.is_dir()):
            names = tuple(it.stem for it in sorted(folder.glob("[!._]*.py")))
            checks = [pack / "tests/grading" / folder.name / f"test_{it}.py" for it in names]
            if missing := next((it for it in checks if not it.is_file()), None):
                raise CourseError(f"{missing} is missing. Each solution needs a file of checks.")
            kinds = {b"\n@symptom" in it.read_bytes() for it in checks}
            if len(kinds) > 1:
                raise CourseError(f"{folder} has capstones and other exercises. Use two folders.")
            if names:
                path = pack.resolve() / "lessons" / f"{folder.name}.md"
                lessons.append(cls(path, folder.name, "", (), names, kinds.pop(), True))
        if not lessons:
            raise CourseError(
                f"{pack} is not a pack: it has no solutions/FOLDER/EXERCISE.py. "
                "Name the folder that has solutions/ and tests/ in it."
            )
        return lessons

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def number(self) -> int:
        return -1 if self.is_private else int(self.id[:2])

    @property
    def label(self) -> str:
        return self.title if self.is_private else f"Lesson {self.number}, {self.title}"

    @cached_property
    def minutes(self) -> int:
        """To read it, and to solve its exercises."""
        solving = sum(times.minutes_to_solve(exercise.solution) for exercise in self.exercises)
        return times.rounded(times.minutes_to_read(self.path.read_text("utf-8")) + solving)

    @cached_property
    def exercises(self) -> list["Exercise"]:
        return [Exercise(name, self) for name in self.exercise_ids]


@dataclass(frozen=True)
class Exercise:
    id: str
    lesson: Lesson

    @property
    def relative_path(self) -> Path:
        """Where the learner's file is, in any workspace."""
        return Path("exercises", self.lesson.id, f"{self.id}.py")

    @property
    def solution_path(self) -> Path:
        return self.lesson.path.parents[1] / "solutions" / self.lesson.id / f"{self.id}.py"

    @property
    def checks_path(self) -> Path:
        return self.lesson.path.parents[1] / "tests/grading" / self.lesson.id / f"test_{self.id}.py"

    @cached_property
    def solution(self) -> Solution:
        return (CapstoneFile if self.lesson.has_capstones else SolutionFile)(self.solution_path)

    @property
    def hints(self) -> list[str]:
        """Parsed, not imported: the checks import torch, and a hint should come at once."""
        for node in ast.parse(self.checks_path.read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "HINTS":
                return list(ast.literal_eval(node.value))
        raise CourseError(f"{self.checks_path} has no HINTS list. Add one with three hints.")


class Course:
    def __init__(self, root: Path, packs: Iterable[Path] = ()) -> None:
        self.root, self.packs = root, list(dict.fromkeys(it.resolve() for it in packs))
        self.lessons = [Lesson.read(path) for path in sorted(root.glob("lessons/[0-9][0-9]_*.md"))]
        self.lessons += [it for pack in self.packs for it in Lesson.of_a_pack(pack)]
        self.exercises: dict[str, Exercise] = {}
        for exercise in (exercise for lesson in self.lessons for exercise in lesson.exercises):
            if self.exercises.setdefault(exercise.id, exercise) is not exercise:
                raise CourseError(f"Two exercises have the id {exercise.id}. Rename one.")

    def exercise(self, id_or_path: str) -> Exercise:
        """Find an exercise by its id, or by the path of its file, solution or checks."""
        stem = re.split(r"[\\/]", id_or_path.rstrip("\\/"))[-1].removesuffix(".py")
        for name in (stem, stem.removeprefix("test_")):
            if name in self.exercises:
                return self.exercises[name]
        for lesson in self.lessons:
            if lesson.id == stem:
                names = ", ".join(lesson.exercise_ids)
                raise CourseError(f"{stem} is a lesson. Name one of its exercises: {names}.")
        from difflib import get_close_matches  # slow to import, and only a typo needs it

        [nearest] = get_close_matches(stem, self.exercises, n=1, cutoff=0)
        raise CourseError(f"There is no exercise {id_or_path!r}. Did you mean {nearest}?")


@cache
def load_course() -> Course:
    return Course(course_root())


def course_root() -> Path:
    """A wheel carries the course inside the package; a checkout has it at the top."""
    package = Path(__file__).resolve().parents[1]
    for root in (package / "_course", package.parents[1]):
        if (root / "lessons").is_dir():
            return root
    raise CourseError(f"The lessons are missing from {package}. Install stridewise again.")
