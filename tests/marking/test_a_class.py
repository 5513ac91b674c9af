"""Grading a class loses nothing, misses no answer, and keeps the students apart."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from commands import own_copy_with
from submissions import COPY, HANDLE, folder, right, table, zipped

from stridewise.grading.attempt import grade
from stridewise.marking import gradebook
from stridewise.marking.finding import find_answers
from stridewise.marking.roster import roster

NOTHING = {"exercises/notes.md": ""}  # such a submission needs no worker
OPTIONS = ("--only", "new_handle", "--csv", "g.csv", "--feedback", "fb", "--jobs", "1")


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_late_student_is_added_to_the_teachers_table_and_to_the_index(run, workspace, separator):
    for name in ("in/ada", "in/bob", "late/ada"):
        folder(workspace.root / name, NOTHING)
    run("grade", "in/*", *OPTIONS, status=1)
    header, ada, bob = Path("g.csv").read_text("utf-8-sig").splitlines()
    edited = [
        "Homework 1",
        f"{header},oral",
        f"{ada},17",
        f"{bob.replace('todo', 'excused')},=B3*2",
    ]
    Path("g.csv").write_text(before := "\n".join(edited).replace(",", separator) + "\n")
    run("grade", "late/ada", *OPTIONS, status=1)
    after = Path("g.csv").read_text("utf-8-sig")
    assert after.startswith(before) and after.removeprefix(before).startswith(str(Path("late/ada")))
    index = Path("fb/index.html").read_text("utf-8")
    assert all(f"students/{it}.html" in index for it in ("ada", "bob", "ada-2"))

    said = run("grade", workspace.root / "in/bob", *OPTIONS, status=1)
    assert "=B3*2" in (again := Path("g.csv").read_text("utf-8-sig")) and again.count("bob") == 1
    [backup] = Path("g.csv.backups").iterdir()
    assert "excused" in backup.read_text("utf-8-sig") and backup.name in said


def test_pages_of_an_earlier_release_stay_in_the_index(run, workspace):
    for name in ("ada", "bob"):
        folder(workspace.root / name, NOTHING)
    run("grade", "ada", *OPTIONS, status=1)
    Path("fb/class.json").unlink()
    old = Path("fb/index.html").read_bytes()
    run("grade", "bob", *OPTIONS, status=1)
    assert "students/ada.html" in Path("fb/index.html").read_text("utf-8")
    assert [it.read_bytes() for it in Path("fb/backups").iterdir()] == [old]


def test_a_table_in_another_encoding_is_left_alone(run, workspace):
    Path("g.csv").write_bytes(content := "workspace,solved\nZoë,1".encode("cp1252"))
    assert "CSV UTF-8" in run("grade", ".", *OPTIONS, status=2)
    assert Path("g.csv").read_bytes() == content


def test_a_full_disk_keeps_the_rows_that_are_done(run, workspace, monkeypatch):
    def write_once(path, content, write=gradebook.write_atomically):
        if path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(gradebook, "write_atomically", write_once)
    for name in ("in/ada", "in/bob"):
        folder(workspace.root / name, NOTHING)
    assert "for 1 submission is kept" in run("grade", "in/*", *OPTIONS, status=2)
    assert len(table(Path("g.csv"))) == 1


def notebook(*cells):
    return {
        "hw.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": it} for it in cells]})
    }


CLONE = "def own_copy(x):\n    return x.clone(memory_format=torch.contiguous_format)"
WITH_A_HELPER = "def own_copy(x):\n    return helper(x)"


def ways(course):
    whole, starter = f"import torch\n{CLONE}", course.exercises["own_copy"].solution.starter
    return {
        "beside course.py": {"course.py": "NAME = 'CS101'", "src/own_copy.py": whole},
        "in course.py": {"course.py": whole},
        "in a clone's src": {"course.py": "", "mkdocs.yml": "", "src/own_copy.py": whole},
        "beside an environment": {"pyvenv.cfg": "", COPY: whole, "lib/own_copy-9.py": ""},
        "two in one file": {HANDLE: f"{right('new_handle')}\n{whole}"},
        "uploaded again": {"own_copy.py": own_copy_with("return x"), "own_copy-1.py": whole},
        "an earlier import": notebook(
            "!pip install torch\nimport torch", f"%%exercise own_copy\n{CLONE}"
        ),
        "earlier helpers": notebook(
            "import torch\nx = train_for_a_week()",
            "import not_installed\nFORMAT = torch.contiguous_format",
            "def helper(x):\n    return x.clone(memory_format=FORMAT)",
            f"%%time\n{WITH_A_HELPER}",
        ),
        "below the starter": notebook(f"%%exercise own_copy\n{starter}", whole),
        "%%writefile": notebook(
            "%%writefile own_copy.py\nimport torch\n", f"%%writefile -a own_copy.py\n{CLONE}"
        ),
    }


def test_a_right_answer_is_found_wherever_it_is(course, tmp_path):
    exercise = course.exercises["own_copy"]
    for number, (way, files) in enumerate(ways(course).items()):
        found = find_answers(folder(tmp_path / str(number), files), course, [exercise])
        assert grade(exercise, found.answers[exercise].source).solved, way


DOWNLOADS = {
    "Canvas": ("lovelaceada_1815_77_{}", "turingalan_LATE_1912_78_{}"),
    "Moodle": (
        "Ada Lovelace_15_assignsubmission_file_/{}",
        "Alan Turing_19_assignsubmission_file/{}",
    ),
    "Blackboard": (
        "HW 1_ada_attempt_2026-03-01-09-00-00_{}",
        "HW 1_alan_attempt_2026-03-02-10-00-00_{}",
    ),
}


@pytest.mark.parametrize("platform", DOWNLOADS)
def test_a_download_of_the_whole_class_is_split_by_student(course, tmp_path, platform):
    ada, alan = DOWNLOADS[platform]
    names = [ada.format("new_handle.py"), ada.format("centred.py"), alan.format("own_copy.py")]
    files = dict.fromkeys(names, "# my work")
    unpacked = folder(tmp_path / "unpacked", files)
    for given in (zipped(tmp_path / "class.zip", files), unpacked, unpacked / "*"):
        found = [
            find_answers(it.path, course, course.exercises.values(), it.student).answers
            for it in roster([given])
        ]
        assert sorted(sorted(it.id for it in answers) for answers in found) == [
            ["centred", "new_handle"],
            ["own_copy"],
        ]


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_a_link_out_of_a_submission_is_not_followed(run, workspace):
    folder(workspace.root / "in/bob", {HANDLE: right("new_handle")})
    ada = folder(workspace.root / "in/ada", {"exercises/01_identity/notes.md": ""})
    (ada / HANDLE).symlink_to(workspace.root / "in/bob" / HANDLE)
    (ada / "more").symlink_to("../bob")
    run("grade", "in/ada", *OPTIONS, status=1)
    [row] = table(Path("g.csv"))
    assert row["new_handle"] == "todo" and row["problem"].count("link to somewhere else") == 2


def test_one_submission_cannot_reach_the_pack_the_teacher_or_a_classmate(
    run, workspace, course, monkeypatch
):
    root = workspace.root
    shutil.copytree(course.root / "examples/pack", root / "pack")
    monkeypatch.setenv("TEACHERS_TOKEN", "SECRET")
    (root / "notes.txt").write_text("SECRET")
    bob = folder(root / "in/bob", {COPY: f"{right('own_copy')}# SECRET"}) / COPY
    tries = [
        f"print(open({str(path)!r}).read())"
        for path in (bob, root / "notes.txt", root / "pack/solutions/homework_1/even_rows.py")
    ]
    tries += [
        f"open({str(bob)!r}, 'w')",
        f"os.remove({str(bob)!r})",
        "print(os.environ['TEACHERS_TOKEN'])",
    ]
    body = "".join(
        f"try: {it}; print('REACHED')\nexcept (OSError, KeyError): print('refused')\n"
        for it in tries
    )
    patch = "import json, stridewise.grading.attempt as a; a.Comparison = None"
    folder(root / "in/ada", {COPY: f"import os\n{body}{patch}\ndef own_copy(x): return x"})
    options = ["--with", "pack", "--only", "own_copy", *OPTIONS[2:]]
    run("grade", "in/*", *options, status=1)
    page = Path("fb/students/ada.html").read_text("utf-8")
    assert "refused\n" * len(tries) in page and "SECRET" not in page
    assert [it["own_copy"] for it in table(Path("g.csv"))] == ["failed", "solved"]


def test_each_students_name_stands_above_their_diagnoses(run, workspace):
    folder(workspace.root / "in/ada", NOTHING)
    folder(workspace.root / "in/bob", {COPY: own_copy_with("return x")})
    said = run("grade", "in/*", "--only", "own_copy", "--jobs", "1", status=1)
    assert said.index("ada: 0 of 1") < said.index("bob: 0 of 1") < said.index("not a copy")


def test_gradescope_keeps_a_private_diagnosis_back(run, workspace, course):
    folder(workspace.root / "in", {"even_rows.py": "def even_rows(x): return x", **NOTHING})
    pack = course.root / "examples/pack"
    run(
        "grade",
        "in",
        "--with",
        pack,
        "--only",
        "even_rows,own_copy",
        "--gradescope",
        "r.json",
        status=1,
    )
    tests = {it["name"]: it for it in json.loads(Path("r.json").read_text())["tests"]}
    assert tests["even_rows"]["visibility"] == "after_published"
    assert (
        "grader" not in tests["even_rows"]["output"]
        and tests["own_copy"]["visibility"] == "visible"
    )


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="it has no Ctrl-Z")
def test_suspending_the_command_fails_no_answer(workspace):
    marks = "import os, time\nopen('running', 'w').close()\ntime.sleep(1)\n"
    folder(workspace.root / "in", {HANDLE: marks + right("new_handle")})
    command = [sys.executable, "-m", "stridewise", "grade", "in", "--only", "new_handle"]
    settings = {**os.environ, "STRIDEWISE_TIME_LIMIT": "5"}
    with subprocess.Popen(command, env=settings, start_new_session=True) as grading:
        workers = psutil.Process(grading.pid).children
        while not any(Path(it.cwd(), "running").exists() for it in workers()):
            time.sleep(0.05)
        os.killpg(grading.pid, signal.SIGSTOP)
        time.sleep(6)
        os.killpg(grading.pid, signal.SIGCONT)
    assert grading.returncode == 0


def test_grading_other_exercises_into_a_table_keeps_its_sums_right(run, workspace):
    folder(workspace.root / "ada", NOTHING)
    run("grade", "ada", *OPTIONS, status=1)
    run("grade", "ada", "--only", "own_copy", "--csv", "g.csv", status=1)
    [row] = csv.DictReader(Path("g.csv").read_text("utf-8-sig").splitlines())
    assert (row["todo"], row["total"]) == ("2", "2")

    Path("hw.csv").write_text("new_handle, 2\nown_copy, 3\n")
    options = ("--assignment", "hw.csv", "--csv", "g.csv")
    run("grade", "ada", *options, status=1)
    before = Path("g.csv").read_bytes()
    assert "include new_handle" in run("grade", "ada", *options, "--only", "own_copy", status=2)
    assert Path("g.csv").read_bytes() == before
