"""Each answer is found wherever it is, and every guess is told."""

import json
import stat
import zipfile
from pathlib import Path

import pytest
from submissions import COPY, HANDLE, folder, right, zipped

from stridewise.marking.files import UnusableError
from stridewise.marking.finding import find_answers

ANSWER = right("new_handle")


@pytest.fixture
def find(course):
    def find(submission):
        found = find_answers(submission, course, course.exercises.values())
        answers = {it.id: answer.source.decode() for it, answer in found.answers.items()}
        return {name: it.replace("\r", "") for name, it in answers.items()}, " ".join(
            found.problems
        )

    return find


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": [it]} for it in cells]})


@pytest.mark.parametrize("pack", [folder, zipped])
@pytest.mark.parametrize(
    ("name", "told"),
    [
        (f"ada/homework/{HANDLE}", "ada/homework/exercises/ stands for exercises/"),
        ("Exercises/01_identity/new_handle.py", "Exercises/ stands for exercises/"),
        ("01_identity/new_handle.py", "the top folder stands for exercises/"),
        ("exercises/01_Identity/new_handle.py", "from exercises/01_Identity/new_handle.py"),
        ("exercises/new_handle.py", "from exercises/new_handle.py"),
        ("exercises/02_strides/new_handle.py", "from exercises/02_strides/new_handle.py"),
        ("new_handle-1.py", "from new_handle-1.py"),
        ("New Handle (2).PY", "from New Handle (2).PY"),
        ("new_handle.py.txt", "from new_handle.py.txt"),
        ("lovelaceada_1815_77_new_handle.py", "from lovelaceada_1815_77_new_handle.py"),
        ("homework.py", "from homework.py"),
    ],
)
def test_a_misplaced_answer_is_found_and_the_guess_is_told(find, tmp_path, pack, name, told):
    answers, problem = find(pack(tmp_path / "ada.zip", {name: ANSWER}))
    assert answers == {"new_handle": ANSWER}
    assert told in problem


def test_litter_and_backups_are_neither_graded_nor_mentioned(find, tmp_path):
    litter = [f"__MACOSX/{HANDLE}", "exercises/01_identity/._new_handle.py", ".DS_Store"]
    litter += [".stridewise/backups/new_handle.py", ".ipynb_checkpoints/new_handle.py"]
    files = {HANDLE: ANSWER, **dict.fromkeys(litter, "x = 1")}
    assert find(zipped(tmp_path / "ada.zip", files)) == ({"new_handle": ANSWER}, "")


def test_unused_files_are_listed(find, tmp_path):
    files = {HANDLE: ANSWER, "essay.pdf": "", "scratch.py": "x = 1"}
    assert find(folder(tmp_path / "ada", files))[1] == "Not used: essay.pdf and scratch.py."


def test_work_in_a_copy_wins_over_an_untouched_starter(find, tmp_path, course):
    starter = course.exercises["new_handle"].solution.starter
    files = {HANDLE: starter, "exercises/01_identity/new_handle-1.py": ANSWER}
    assert find(folder(tmp_path / "ada", files))[0] == {"new_handle": ANSWER}


def test_of_two_answers_the_one_in_the_right_place_is_graded(find, tmp_path):
    wrong = "def new_handle(x):\n    return x\n"
    answers, problem = find(folder(tmp_path / "ada", {HANDLE: wrong, "new_handle.py": ANSWER}))
    assert answers == {"new_handle": wrong}
    assert f"ambiguous: {HANDLE} was graded, and not new_handle.py" in problem


def test_of_two_numbered_uploads_the_later_is_graded(find, tmp_path):
    files = {"new_handle-9.py": "new_handle = 9", "new_handle-10.py": ANSWER}
    assert find(folder(tmp_path / "ada", files))[0] == {"new_handle": ANSWER}


def test_the_solutions_in_a_whole_clone_earn_nothing(find, tmp_path, course):
    solution = course.exercises["own_copy"].solution_path.read_text("utf-8")
    files = {"course.py": "", HANDLE: ANSWER, "solutions/04_views_and_copies/own_copy.py": solution}
    assert find(folder(tmp_path / "ada", files)) == ({"new_handle": ANSWER}, "")


def test_a_zip_in_a_folder_or_in_a_zip_is_opened(find, tmp_path):
    inner = zipped(folder(tmp_path / "ada", {}) / "work.zip", {HANDLE: ANSWER})
    outer = zipped(tmp_path / "outer.zip", {"work.zip": inner.read_bytes()})
    assert find(inner.parent)[0] == find(outer)[0] == {"new_handle": ANSWER}


def test_a_notebook_gives_its_exercise_cells_and_not_the_lessons(find, tmp_path, monkeypatch):
    path, read = tmp_path / "ada.ipynb", Path.read_text
    monkeypatch.setattr(  # as if a lesson had this cell
        Path,
        "read_text",
        lambda it, *rest, **more: (
            read(it, *rest, **more) + "def own_copy(x): ..." * (it.suffix == ".md")
        ),
    )
    path.write_text(notebook("def own_copy(x): ...", f"%%exercise new_handle\n{ANSWER}"))
    answers, problem = find(path)
    assert answers == {"new_handle": f"\n{ANSWER}"} and "ada.ipynb, cell 2" in problem


def test_a_plain_cell_gets_the_imports_above_it(find, tmp_path):
    path = tmp_path / "ada.ipynb"
    path.write_text(notebook("!ls\nimport torch, wandb", "def own_copy(x): torch"))
    assert find(path)[0] == {"own_copy": "import torch\ndef own_copy(x): torch"}


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"cells": [3]}', '{"cells": [{"cell_type": "code"}]}']
)
def test_a_damaged_notebook_is_named_and_the_rest_is_graded(find, tmp_path, text):
    answers, problem = find(folder(tmp_path / "ada", {HANDLE: ANSWER, "a.ipynb": text}))
    assert list(answers) == ["new_handle"] and "a.ipynb is damaged" in problem


@pytest.mark.parametrize(
    "name", ["../out.py", "a/../../out.py", "/out.py", "C:/out.py", "..\\o.py"]
)
def test_a_zip_with_a_path_that_leads_outside_is_refused(find, tmp_path, name):
    path = zipped(tmp_path / "ada.zip", {HANDLE: ANSWER, name: ""})
    with pytest.raises(UnusableError, match="leads outside"):
        find(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_zip_with_a_link_is_refused(find, tmp_path):
    link = zipfile.ZipInfo(COPY)
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(UnusableError, match="a link"):
        find(zipped(tmp_path / "ada.zip", {link: "../answers/own_copy.py"}))


def test_a_zip_that_unpacks_to_too_much_is_refused(find, tmp_path):
    megabyte = bytes(2**20)
    with pytest.raises(UnusableError, match="too large"):
        find(zipped(tmp_path / "ada.zip", {f"{it}.py": megabyte for it in range(201)}))


def test_every_kind_of_damage_to_a_zip_is_refused_or_harmless(find, tmp_path):
    path = zipped(tmp_path / "ada.zip", {HANDLE: ANSWER})
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert find(path)[0] == {"new_handle": ANSWER}
            except UnusableError:
                refused += 1
    assert refused > len(whole) // 7
