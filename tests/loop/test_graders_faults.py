"""A fault of the grader, or of the disk, is never put down to the learner."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from commands import own_copy_with, run_module, save
from submissions import table

from stridewise.course.catalogue import Course
from stridewise.grading.supervisor import Grader

RIGHT = own_copy_with("return x.clone(memory_format=torch.contiguous_format)")
WRONG = own_copy_with("return x.clone()")


@pytest.fixture
def copied(tmp_path, course):
    """A course of lesson 4 alone, whose checks a test may damage."""
    exercise = course.exercises["own_copy"]
    for path in (exercise.lesson.path, exercise.solution_path, exercise.checks_path):
        copy = tmp_path / path.relative_to(course.root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return Course(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "answer", "said"),
    [
        ("HINTS = [", "HINTS = [[", RIGHT, "SyntaxError"),
        ("expected = x.clone()", "expected = x.clnoe()", RIGHT, "clnoe"),
        ("result.stride()", "reslt.stride()", WRONG, "reslt"),
        ("x.nbytes + SLACK", "0", RIGHT, "the limit is 0 bytes"),
        ("expected = x.clone()", "__import__('faulthandler')._sigsegv()", RIGHT, "crashed"),
        ("draw.shape(1, 4)", "draw.shape(1, 4) / 0", RIGHT, "TypeError"),
    ],
)
@pytest.mark.slow_after(2)
def test_a_broken_check_is_an_error(copied, old, new, answer, said):
    exercise = copied.exercises["own_copy"]
    text = exercise.checks_path.read_text("utf-8")
    exercise.checks_path.write_text(text.replace(old, new), "utf-8")
    with Grader(copied) as grader:
        verdict = grader.grade(exercise, answer.encode(), exercise.relative_path)
    assert verdict.status == "error" and said in repr(verdict.evidence)
    assert "not a mistake in your code" in replace(verdict, idea="").report(exercise, width=200)


@pytest.mark.parametrize("name", ["_profiler._ExperimentalConfig", "_is_cow_tensor"])
def test_a_missing_private_name_fails_nobody(workspace, tmp_path, name):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif '-u' in sys.orig_argv:\n    import torch\n    del torch._C.{name}\n"
    )
    path = save(workspace, "own_copy", RIGHT)
    workspace.record(workspace.course.exercises["own_copy"], path.read_bytes(), solved=True)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = run_module("stridewise", "grade", "--json", "--csv", "grades.csv", PYTHONPATH=paths)
    statuses = {it["exercise"]: it["status"] for it in map(json.loads, done.stdout.splitlines())}
    [row] = table(workspace.root / "grades.csv")
    assert statuses["own_copy"] == row["own_copy"] == "error" and done.returncode == 2
    assert (row["failed"], row["error"]) == ("0", "1")
    assert workspace.standings()["own_copy"] == "solved"


@pytest.mark.skipif(os.name != "posix", reason="it needs a limit on the size of files")
@pytest.mark.parametrize("arguments", [["grade"], ["hint", "own_copy"]])
def test_a_full_disk_still_gives_the_verdict(workspace, arguments):
    save(workspace, "own_copy", own_copy_with("print('mine'); return x"))
    save(workspace, "fork_training")
    no_room = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", sys.executable, "-m", "stridewise"]
    done = subprocess.run([*no_room, *arguments], capture_output=True, text=True)
    expected = ["Hint 1 of 3"] if "hint" in arguments else ["not a copy", "mine", "1 of "]
    assert all(it in done.stdout for it in [*expected, "progress was not saved"]), done


def test_a_workspace_that_cannot_be_written_still_gives_the_verdict(workspace):
    workspace.private.write_text("a file where the folder should be")
    save(workspace, "own_copy", RIGHT)
    done = run_module("pytest")
    assert "1 passed" in done.stdout and "progress was not saved" in done.stdout
