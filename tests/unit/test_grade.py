import pytest
import torch
from commands import own_copy_with

from stridewise._text.evidence import Drawing, Paragraph
from stridewise.course.catalogue import load_course
from stridewise.course.errors import CourseError
from stridewise.grading.attempt import grade
from stridewise.grading.supervisor import Grader


@pytest.fixture
def exercise(course):
    return course.exercises["own_copy"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def own_copy(x)\n    pass\n", ["cannot read the file", "own_copy.py:1"]),
        ("def own_copy(x):\n    y = x\n\treturn y\n", ["own_copy.py:3", "the file has tabs"]),
        (own_copy_with("torch.set_grad_enabled(False)"), ["also changed grad mode"]),
        ("x = 1\0", ["cannot read the file"]),
        ("def other(x): pass\n", ["does not define own_copy", "reset own_copy"]),
        ("import nothing_here\n", ["ModuleNotFoundError", "own_copy.py:1", "being imported"]),
        ("def own_copy(): pass\n", ["does not accept the arguments"]),
        (own_copy_with("sys.exit(0)"), ["exits", "own_copy.py:4  sys.exit(0)"]),
        (own_copy_with("assert x is None"), ["raised AssertionError", "own_copy.py:4"]),
        (own_copy_with("return own_copy(x)"), ["RecursionError", "own_copy.py:4"]),
        (own_copy_with("x.clone()"), ["is None, not a Tensor"]),
        (own_copy_with("return x.numpy()"), ["type ndarray, not Tensor"]),
        (own_copy_with("return x.view(-1)"), ["shape (6,), and should have shape (2, 3)"]),
        (own_copy_with("return x.double()"), ["dtype float64, and should have dtype float32"]),
        (own_copy_with("return x.to_sparse()"), ["not an ordinary one"]),
        (own_copy_with("raise ValueError('\\x1b[2J')"), ["ValueError: \\x1b[2J"]),
    ],
)
def test_an_accident_is_said_plainly(exercise, source, said):
    verdict = grade(exercise, source.encode())
    diagnosis = " ".join(verdict.diagnosis(exercise).split(" \n"))
    assert not verdict.solved
    assert all(words in diagnosis for words in said), diagnosis
    assert "Traceback" not in diagnosis and "grading" not in diagnosis


def test_global_settings_are_put_back(exercise):
    rng = torch.get_rng_state()
    source = "import torch\ntorch.set_default_dtype(torch.float64)\ntorch.set_grad_enabled(False)\n"
    grade(exercise, f"{source}torch.manual_seed(1)".encode())
    assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), rng)


@pytest.mark.slow
def test_no_reference_answer_costs_a_new_worker(course):
    with Grader(course) as grader:
        worker = grader.start()
        for exercise in course.exercises.values():
            source = exercise.solution.reference.source.encode()
            assert grader.grade(exercise, source, exercise.relative_path).solved
            assert grader.start() is worker, exercise.id


@pytest.mark.parametrize("setting", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_limit_is_named(course, monkeypatch, setting):
    monkeypatch.setenv("STRIDEWISE_MEMORY_LIMIT", setting)
    with pytest.raises(CourseError, match="STRIDEWISE_MEMORY_LIMIT must be a number of MiB"):
        Grader(course)


def test_a_verdict_keeps_its_evidence_as_data(exercise):
    with Grader(load_course()) as grader:
        copies = own_copy_with("return x.contiguous().clone()  # <b>")
        verdicts = [
            grader.grade(exercise, source.encode(), exercise.relative_path)
            for source in (own_copy_with("return x"), copies)
        ]
    assert [type(part) for part in verdicts[0].evidence] == [Paragraph, Drawing]
    assert verdicts[0].evidence[1].svg.startswith("<svg") and "<img" in verdicts[0]._repr_html_()
    assert verdicts[1].evidence[1].rows[0][1] == "own_copy.py:4"
    assert "&lt;b&gt;" in verdicts[1]._repr_html_()
