"""The upgrade is stopped at every step, or runs out of room, in a small repository."""

import os
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest
from release import git

from stridewise.course.catalogue import course_root

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs signals and a limit on file size")

SCRIPT = course_root() / "tools" / "upgrade.py"
NAMES = ("edited", "committed", "staged", "reset", "untouched")
EDITED, COMMITTED, STAGED, RESET, UNTOUCHED = (f"exercises/01/{name}.py" for name in NAMES)
OLD = {f"exercises/01/{name}.py": f"# old {name}\n" for name in NAMES}
OLD |= {".gitignore": ".stridewise/\n", "notes.md": "a\nb\nc\nd\ne\n", "gone/old.py": "old"}
NEW = {name: text.replace("old", "new") for name, text in OLD.items() if name != "gone/old.py"}
NEW |= {"notes.md": "A\nb\nc\nd\ne\n", "exercises/02/added.py": "# added\n" * 400}
ANSWERS = {EDITED: "# mine\n" * 2000, COMMITTED: "# committed\n", STAGED: "# after staging\n"}
UPGRADED = {**NEW, **ANSWERS, "notes.md": "A\nb\nc\nd\nmy note\n"}

# A step is a git command, or a change to a file or a folder.
STOP_AT_A_STEP = """
import os, sys
steps_left, signal_number = int(sys.argv[1]), int(sys.argv[2])
def count_step(event, arguments):
    global steps_left
    is_write = event == "open" and isinstance(arguments[0], str) and arguments[2] & os.O_CREAT
    is_removal = event in ("os.remove", "os.rmdir") and arguments[1] == -1
    if is_write or is_removal or event in ("subprocess.Popen", "os.rename", "shutil.rmtree"):
        steps_left -= 1
        if steps_left == 0:
            os.kill(os.getpid(), signal_number)
sys.addaudithook(count_step)
"""


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    put(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "A commit")


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (path for path in paths if path.parts[0] not in (".git", ".stridewise"))
    return {path.as_posix(): (folder / path).read_text() for path in shown}


def upgrade(folder, *arguments, before="", **environment):
    return subprocess.run(
        [sys.executable, "-S", "-", *map(str, arguments)],
        input=before + SCRIPT.read_text("ascii"),
        cwd=folder,
        env={**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, **environment},
        capture_output=True,
        text=True,
    )


def assert_the_next_run_finishes(folder, expected=UPGRADED):
    done = upgrade(folder)
    assert done.returncode == 0, done.stderr
    assert files_in(folder) == expected
    git(folder, "merge-base", "--is-ancestor", "origin/main", "HEAD")
    assert git(folder, "diff", "--cached", "--name-only").decode().split() == [STAGED]
    assert git(folder, "show", f":{STAGED}", f"HEAD:{RESET}") == b"# staged\n# given up\n"


@pytest.fixture
def clone(tmp_path):
    origin, folder = tmp_path / "origin", tmp_path / "clone"
    git(tmp_path, "init", "--initial-branch=main", origin)
    commit(origin, OLD)
    git(tmp_path, "clone", "--template=", origin, folder)
    shutil.rmtree(origin / "gone")
    commit(origin, NEW)
    git(folder, "fetch")
    notes = OLD["notes.md"].replace("e", "my note")
    commit(folder, {COMMITTED: ANSWERS[COMMITTED], RESET: "# given up\n", "notes.md": notes})
    put(folder, {STAGED: "# staged\n"})
    git(folder, "add", STAGED)
    put(folder, {**ANSWERS, RESET: OLD[RESET]})
    return folder


@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing_and_the_next_run_finishes(clone, tmp_path):
    for step in count(1):
        folder = shutil.copytree(clone, tmp_path / f"step {step}")
        stop = (signal.SIGKILL, signal.SIGHUP, signal.SIGINT)[step % 3]
        stopped = upgrade(folder, step, int(stop), before=STOP_AT_A_STEP)
        if stopped.returncode == 0:
            break
        assert ANSWERS.items() <= files_in(folder).items() and "Traceback" not in stopped.stderr
        later_work = {EDITED: "# improved\n", UNTOUCHED: "# begun\n"} if step % 2 else {}
        put(folder, later_work)
        assert_the_next_run_finishes(folder, UPGRADED | later_work)
    assert step > 20


def with_git_that(action, command, tmp_path):
    """A PATH whose git runs `action` in place of one command on the real index or branch."""
    shim = tmp_path / "shim" / "git"
    chosen = f'[ "$1" = {command} ] && [ -z "$GIT_INDEX_FILE" ]'
    real = f'exec "{shutil.which("git")}" "$@"'
    put(shim.parent, {"git": f"#!/bin/sh\nif {chosen}; then {action}; fi\n{real}\n"})
    shim.chmod(0o755)
    return f"{shim.parent}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("update-index", "touch .git/index.lock; kill -9 $$"),
        ("update-ref", "touch .git/HEAD.lock .git/refs/heads/main.lock; kill -9 $PPID $$"),
    ],
)
def test_the_locks_of_its_own_killed_git_are_cleared(clone, tmp_path, command, action):
    assert upgrade(clone, PATH=with_git_that(action, command, tmp_path)).returncode
    assert list(clone.glob(".git/*.lock"))
    assert_the_next_run_finishes(clone)


def test_the_lock_of_another_git_is_named_and_left(clone):
    (lock := clone / ".git" / "index.lock").touch()
    before = files_in(clone)
    assert "index.lock" in upgrade(clone).stderr
    assert lock.exists() and files_in(clone) == before


def test_a_newer_release_may_arrive_before_the_next_run(clone, tmp_path):
    upgrade(clone, PATH=with_git_that("kill -9 $PPID $$", "update-ref", tmp_path))
    assert files_in(clone) == UPGRADED
    newer = {UNTOUCHED: "# newer\n", "gone/old.py": "old"}
    commit(tmp_path / "origin", newer)
    git(clone, "fetch")
    assert_the_next_run_finishes(clone, UPGRADED | newer)


def test_an_answer_that_is_saved_during_the_upgrade_is_kept(clone, tmp_path):
    put(tmp_path, {"saved": "# saved just now\n"})
    save = f"""
import shutil, sys
def save(event, arguments):
    if event == "subprocess.Popen" and "checkout-index" in arguments[1]:
        shutil.copy({str(tmp_path / "saved")!r}, {UNTOUCHED!r})
sys.addaudithook(save)
"""
    assert upgrade(clone, before=save).returncode == 0
    assert files_in(clone) == UPGRADED | {UNTOUCHED: "# saved just now\n"}


@pytest.mark.parametrize("room", [0, 100, 1000, 3000])
def test_a_disk_with_too_little_room_cuts_no_file_short(clone, room):
    before = files_in(clone)
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
    done = upgrade(clone, before=limit)
    assert done.returncode == 1 and "did not finish" in done.stderr
    assert files_in(clone) == before
    assert_the_next_run_finishes(clone)


def test_answers_that_an_earlier_script_left_in_its_backup_come_back_once(clone):
    backups = clone / ".stridewise" / "backups"
    put(backups / "upgrade-20260101-abc", {**ANSWERS, COMMITTED: "# older\n", RESET: "# older\n"})
    put(backups, {"reset-20260102-120000.py": "# given up\n"})
    put(clone, {EDITED: OLD[EDITED]})
    (clone / STAGED).unlink()
    assert_the_next_run_finishes(clone)
    put(clone, {COMMITTED: NEW[COMMITTED]})
    assert_the_next_run_finishes(clone, UPGRADED | {COMMITTED: NEW[COMMITTED]})
