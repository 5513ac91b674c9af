"""Private exercises, tried on a copy of the example pack."""

import shutil

import pytest
import torch
from submissions import COPY, folder, right, table

from stridewise.grading.check_files import load_checks

STARTER = "exercises/homework_1/even_rows.py"
CHECKS = "tests/grading/homework_1/test_even_rows.py"


@pytest.fixture
def example(course):
    return course.root / "examples/pack"


@pytest.fixture
def pack(example, workspace):
    return shutil.copytree(example, workspace.root.parent / "my pack")


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_proving_writes_a_starter_that_gives_nothing_away(run, pack, example):
    shutil.rmtree(pack / "exercises")
    shutil.rmtree(pack / "transcripts")
    assert "even_rows: proved" in run("prove", pack)
    for name in (STARTER, "transcripts/even_rows.txt"):
        assert (pack / name).read_bytes() == (example / name).read_bytes()
    assert "::2" not in (pack / STARTER).read_text()


def test_proving_backs_up_an_edited_starter(run, pack):
    (pack / STARTER).write_text("my attempt")
    run("prove", pack)
    assert [it.read_text() for it in (pack / ".stridewise").rglob("*.py")] == ["my attempt"]


def test_checks_that_miss_a_mistake_are_not_proved(run, pack):
    edit(pack / CHECKS, "assert_shares(result=even_rows(x), x=x)", "even_rows(x)")
    assert "with_a_list should fail at test_it_is_a_view" in run("prove", pack, status=1)


def test_a_fault_in_the_checks_is_told_once_and_as_the_packs(run, pack):
    edit(pack / CHECKS, "layouts(5, 3)", "layouts('five')")
    said = " ".join(run("prove", pack, status=1).split())
    assert said.count("the grader failed") == 1 and "the pack's test_even_rows.py" in said


@pytest.mark.slow
def test_a_class_is_graded_with_the_pack(run, pack, workspace):
    answer = "def even_rows(x):\n    return x[::2]"
    folder(workspace.root / "in/ada", {"even_rows.py": answer, COPY: right("own_copy")})
    folder(workspace.root / "in/bo", {STARTER: f"{answer}.clone()"})
    folder(workspace.root / "in/cy", {STARTER: (pack / STARTER).read_text()})
    options = ["--with", pack, "--assignment", pack / "assignment.csv", "--jobs=1"]
    said = run("grade", "in/*", *options, "--csv", "a.csv", "--json", status=1)
    rows = [(it["even_rows"], it["points"]) for it in table(workspace.root / "a.csv")]
    assert rows == [("solved", "5"), ("failed", "0"), ("todo", "0")]
    assert "the result is a copy" in said and "hint even_rows" not in said


def test_a_students_commands_know_nothing_of_the_pack(run):
    assert "There is no exercise" in run("solution", "even_rows", "--yes", status=2)


def test_a_folder_that_is_no_pack_is_named(run, pack):
    assert "is not a pack" in run("grade", ".", "--with", pack / "exercises", status=2)
    (pack / CHECKS).unlink()
    assert "test_even_rows.py is missing" in run("prove", pack, status=2)


def test_a_pack_that_uses_a_renamed_assertion_still_loads(tmp_path):
    (path := tmp_path / "test_old.py").write_text(
        "from stridewise.checks import assert_peak_at_most\n"
        "def test_peak(answer):\n    with assert_peak_at_most(100): answer()"
    )
    [check] = load_checks(path).checks
    with pytest.raises(AssertionError, match="held 400 bytes at one time"):
        check.function(lambda: torch.empty(100))
