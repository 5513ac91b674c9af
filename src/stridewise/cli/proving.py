"""`stridewise prove`: prove a teacher's private pack, and write its starters."""

import sys
import traceback
from pathlib import Path

from stridewise._text.words import count, plain
from stridewise.course.catalogue import Course, Exercise, course_root
from stridewise.course.commands import command, shown_path
from stridewise.course.errors import CourseError
from stridewise.course.files import keep_copy, write_atomically

_THOROUGHNESS = 10  # right answers get this many times the generated inputs that a student's get


def prove(pack: Path) -> int:
    course = Course(course_root(), [pack])
    exercises = [it for it in course.exercises.values() if it.lesson.is_private]
    failed = 0
    for exercise in exercises:
        problems = _prove(exercise, pack)
        print(f"{exercise.id}: {'not proved' if problems else 'proved'}", flush=True)
        for problem in problems:
            print(f"\n{plain(problem)}\n", file=sys.stderr, flush=True)
        failed += bool(problems)
    if failed:
        print(f"\nNot proved: {count(failed, 'exercise')}. Fix the problems, and run this again.")
        return 1
    print(f"\nRead what a student would be told: {shown_path(pack / 'transcripts')}")
    print(f"Hand out this folder, and nothing else: {shown_path(pack / 'exercises')}")
    print(f"To grade: {command('grade', 'SUBMISSION', '--with', pack)}")
    return 0


def _prove(exercise: Exercise, pack: Path) -> list[str]:
    import torch

    from stridewise.authoring import proofs

    torch.set_num_threads(1)  # as in the worker
    try:
        proof = proofs.prove(exercise, _THOROUGHNESS)
    except CourseError as error:
        return [str(error)]
    except Exception as error:  # the teacher's files are code, and may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [it for it in frames if str(pack.resolve()) in it.filename]
        return ["".join([*traceback.format_list(theirs), *traceback.format_exception_only(error)])]
    write_atomically(pack / "transcripts" / f"{exercise.id}.txt", proof.transcript.encode())
    if not proof.problems:
        _write_starter(exercise, pack)
    return proof.problems


def _write_starter(exercise: Exercise, pack: Path) -> None:
    """The teacher may have tried an answer in it. The backup is outside what is handed out."""
    path, starter = pack / exercise.relative_path, exercise.solution.starter.encode()
    if path.is_file() and path.read_bytes() != starter:
        backup = keep_copy(path, pack / ".stridewise" / "backups")
        print(f"{exercise.id}: the old starter is now {shown_path(backup)}")
    write_atomically(path, starter)
