"""The files of a submission: a folder, a zip file or a single file. Nothing is ever extracted."""

import io
import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from stridewise._text.words import size
from stridewise.course.limits import FILE_SIZE
from stridewise.marking.platforms import upload_at

_MIB = 2**20
_LARGEST_ARCHIVE, _MOST_UNPACKED, _LARGEST_NOTEBOOK = 100 * _MIB, 200 * _MIB, 30 * _MIB
_MOST_FILES, _DEEPEST_ARCHIVE = 20_000, 2
_CODE = re.compile(r".*\.py\b.*|.*\.txt|[^.]+", re.IGNORECASE)
_NOT_WORK = {"__macosx", "__pycache__", "site-packages", "node_modules", "venv", "thumbs.db"}
_NOT_WORK |= {"desktop.ini", "pytest.ini"}
_OF_AN_ENVIRONMENT = {"bin", "scripts", "lib", "lib64", "include", "share", "etc"}
NOBODY = "(files with no student's name)"
_LATE = "Canvas marks it as late."
_ASK_AGAIN = "Ask the student for the exercises folder alone."


Naming = Callable[[PurePosixPath], PurePosixPath | None]


class UnusableError(Exception):
    """The submission cannot be graded at all. The message says why."""


class File(NamedTuple):
    name: PurePosixPath  # inside the submission
    content: bytes | None  # None if it cannot hold an answer, or cannot be read


def files_of(submission: Path, problems: list[str], student: str | None = None) -> Iterator[File]:
    """What stops only a part from being read is added to `problems`.

    With `student`, the path holds a whole class, and only that student's files are read.
    """
    own_name = partial(_own_name, student, problems)
    if submission.is_dir():
        yield from _in_folder(submission, problems, own_name)
    elif not submission.is_file():
        raise UnusableError("There is no such file or folder.")
    elif submission.suffix.lower() == ".zip":
        with submission.open("rb") as archive:
            if student is None:
                _require_small(archive)
            yield from _in_archive(archive, own_name, problems, depth=0 if student else 1)
    else:
        yield from _on_disk(submission, PurePosixPath(submission.name), problems)


def _own_name(
    student: str | None, problems: list[str], name: PurePosixPath
) -> PurePosixPath | None:
    """None if the file is another student's."""
    if student is None:
        return name
    if (upload := upload_at(name)) is None:
        return name if student == NOBODY else None
    if upload.student == student and upload.is_late and _LATE not in problems:
        problems.append(_LATE)
    return upload.name if upload.student == student else None


def is_a_given_starter(name: PurePosixPath) -> bool:
    return name.parts[-3:-1] == (".stridewise", "starters")


def is_work(name: PurePosixPath) -> bool:
    """Backups, such as those in .stridewise and .ipynb_checkpoints, are in hidden folders."""
    parts = name.parts[:-3] if is_a_given_starter(name) else name.parts
    return not any(it.startswith(".") or it.lower() in _NOT_WORK for it in parts)


def _most_to_read(name: PurePosixPath) -> int:
    if name.suffix.lower() == ".ipynb":
        return _LARGEST_NOTEBOOK
    return FILE_SIZE.nbytes + 1 if _CODE.fullmatch(name.name) else 0  # enough to show the excess


def _in_folder(root: Path, problems: list[str], own_name: Naming) -> Iterator[File]:
    def unreadable(error: OSError) -> None:
        problems.append(f"The folder {Path(error.filename).name} cannot be read: {error.strerror}.")

    seen, real_root = 0, root.resolve()
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=False):
        inside = PurePosixPath(Path(folder).relative_to(root).as_posix())
        of_an_environment = _OF_AN_ENVIRONMENT if "pyvenv.cfg" in names else set()
        folders[:] = sorted(
            it
            for it in folders
            if (is_work(inside / it) or _leads_to_starters(inside / it))
            and it.lower() not in of_an_environment
            and own_name(inside / it) is not None
        )
        own = {it: name for it in names if (name := own_name(inside / it)) and is_work(inside / it)}
        if (seen := seen + len(own) + 1) > _MOST_FILES:
            raise UnusableError(f"It has more than {_MOST_FILES:,} files. {_ASK_AGAIN}")
        for entry in sorted([*own, *folders]):
            path = Path(folder, entry)
            if _leads_elsewhere(path, real_root, own_name):
                problems.append(f"{inside / entry} was not used: it is a link to somewhere else.")
                folders[:] = [it for it in folders if it != entry]
            elif entry in own:
                yield from _on_disk(path, own[entry], problems)


def _leads_elsewhere(path: Path, root: Path, own_name: Naming) -> bool:
    """A link is followed only to another of the same student's files."""
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(root):
        return True
    return own_name(PurePosixPath(target.relative_to(root).as_posix())) is None


def _leads_to_starters(folder: PurePosixPath) -> bool:
    return folder.name == ".stridewise" or is_a_given_starter(folder / "it")


def _on_disk(path: Path, name: PurePosixPath, problems: list[str]) -> Iterator[File]:
    try:
        if not path.is_file():  # a pipe would block for ever
            yield File(name, None)
            return
        with path.open("rb") as file:
            yield from _opened(file, name, problems, depth=0)
    except OSError as error:
        problems.append(f"{name} cannot be read: {error.strerror}.")


def _opened(
    file: IO[bytes], name: PurePosixPath, problems: list[str], depth: int
) -> Iterator[File]:
    if name.suffix.lower() != ".zip" or depth >= _DEEPEST_ARCHIVE:
        yield File(name, file.read(most) if (most := _most_to_read(name)) else None)
        return
    try:
        archive = io.BytesIO(file.read(_LARGEST_ARCHIVE + 1))
        _require_small(archive)
        yield from list(_in_archive(archive, name.joinpath, problems, depth + 1))  # all, or none
    except UnusableError as error:
        problems.append(f"{name} was not used. {error}")


def _require_small(archive: IO[bytes]) -> None:
    if archive.seek(0, os.SEEK_END) > _LARGEST_ARCHIVE:
        raise UnusableError(f"The zip file is larger than {size(_LARGEST_ARCHIVE)}. {_ASK_AGAIN}")


def _in_archive(
    file: IO[bytes], own_name: Naming, problems: list[str], depth: int
) -> Iterator[File]:
    try:
        with zipfile.ZipFile(file) as archive:
            for name, member in _members(archive, own_name):
                with archive.open(member) as packed:
                    yield from _opened(packed, name, problems, depth)
    except UnusableError:
        raise
    except Exception as error:  # a damaged archive can raise almost anything
        raise UnusableError(
            f"The zip file is damaged, or is no zip file ({str(error)[:80]}), so it has no "
            "exercises folder to grade. Ask the student to send it again."
        ) from None


def _members(
    archive: zipfile.ZipFile, own_name: Naming
) -> list[tuple[PurePosixPath, zipfile.ZipInfo]]:
    members = []
    for member in archive.infolist():
        name = PurePosixPath(member.filename.replace("\\", "/"))
        if (own := own_name(name)) is None:
            continue
        is_outside = name.is_absolute() or ".." in name.parts or re.match("[A-Za-z]:", str(name))
        is_wanted = is_work(name) and not member.filename.endswith(("/", "\\"))
        if is_outside or (is_wanted and stat.S_ISLNK(member.external_attr >> 16)):
            what = (
                "a path that leads outside it"
                if is_outside
                else "a link, which may lead outside it"
            )
            raise UnusableError(f"The zip file has {what}: {member.filename[:80]}. {_ASK_AGAIN}")
        if is_wanted:
            members.append((own, member))
    if len(members) > _MOST_FILES or sum(it.file_size for _, it in members) > _MOST_UNPACKED:
        limit = f"{size(_MOST_UNPACKED)} or {_MOST_FILES:,} files"
        raise UnusableError(f"The zip file is too large: it unpacks to over {limit}. {_ASK_AGAIN}")
    if any(it.flag_bits & 1 for _, it in members):
        raise UnusableError("The zip file has a password. Ask the student for one that has none.")
    # Python puts no bound on what the other methods unpack at once.
    if any(it.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for _, it in members):
        raise UnusableError("The zip file uses an unusual compression. Unpack it, and grade that.")
    return sorted(members, key=lambda it: it[0])
