"""`stridewise python` and `stridewise notebook`: where a reader runs the code of a lesson."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

from stridewise._text.words import plain
from stridewise.course.catalogue import Course, Lesson, load_course
from stridewise.course.commands import command, shown_path
from stridewise.course.errors import CourseError
from stridewise.course.files import write_atomically
from stridewise.course.shell import command_line
from stridewise.course.workspace import Workspace


def python(arguments: list[str]) -> int:
    """IPython, because Python's own prompt cannot take a pasted block that has an empty line."""
    if arguments and arguments[0].endswith(".py"):
        arguments = [str(_script(arguments[0])), *arguments[1:]]
    prompt = ["-m", "IPython", "--no-banner"] if sys.stdin.isatty() else []
    return _hand_over([sys.executable, *(arguments or prompt)])


def _script(name: str) -> Path:
    if (path := Path(name).expanduser()).exists():  # the shells of Windows do not expand ~
        return path
    raise CourseError(
        f"There is no file {plain(str(path.absolute()))}. Give the path at which your browser "
        f"saved the script. That is usually: {command('python')} ~/Downloads/{plain(path.name)}"
    )


def notebook(name: str | None, options: list[str]) -> int:
    from stridewise.site.build import Builder

    workspace = Workspace.around(Path.cwd(), load_course())
    lesson = _lesson(name, workspace)
    if importlib.util.find_spec("jupyterlab") is None:
        install = command_line(sys.executable, "-m", "pip", "install", "jupyterlab")
        raise CourseError(f"This needs JupyterLab, which is not installed. Run: {install}")
    path = workspace.root / "notebooks" / f"{lesson.id}.ipynb"
    if path.exists():
        print(f"Opening your {shown_path(path)}. For a new copy, rename or delete that file.")
    else:
        print(f"Making {shown_path(path)}", flush=True)
        builder = Builder(workspace.course, workspace.private / "cache", for_a_learner=True)
        page = builder.build(lesson.path)
        if path.name not in page.downloads:
            raise CourseError(f"The lesson could not be run: {page.problems[0]}")
        write_atomically(path, page.downloads[path.name].encode())
    # A kernel of the user's own that is called "python3" must not take the place of this Python's.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    return _hand_over([sys.executable, "-m", "jupyterlab", str(path), *options])


def _lesson(name: str | None, workspace: Workspace) -> Lesson:
    course: Course = workspace.course
    if name is None:
        current = workspace.current(workspace.standings())
        return current.lesson if current else course.lessons[0]
    for lesson in course.lessons:
        if Path(name).stem in (lesson.id, lesson.id[:2], str(lesson.number), *lesson.exercise_ids):
            return lesson
    raise CourseError(
        f"There is no lesson {name!r}. Give its number, as in: {command('notebook', '2')}"
    )


def _hand_over(program: list[str]) -> int:
    sys.stdout.flush()
    if os.name != "nt":  # there, exec would give the prompt back while the program still runs
        os.execv(program[0], program)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the program
    return subprocess.run(program, check=False).returncode
