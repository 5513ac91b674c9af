import json

import pytest
from commands import own_copy_with, save
from submissions import COPY, HANDLE, folder, right, table, zipped

from stridewise.course.errors import CourseError
from stridewise.marking.assignment import Assignment
from stridewise.marking.gradebook import Gradebook


def points(course, tmp_path, content, only=None):
    path = tmp_path / "homework.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {it.id: value for it, value in Assignment.of(course, only, path).points.items()}


@pytest.mark.parametrize(
    "content",
    [
        "own_copy, 2.5, the hard one\nnew_handle, 1\n",
        "Exercise,Points\r\nown_copy,2.5\r\n,\r\nnew_handle,1\r\n",
        "\ufeffsep=;\nexercise;points\nown_copy;2,5\nnew_handle;1",
        "exercise,week,points\nown_copy,3,2.5\nnew_handle,4,1",
        "exercise,points,week\nown_copy,2.5,3\nnew_handle,1,4",
        "week,exercise,points\n3,own_copy,2.5\n,new_handle,1",
        "own_copy: 2,5\nnew_handle 1, the easy one",
        ",own_copy,2.5\n,new_handle,1",
        '"own_copy","2,5"\n"new_handle","1"',
        "# week 1\nown_copy: 2.5  # the hard one\n\nnew_handle = 1",
        f"{COPY}\t2.5\nnew_handle.py 1".encode("utf-16"),
    ],
)
def test_an_assignment_is_read_as_people_write_it(course, tmp_path, content):
    assert points(course, tmp_path, content) == {"own_copy": 2.5, "new_handle": 1}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            "own_copy, 1\nown_cpy, 2",
            "line 2: There is no exercise 'own_cpy'. Did you mean own_copy",
        ),
        ("own_copy, 1\nown_copy, 2", "line 2: own_copy is listed twice"),
        *(
            (f"own_copy, {it}", "not a number of points")
            for it in ("-1", "nan", "two", "2,5", "#REF!")
        ),
        ("own_copy; 1,000", "not a number of points"),
        ("own_copy,\nnew_handle, 2", "line 1 has no points"),
        ("own_copy, 1\n,3", "does not start with an exercise"),
        ("exercise, week\nown_copy, 3", "No column is headed"),
        ("exercise, points\n", "names no exercise"),
        (b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_faulty_assignment_is_refused_by_its_line(course, tmp_path, content, said):
    with pytest.raises(CourseError, match=said):
        points(course, tmp_path, content)


def test_a_lesson_stands_for_its_exercises(course, tmp_path):
    lesson = course.exercises["own_copy"].lesson
    assert points(course, tmp_path, "4, 2") == dict.fromkeys(lesson.exercise_ids, 2)
    assert points(course, tmp_path, lesson.id, only="own_copy") == {"own_copy": 1}


def test_with_only_the_status_and_the_table_are_about_those_exercises(run, workspace):
    save(workspace, "own_copy")
    save(workspace, "new_handle")
    save(workspace, "centred", "def centred(x): ...")
    assert "2 of 2 solved" in run("grade", ".", "--only", "own_copy,new_handle", "--csv", "a.csv")
    [row] = table(workspace.root / "a.csv")
    assert list(row)[5:] == ["problem", "new_handle", "own_copy", "error"]


def test_a_capstone_earns_its_points_symptom_by_symptom(run, workspace, course):
    solution = course.exercises["kv_cache"].solution
    bugs = [it.name for it in solution.others if it.is_starter]
    save(workspace, "kv_cache", solution.with_bugs(bugs[:1]))
    save(workspace, "own_copy")
    save(workspace, "training_loop", "raise ValueError")
    text = f"kv_cache, {2 * len(bugs)}\nown_copy, 1.5\ntraining_loop, 9\nnew_handle, 1"
    (workspace.root / "hw.csv").write_text(text)
    said = run("grade", ".", "--assignment", "hw.csv", "--json", "--csv", "a.csv", status=1)
    rows = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
    assert [it["points"] for it in rows] == [2 * len(bugs) - 2, 1.5, 0, 0]
    [row] = table(workspace.root / "a.csv")
    assert float(row["points"]) == 2 * len(bugs) - 0.5
    assert float(row["max_points"]) == 2 * len(bugs) + 11.5


@pytest.mark.slow
def test_an_endless_loop_holds_up_no_other_student(run, workspace, monkeypatch):
    # The loop cannot end, so the run is stopped when the others are done. No clock is read.
    def add_and_stop(table, submission, add=Gradebook.add):
        add(table, submission)
        if submission.name.endswith("d"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Gradebook, "add", add_and_stop)
    monkeypatch.setenv("STRIDEWISE_TIME_LIMIT", "600")
    folder(workspace.root / "in/a", {COPY: "while True: pass"})
    zipped(workspace.root / "in/b.zip", {COPY: own_copy_with("return x")})
    folder(workspace.root / "in/c", {COPY: right("own_copy")})
    folder(workspace.root / "in/d", {HANDLE: ""})
    said = run("grade", "in/*", "--only", "own_copy", "--jobs", 2, "--csv", "a.csv", status=130)
    statuses = [it["own_copy"] for it in table(workspace.root / "a.csv")]
    assert statuses == ["failed", "solved", "todo"] and "is kept" in said
