"""Takes a new release into a clone that has a learner's answers in it. In the clone, run:

git fetch
git show origin/main:tools/upgrade.py | python -

`git pull` cannot do this: the answers are edits to files that the new release changes too.

The script may be stopped at any moment, so it never writes to an answer, and never runs
`git merge`. It prepares the new files in a folder of its own, renames each into place, and moves
the branch last. Until the branch has moved, another run does whatever is left.
"""

# It is piped from the new release, so it must be ASCII, and can import nothing of the project.
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

RELEASE = "origin/main"
BACKUPS = Path(".stridewise", "backups")
SCRATCH = Path(".stridewise", "upgrade")
LOCKING_SINCE = Path(".stridewise", "upgrade-locks")  # exists while our git may hold a lock
MOST_LINES_FROM_GIT = 5  # on a full disk, it has a line for each file
SECONDS_TO_TAKE_A_LOCK = 30
SECONDS_TO_WAIT_FOR_A_LOCK = 1


class UpgradeError(Exception):
    """The message names the cause and the next step."""


class Entry(NamedTuple):
    mode: str
    blob: str  # git's hash of the content


ABSENT = Entry("0", "")
Tree = dict[str, Entry]
Versions = dict[str, set[str]]  # for each path, the blobs that a release has had there


def git(*arguments: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
    environment = {**os.environ, "GIT_INDEX_FILE": str(index)} if index else None
    done = subprocess.run(["git", *arguments], capture_output=True, input=stdin, env=environment)
    if done.returncode:
        said = "\n".join(done.stderr.decode(errors="replace").splitlines()[:MOST_LINES_FROM_GIT])
        raise UpgradeError(said or f"Git ended early, with status {done.returncode}.")
    return done.stdout


def git_line(*arguments: str, index: Path | None = None) -> str:
    return os.fsdecode(git(*arguments, index=index).strip())


def records(command: str, *arguments: str) -> list[str]:
    return [os.fsdecode(part) for part in git(command, "-z", *arguments).split(b"\0") if part]


def is_exercise(name: str) -> bool:
    return name.startswith("exercises/")


def tree_of(revision: str) -> Tree:
    rows = (record.split("\t", 1) for record in records("ls-tree", "-r", revision))
    return {name: Entry(fields.split()[0], fields.split()[2]) for fields, name in rows}


def staged_tree() -> Tree:
    rows = (record.split("\t", 1) for record in records("ls-files", "--stage"))
    return {name: Entry(*fields.split()[:2]) for fields, name in rows}


def released_versions(base: str, release: str) -> Versions:
    """The releases in between count too, because a stopped run may have put their files here."""
    versions: Versions = defaultdict(set)
    for name, entry in tree_of(base).items():
        versions[name].add(entry.blob)
    options = ("--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "-m", "--format=")
    changes = records("log", *options, f"{base}..{release}", "--")
    for fields, name in zip(changes[::2], changes[1::2], strict=True):
        _, mode, _, blob, _ = fields.split()
        versions[name].add(blob if int(mode) else ABSENT.blob)
    return dict(versions)


def blobs_on_disk(names: list[str]) -> dict[str, str]:
    """An absent file is left out. A link or a folder gets a value that matches no blob."""
    found = {name: "not a file" for name in names if os.path.lexists(name)}
    files = [name for name in found if Path(name).is_file() and not Path(name).is_symlink()]
    hashes = git("hash-object", "--stdin-paths", stdin=os.fsencode("\n".join(files)))
    return found | dict(zip(files, hashes.decode().split(), strict=True))


def set_entries(entries: Tree, head: str, index: Path | None = None) -> None:
    no_blob = "0" * len(head)
    rows = (f"{mode} {blob or no_blob}\t{name}\0" for name, (mode, blob) in entries.items())
    git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)), index=index)


def clear_our_locks() -> None:
    """A killed git leaves its lock. A lock from another time may belong to a git that is alive."""
    names = ("index", "HEAD", git_line("rev-parse", "--symbolic-full-name", "HEAD"))
    options = [word for name in names for word in ("--git-path", name)]
    locks = [Path(f"{path}.lock") for path in git_line("rev-parse", *options).splitlines()]
    if any(lock.exists() for lock in locks):
        time.sleep(SECONDS_TO_WAIT_FOR_A_LOCK)
    for lock in filter(Path.exists, locks):
        if not is_our_lock(lock):
            raise UpgradeError(
                f"Another git command is running, or was stopped and left the file {lock}. "
                "Let the command finish. If none is running, delete that file."
            )
        lock.unlink()
    LOCKING_SINCE.unlink(missing_ok=True)


def is_our_lock(lock: Path) -> bool:
    if not LOCKING_SINCE.exists():
        return False
    return 0 <= lock.stat().st_mtime - LOCKING_SINCE.stat().st_mtime < SECONDS_TO_TAKE_A_LOCK


def refuse_an_unfinished_merge() -> None:
    is_merging = Path(git_line("rev-parse", "--git-path", "MERGE_HEAD")).exists()
    if is_merging or records("ls-files", "--unmerged"):
        raise UpgradeError(
            "An earlier git command stopped in the middle of a merge. 'git status' lists the "
            "files and says how to finish. Do that first."
        )


def merged_file(name: str, sides: tuple[Entry, Entry, Entry], scratch: Path) -> Entry:
    """`sides` are the learner's version, the last release's and the new release's."""
    if ABSENT not in sides:
        files = [scratch / side for side in ("yours", "old", "new")]
        for file, side in zip(files, sides, strict=True):
            file.write_bytes(git("cat-file", "blob", side.blob))
        if not subprocess.run(["git", "merge-file", *files], capture_output=True).returncode:
            return Entry(sides[2].mode, git_line("hash-object", "-w", str(files[0])))
    raise UpgradeError(
        f"You have committed a change to {name}, and the new release changes the same place. "
        f"Copy your change somewhere else, run 'git restore --source={RELEASE} {name}', "
        "and commit that file."
    )


def merged_tree(ours: Tree, base: Tree, theirs: Tree, released: Versions, scratch: Path) -> Tree:
    """A committed answer stays as it was committed. Its lines are never mixed with a starter's."""
    merged = {}
    for name in sorted({*ours, *theirs}):
        our, old, new = (tree.get(name, ABSENT) for tree in (ours, base, theirs))
        if new in (old, our):
            merged[name] = our
        elif our == old or our.blob in released.get(name, ()):
            merged[name] = new
        elif is_exercise(name):
            merged[name] = our
        else:
            merged[name] = merged_file(name, (our, old, new), scratch)
    return {name: entry for name, entry in merged.items() if entry != ABSENT}


def merge_commit(merged: Tree, head: str, release: str, scratch: Path) -> str:
    set_entries(merged, head, scratch / "merged-index")
    tree = git_line("write-tree", index=scratch / "merged-index")
    identity = []
    try:
        git("var", "GIT_COMMITTER_IDENT")
    except UpgradeError:
        identity = ["-c", "user.name=Stridewise", "-c", "user.email=stridewise@localhost"]
    parents = ("-p", head, "-p", release)
    return git_line(*identity, "commit-tree", tree, *parents, "-m", "Take the new release")


def files_to_replace(
    ours: Tree, merged: Tree, theirs: Tree, released: Versions
) -> tuple[Tree, list[str]]:
    """What each file is to become, and the answers, which are left out of that."""
    on_disk = blobs_on_disk(sorted(released))
    replacements, answers, edited = {}, [], []
    for name in sorted(released):
        found, committed = on_disk.get(name, ""), ours.get(name, ABSENT)
        wanted = (theirs if is_exercise(name) else merged).get(name, ABSENT)
        known = {"", wanted.blob, *released[name]}
        if is_exercise(name):
            if found not in known:
                answers.append(name)
            elif found != wanted.blob:
                replacements[name] = wanted
        elif wanted != committed:
            replacements[name] = wanted
            if found not in known and found != committed.blob:
                edited.append(name)
        elif found != wanted.blob and found in released[name] and len(released[name]) > 1:
            replacements[name] = wanted  # a stopped run left it as a release in between had it
    if edited:
        raise UpgradeError(
            f"You have edited {', '.join(edited)}, and the new release changes the same files. "
            "Move each of these files out of the course's folder. The upgrade then writes the "
            "new version."
        )
    return replacements, answers


def stamp(name: str) -> tuple[int, int] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = Path(name).lstat()
        return status.st_mtime_ns, status.st_size
    return None


def move_into_place(replacements: Tree, stamps: dict[str, object], prepared: Path) -> None:
    """Removals come first, because a new file may need the name of an old folder."""
    for name in sorted(replacements, key=lambda name: replacements[name] != ABSENT):
        path = Path(name)
        if is_exercise(name) and stamp(name) != stamps[name]:  # the learner has just saved it
            continue
        if replacements[name] == ABSENT:
            path.unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs(path.parent)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            (prepared / name).replace(path)


def take_release(base: str, head: str, release: str, scratch: Path) -> list[str]:
    """Returns the answers."""
    ours, theirs, released = tree_of(head), tree_of(release), released_versions(base, release)
    merged = merged_tree(ours, tree_of(base), theirs, released, scratch)
    stamps: dict[str, object] = {name: stamp(name) for name in released}
    replacements, answers = files_to_replace(ours, merged, theirs, released)
    commit = release if head == base else merge_commit(merged, head, release, scratch)
    prepared = scratch / "files"
    set_entries(replacements, head, scratch / "index")
    git("checkout-index", "--all", f"--prefix={prepared.as_posix()}/", index=scratch / "index")

    move_into_place(replacements, stamps, prepared)
    staged, to_stage = staged_tree(), {}
    for name, versions in released.items():
        entry, wanted = staged.get(name, ABSENT), merged.get(name, ABSENT)
        is_the_learners = entry != ours.get(name, ABSENT) and entry.blob not in {"", *versions}
        if entry != wanted and not is_the_learners:
            to_stage[name] = wanted
    LOCKING_SINCE.touch()
    set_entries(to_stage, head)
    git("update-ref", "-m", "Take the new release", "HEAD", commit, head)
    LOCKING_SINCE.unlink()
    return answers


def restore_answers_set_aside() -> None:
    """An earlier script moved the answers to a backup, and left them there if it was stopped."""
    for folder in sorted(BACKUPS.glob("upgrade-*"), key=os.path.getmtime, reverse=True):
        copies = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.py")}
        on_disk, newest = blobs_on_disk(list(copies)), tree_of(RELEASE)
        starters = tree_of(git_line("merge-base", "HEAD", RELEASE))
        for name, copy in copies.items():
            resets = BACKUPS.glob(f"{copy.stem}-*.py")
            was_reset = any(path.stat().st_mtime >= copy.stat().st_mtime for path in resets)
            untouched = {"", *(tree.get(name, ABSENT).blob for tree in (starters, newest))}
            if on_disk.get(name, "") in untouched and not was_reset:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                copy.replace(name)
                print(f"An earlier upgrade was stopped. Your answer is back in {name}")
        folder.rename(folder.with_name(f"before-{folder.name}"))


def upgrade() -> None:
    os.chdir(git_line("rev-parse", "--show-toplevel"))
    restore_answers_set_aside()
    clear_our_locks()
    shutil.rmtree(SCRATCH, ignore_errors=True)
    head, release = git_line("rev-parse", "HEAD", RELEASE).split()
    base = git_line("merge-base", head, release)
    if base == release:
        print("You already have the newest release that 'git fetch' has found.")
        return
    refuse_an_unfinished_merge()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    # A new name, because the git of a killed run may still be writing to the old one.
    scratch = SCRATCH / Path(tempfile.mkdtemp(dir=SCRATCH)).name
    try:
        answers = take_release(base, head, release, scratch)
    finally:
        shutil.rmtree(SCRATCH, ignore_errors=True)
    print(
        f"The course is up to date. Files of yours that were kept exactly: {len(answers)}.\n"
        "The exercises that you had not touched have their new statements.\n"
        "To continue: python course.py"
    )


if __name__ == "__main__":
    try:
        upgrade()
    except (UpgradeError, OSError, KeyboardInterrupt) as error:
        sys.exit(
            f"The upgrade did not finish. {str(error) or 'You stopped it.'}\n"
            "Your answers were not changed. If the disk is full, free some space. "
            "To finish the upgrade, run the same command again."
        )
