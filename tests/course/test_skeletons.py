"""`tools/author.py --new` writes an exercise that lacks only its own words."""

import pytest

from stridewise.authoring.proofs import prove
from stridewise.authoring.skeletons import add_exercise
from stridewise.course.catalogue import Course
from stridewise.course.errors import CourseError


def test_a_new_exercise_passes_every_proof_but_one_and_is_never_overwritten(tmp_path):
    (tmp_path / "lessons").mkdir()
    (tmp_path / "lessons/01_new.md").write_text(
        "---\npart: I\nneeds: []\nexercises: []\n---\n# New"
    )
    solution, _ = add_exercise(Course(tmp_path), "01_new", "my_exercise")
    problems = prove(Course(tmp_path).exercises["my_exercise"]).problems
    assert problems == ["my_exercise needs its own words in place of each TODO."]
    solution.write_text("my work")
    for lesson, name, said in [
        ("01_new", "my_exercise", "exists already"),
        ("01_new", "../x", "cannot be an id"),
        ("02_none", "other", "front matter first"),
    ]:
        with pytest.raises(CourseError, match=said):
            add_exercise(Course(tmp_path), lesson, name)
    assert solution.read_text() == "my work"
