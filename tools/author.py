"""For authors: prove exercises, write their starters and transcripts, and run their lessons.

.venv/bin/python tools/author.py --new 04_views_and_copies my_exercise
.venv/bin/python tools/author.py own_copy       one exercise
.venv/bin/python tools/author.py 01_identity    a lesson's exercises; prints the lesson as it ran
.venv/bin/python tools/author.py                every exercise
.venv/bin/python tools/author.py --check        only check that the starters are fresh
"""

import argparse
import sys
from pathlib import Path
from textwrap import indent

import torch

from stridewise.authoring.proofs import prove
from stridewise.authoring.skeletons import add_exercise
from stridewise.course.catalogue import Course, Exercise, load_course
from stridewise.course.errors import CourseError
from stridewise.course.files import write_atomically
from stridewise.course.workspace import Workspace
from stridewise.site.build import Builder
from stridewise.site.source import LessonError

_THOROUGHNESS = 10  # right answers get this many times the generated inputs that a learner's get


def refresh(exercise: Exercise, workspace: Workspace) -> list[str]:
    proof = prove(exercise, _THOROUGHNESS)
    transcript = Path("tests/course/transcripts", f"{exercise.id}.txt")
    write_atomically(workspace.root / transcript, proof.transcript.encode())
    backup = workspace.reset(exercise)
    print(f"{exercise.id}: read {transcript}" + (f"; the old file is {backup}" if backup else ""))
    return proof.problems


def print_page(course: Course, path: Path) -> list[str]:
    """Prose and outputs together, to check that each sentence agrees with its cell."""
    builder = Builder(course, course.root / ".stridewise" / "cache")
    problems = []
    for cell in builder.run(path, builder.source(path)):
        if isinstance(cell, str):
            print(cell, end="\n\n")
            continue
        print(indent(cell.code.source, ">>> ", lambda _: True))
        for output in cell.outputs:
            data = output.get("data", {})
            text = output.get("text") or data.get("text/markdown") or data.get("text/plain")
            print((text or f"{output['ename']}: {output['evalue']}").rstrip())
        print()
        problems += [cell.problem] if cell.problem else []
    return problems


def stale_starters(workspace: Workspace) -> list[str]:
    known = {workspace.path(exercise) for exercise in workspace.course.exercises.values()}
    strays = sorted(set(workspace.root.glob("exercises/*/*.py")) - known)
    return [f"{path} is in no lesson. Delete it, or list it." for path in strays] + [
        f"{exercise.relative_path} is not the starter. Run tools/author.py {exercise.id}"
        for exercise in workspace.course.exercises.values()
        if workspace.read(exercise) != exercise.solution.starter.encode()
    ]


def author(names: list[str], workspace: Workspace) -> list[str]:
    course = workspace.course
    pages = {path.stem: path for path in (course.root / "lessons").rglob("*.md")}
    problems = []
    for name in names or course.exercises:
        if name in pages:
            problems += print_page(course, pages[name])
            exercises = [it for it in course.exercises.values() if it.lesson.id == name]
        else:
            exercises = [course.exercise(name)]
        for exercise in exercises:
            problems += refresh(exercise, workspace)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="an exercise, lesson or page")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--new", nargs=2, metavar=("LESSON", "ID"), help="write two skeletons")
    options = parser.parse_args()
    torch.set_num_threads(1)  # as in the worker
    try:
        course = load_course()
        if options.new:
            print("Edit these files:", *add_exercise(course, *options.new), sep="\n  ")
            print(f"Then run: tools/author.py {options.new[1]}")
            return 0
        workspace = Workspace(course.root, course)
        problems = stale_starters(workspace) if options.check else author(options.names, workspace)
    except (CourseError, LessonError) as error:
        problems = [str(error)]
    for problem in problems:
        print(f"\nPROBLEM: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
