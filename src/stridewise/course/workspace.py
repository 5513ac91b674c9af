"""A learner's folder: `exercises/` for their answers, `.stridewise/` for everything we keep."""

import errno
from enum import StrEnum
from io import FileIO
from pathlib import Path
from stat import S_ISREG

from stridewise._text import wrapping
from stridewise.course.catalogue import Course, Exercise
from stridewise.course.commands import command, shown_path
from stridewise.course.errors import CourseError
from stridewise.course.files import keep_copy, write_atomically
from stridewise.course.limits import FILE_SIZE
from stridewise.course.progress import Progress, digest
from stridewise.course.text import decode, same_code


class Standing(StrEnum):
    solved = "solved"  # this very content has passed
    started = "started"
    todo = "todo"  # untouched or absent


class Workspace:
    def __init__(self, root: Path, course: Course) -> None:
        if not (root / "exercises").is_dir():
            raise CourseError(
                f"{root} is not a workspace: it has no exercises folder. "
                "Name the folder that has exercises/ in it."
            )
        self.root = root.resolve()
        self.course = course
        self.private = self.root / ".stridewise"
        self.progress = Progress(self.private / "progress.json")
        self._most_bytes = FILE_SIZE.nbytes
        self._untouched: dict[str, tuple[bytes | None, bool]] = {}  # `watch` asks at every verdict
        self._paths: dict[str, Path] = {}

    @classmethod
    def around(cls, folder: Path, course: Course) -> "Workspace":
        """The workspace that `folder` is in, or else the checkout that we run from."""
        if workspace := cls.first_of([folder, *folder.parents, course.root], course):
            return workspace
        raise CourseError(
            f"{folder} is not in a workspace. Go to the folder that has exercises/, "
            f"or make one: {command('init', 'stridewise-course')}"
        )

    @classmethod
    def first_of(cls, folders: list[Path], course: Course) -> "Workspace | None":
        for root in folders:
            if any((root / "exercises" / lesson.id).is_dir() for lesson in course.lessons):
                return cls(root, course)
        return None

    def path(self, exercise: Exercise) -> Path:
        if exercise.id not in self._paths:  # building a Path takes longer than reading the file
            self._paths[exercise.id] = self.root / exercise.relative_path
        return self._paths[exercise.id]

    def read(self, exercise: Exercise) -> bytes | None:
        return self.read_file(self.path(exercise))

    def read_file(self, path: Path) -> bytes | None:
        """None if the file is absent. Of a file over the limit, just enough to show that it is."""
        try:
            if not S_ISREG((status := path.stat()).st_mode):  # a pipe would block for ever
                raise OSError(errno.EINVAL, "not an ordinary file", str(path))
            if status.st_size > self._most_bytes:
                with path.open("rb") as file:
                    return file.read(self._most_bytes + 1)
            with FileIO(path) as file:  # `watch` reads every file at every verdict, so no buffer
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_untouched(self, exercise: Exercise, source: bytes | None) -> bool:
        known = self._untouched.get(exercise.id)
        if known is None or known[0] != source:
            known = self._untouched[exercise.id] = (source, self._is_a_starter(exercise, source))
        return known[1]

    def _is_a_starter(self, exercise: Exercise, source: bytes | None) -> bool:
        if source is None:
            return True
        if len(source) > self._most_bytes:
            return False
        given = self.given_starter(exercise)
        return (given is not None and same_code(source, given)) or same_code(
            source, exercise.solution.starter
        )

    def given_starter(self, exercise: Exercise) -> str | None:
        """The starter as it was when this workspace got it."""
        try:
            return decode(self._given_path(exercise).read_bytes())
        except OSError:
            return None

    def standings(self) -> dict[str, Standing]:
        records = self.progress.read()

        def standing(exercise: Exercise) -> Standing:
            try:
                source = self.read(exercise)
            except OSError:  # grading it will say why
                return Standing.started
            record = records.get(exercise.id)
            if source is not None and record and record.solved == digest(source):
                return Standing.solved
            return Standing.todo if self.is_untouched(exercise, source) else Standing.started

        return {name: standing(exercise) for name, exercise in self.course.exercises.items()}

    def current(self, standings: dict[str, Standing]) -> Exercise | None:
        """The unsolved exercise edited last; or else the first one to do after the last solved."""

        def having(standing: Standing) -> list[Exercise]:
            return [self.course.exercises[name] for name, it in standings.items() if it is standing]

        def edited(exercise: Exercise) -> int:
            try:
                return self.path(exercise).stat().st_mtime_ns
            except OSError:  # an editor is replacing it just now
                return 0

        if started := having(Standing.started):
            return max(started, key=edited)
        order, todo = list(standings), having(Standing.todo)
        if solved := having(Standing.solved):
            last = order.index(max(reversed(solved), key=edited).id)
            todo.sort(key=lambda exercise: order.index(exercise.id) < last)
        return todo[0] if todo else None

    def outlook(self, standings: dict[str, Standing], width: int) -> str:
        """How far the learner is, and what to do next."""
        solved = sum(standing is Standing.solved for standing in standings.values())
        score = f"{solved} of {len(standings)} solved."
        exercise = self.current(standings)
        if exercise is None:
            return f"{score} That is the whole course."
        path = self.path(exercise)
        opening = shown_path(path) if path.exists() else f"run {command('reset', exercise.id)}"
        lines = [
            wrapping.prose(f"{score} Next: {exercise.id} ({exercise.lesson.label})", width),
            wrapping.labelled("  Open:   ", opening, width),
            wrapping.labelled("  Grade:  ", command("pytest", path), width),
        ]
        return "\n".join(lines)

    def record(self, exercise: Exercise, source: bytes, *, solved: bool) -> None:
        earlier = self.progress.read().get(exercise.id)
        if solved == (earlier is not None and earlier.solved == digest(source)):
            return  # nothing has changed, and a write would be slow
        with self.progress.change(exercise.id) as record:
            if solved:
                record.solved = digest(source)
            elif record.solved == digest(source):  # the checks have become stricter
                record.solved = None

    def reset(self, exercise: Exercise) -> Path | None:
        """Put the starter back. Returns where the old file went, if it held anything else."""
        starter = exercise.solution.starter.encode()
        backup = self.replace(exercise, starter)
        write_atomically(self._given_path(exercise), starter)
        return backup

    def replace(self, exercise: Exercise, source: bytes) -> Path | None:
        """Returns where the old file went, if it held anything but the starter or `source`."""
        path, backup = self.path(exercise), None
        if self.read(exercise) not in (None, source, exercise.solution.starter.encode()):
            backup = keep_copy(path, self.private / "backups")
        write_atomically(path, source)
        return backup

    def is_solved(self, exercise: Exercise) -> bool:
        source, record = self.read(exercise), self.progress.read().get(exercise.id)
        return source is not None and record is not None and record.solved == digest(source)

    def _given_path(self, exercise: Exercise) -> Path:
        return self.private / "starters" / f"{exercise.id}.py"
