import json
import os

import pytest
from commands import make_workspace, own_copy_with, save
from submissions import table


def test_grade_json_covers_every_exercise_and_writes_nothing(run, workspace, course):
    save(workspace, "centred")
    save(workspace, "own_copy", own_copy_with("return x"))
    workspace.path(course.exercises["fill_from_flat"]).unlink()
    rows = [json.loads(line) for line in run("grade", ".", "--json", status=1).splitlines()]
    status = {row["exercise"]: row["status"] for row in rows}
    assert list(status) == list(course.exercises)
    assert list(rows[0]) == ["workspace", "exercise", "status", "message"]
    assert (status.pop("centred"), status.pop("own_copy")) == ("solved", "failed")
    assert set(status.values()) == {"todo"}
    assert not workspace.private.exists()


@pytest.mark.slow
def test_grade_exits_0_when_all_is_solved(run, workspace, course):
    for name in course.exercises:
        save(workspace, name)
    assert "That is the whole course" in run("grade")


def test_grade_names_a_folder_that_is_no_workspace(run, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "has no exercises folder" in run("grade", tmp_path / "empty", status=2)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_class_is_graded_into_a_table(run, workspace, course):
    handed_in = workspace.root / "in"
    ada, formula = make_workspace(handed_in / "ada é"), make_workspace(workspace.root / "=1+1")
    save(ada, "own_copy")
    unreadable = ada.path(course.exercises["centred"])
    unreadable.unlink()
    unreadable.mkdir()
    save(formula, "own_copy", own_copy_with("torch.save(x, 'x.pt'); return x"))
    own_checks = formula.root / "tests/grading/04_views_and_copies/test_own_copy.py"
    own_checks.parent.mkdir(parents=True)
    own_checks.write_text("def test_nothing(own_copy): pass")
    (handed_in / "a.zip").touch()
    before = listing(handed_in), listing(formula.root)

    said = run("grade", "in/*", "=1+1", "--csv", "grades.csv", "--jobs", 2, status=1)
    broken, good, bad = table(workspace.root / "grades.csv")
    assert "no exercises folder" in broken["problem"] and broken["solved"] == "0"
    assert good["workspace"] == f"in{os.sep}ada é" and good["total"] == str(len(course.exercises))
    assert (good["solved"], good["own_copy"], good["centred"]) == ("1", "solved", "failed")
    assert (bad["workspace"], bad["own_copy"]) == ("'=1+1", "failed")
    assert "[3/3]" in said and (listing(handed_in), listing(formula.root)) == before
    run("grade", ".", "--csv", "grades.csv", status=1)  # its own table may be replaced


@pytest.mark.parametrize("name", ["pytest.ini", "exercises", "absent/grades.csv"])
def test_the_table_replaces_no_other_file(run, workspace, name):
    before = listing(workspace.root)
    assert "Give --csv" in run("grade", ".", "--csv", name, status=2)
    assert listing(workspace.root) == before
