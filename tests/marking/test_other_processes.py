"""A student's code cannot read what the teacher's processes hold."""

import os
import sys

import pytest

from stridewise.grading.supervisor import Grader


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_graders_own_process_is_hidden(course, tmp_path):
    exercise = course.exercises["new_handle"]
    with Grader(course, hidden=[tmp_path]) as grader:
        for name in ("environ", "cmdline"):
            source = f"open('/proc/{os.getpid()}/{name}').read()\ndef new_handle(x): return x[:]"
            verdict = grader.grade(exercise, source.encode(), exercise.relative_path)
            assert "PermissionError" in verdict.diagnosis(exercise)
