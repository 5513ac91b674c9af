"""Gradescope's results.json, for one submission.

The format: https://gradescope-autograders.readthedocs.io/en/latest/specs/
"""

import json
from pathlib import Path

from stridewise.course.files import require_writable, write_atomically
from stridewise.marking.assignment import Assignment
from stridewise.marking.marks import Mark, Submission

_WRITER = {"written_by": "stridewise"}
_NOT_JUDGED = "The grader failed on some answers, so this score is not final. Tell your teacher."


def check_destination(path: Path) -> None:
    require_writable(path, "--gradescope", b'"written_by": "stridewise"')


def write(path: Path, submission: Submission, assignment: Assignment) -> None:
    said = [submission.problem, _NOT_JUDGED if submission.count("error") else ""]
    results = {
        "extra_data": _WRITER,
        "score": round(submission.points, 2),
        "output": "\n\n".join(filter(None, said)),
        # Otherwise a student's own words could be shown as HTML.
        **dict.fromkeys(["output_format", "test_output_format", "test_name_format"], "text"),
        "tests": [_test(mark, assignment.points[mark.exercise]) for mark in submission.marks],
    }
    write_atomically(path, f"{json.dumps(results, indent=1)}\n".encode())


def _test(mark: Mark, most: float) -> dict[str, object]:
    return {
        "name": mark.exercise.id,
        "score": round(mark.points, 2),
        "max_score": most,
        "status": "passed" if mark.status == "solved" else "failed",
        # Its diagnosis shows the inputs and the expected values.
        "visibility": "after_published" if mark.exercise.lesson.is_private else "visible",
        "output": mark.verdict.diagnosis(mark.exercise) if mark.verdict else mark.message,
    }
