"""A right answer from a notebook goes into the workspace, where every command looks for it."""

from contextlib import suppress
from pathlib import Path

from stridewise.course.catalogue import Exercise, load_course
from stridewise.course.errors import CourseError
from stridewise.course.workspace import Workspace

LOADING_LINE = "%load_ext stridewise"


def keep_answer(exercise: Exercise, cell: str, folders: list[Path]) -> str:
    """Returns what to tell the learner, which is nothing if no folder is inside a workspace."""
    for folder in folders:
        with suppress(OSError):  # the folder has been deleted
            start = folder.resolve()
            if workspace := Workspace.first_of([start, *start.parents], load_course()):
                return _keep_in(workspace, exercise, cell.lstrip("\n").encode())
    return ""


def _keep_in(workspace: Workspace, exercise: Exercise, source: bytes) -> str:
    name = exercise.relative_path.as_posix()
    try:
        if workspace.is_solved(exercise) and workspace.read(exercise) != source:
            return f"{name} already has a right answer of yours, so that file was not changed."
        backup = workspace.replace(exercise, source)
        workspace.record(exercise, source, solved=True)
    except (OSError, CourseError) as error:
        return (
            f"This answer does not count in your progress yet, because it could not be saved in "
            f"{name}: {error}\nWhen you have mended that, run this cell again."
        )
    said = [f"Your answer is saved in {name}."]
    if backup:
        said.append(f"Your earlier version is now {backup.relative_to(workspace.root).as_posix()}.")
    return " ".join([*said, workspace.progress.warning or "It counts in your progress."])
