"""A crash on a library's own thread must not fail a right answer."""

import sys

import pytest

from stridewise.grading.supervisor import Grader

CRASHES_ONCE = """
import ctypes, os, time
if not os.path.exists({marker!r}):
    os.mkdir({marker!r})
    ctypes.CDLL(None).pthread_create(ctypes.byref(ctypes.c_ulong()), None, None, None)
    time.sleep(10)

def new_handle(x):
    return x[:]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it starts a thread with the C library")
def test_the_answer_is_graded_again(course, tmp_path):
    exercise, marker = course.exercises["new_handle"], tmp_path / "has crashed"
    source = CRASHES_ONCE.format(marker=str(marker)).encode()
    with Grader(course) as grader:
        assert grader.grade(exercise, source, exercise.relative_path).solved
    assert marker.exists()
