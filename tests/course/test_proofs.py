"""Every exercise that a lesson names is proved, so none can be added without its proofs."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from stridewise.authoring.proofs import prove
from stridewise.course.catalogue import load_course

COURSE = load_course()
PINNED_TORCH = re.search(r"torch==(\S+)", (COURSE.root / "requirements.txt").read_text())[1]


def comparable(transcript):
    """Transcripts quote torch's errors and numbers, which are those of the pinned build."""
    if version("torch").partition("+")[0] == PINNED_TORCH and sys.platform == "linux":
        return re.sub(r"about [\d.,]+ \w+", "about so much", " ".join(transcript.split()))
    return re.findall(r"^=== .*\n\n.*", transcript, re.MULTILINE)


def case(exercise):
    """A capstone has many answers, and each of them is a whole program."""
    marks = [pytest.mark.slow] if exercise.lesson.has_capstones else []
    return pytest.param(exercise, id=exercise.id, marks=marks)


@pytest.mark.parametrize("exercise", [case(it) for it in COURSE.exercises.values()])
def test_the_four_proofs_and_the_transcript(exercise):
    proof = prove(exercise)
    assert not proof.problems, "\n\n".join(proof.problems)
    recorded = (Path(__file__).parent / "transcripts" / f"{exercise.id}.txt").read_text("utf-8")
    assert comparable(proof.transcript) == comparable(recorded), (
        f"A diagnosis changed. Run tools/author.py {exercise.id}, and read the diff."
    )


def test_no_diagnosis_calls_a_stream_by_a_number():
    for path in (Path(__file__).parent / "transcripts").iterdir():
        assert re.findall(r"\bstream \d\d.*", path.read_text("utf-8")) == [], path.name


def test_no_solution_check_or_transcript_is_left_out_of_the_course():
    exercises = COURSE.exercises.values()
    assert set(COURSE.root.glob("solutions/*/*.py")) == {it.solution_path for it in exercises}
    assert set(COURSE.root.glob("tests/grading/*/*.py")) == {it.checks_path for it in exercises}
    transcripts = (Path(__file__).parent / "transcripts").iterdir()
    assert {path.stem for path in transcripts} == set(COURSE.exercises)
