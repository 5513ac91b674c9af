"""A run of many exercises is shared among workers, and gives the verdicts of one worker."""

import os
import time
from threading import Event

import psutil
import pytest
from commands import own_copy_with, run_module, save

from stridewise.grading import helpers as helpers_module
from stridewise.grading.helpers import Helpers, Job, helpers_for
from stridewise.grading.verdict import Verdict

# Stands in for a machine with two cores, and a run that is long enough.
ONE_HELPER = "import stridewise.grading.plugin\nstridewise.grading.plugin.helpers_for = bool\n"


def job_for(course, source):
    exercise = course.exercises["own_copy"]
    return Job(exercise, source.encode(), exercise.relative_path)


def test_a_short_run_or_a_small_machine_gets_no_helper(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=2**36)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert (helpers_for(5), helpers_for(120)) == (0, 1)
    memory = memory._replace(available=2**30)
    assert helpers_for(120) == 0


def test_each_verdict_goes_to_its_own_exercise(workspace):
    (workspace.root / "conftest.py").write_text(ONE_HELPER)
    save(workspace, "new_handle")
    save(workspace, "own_copy", own_copy_with("return x.contiguous()"))
    save(workspace, "centred")
    said = run_module("pytest").stdout
    assert "1 failed, 2 passed" in said and "own_copy: the values are right" in said
    standings = workspace.standings()
    assert [standings[name] for name in ("new_handle", "own_copy", "centred")] == [
        "solved",
        "started",
        "solved",
    ]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Verdict(True), Verdict(True)),
        (Verdict(False, headline="too slow.", is_fatal=True), None),
        (OSError(), None),
    ],
)
def test_the_caller_grades_again_what_a_helper_could_not(course, monkeypatch, result, expected):
    has_begun = Event()

    def grade(*_, **__):
        has_begun.set()
        if isinstance(result, Exception):
            raise result
        return result

    monkeypatch.setattr(helpers_module.Grader, "grade", grade)
    helpers, job = Helpers(course), job_for(course, "# saved first")
    helpers.start([job], 1)
    assert has_begun.wait(60)
    assert helpers.verdict(job_for(course, "# saved since")) is None
    assert helpers.verdict(job) == expected
    helpers.close()


def test_closing_stops_a_busy_helper_and_its_worker(course):
    me = psutil.Process()
    before = set(me.children())
    helpers = Helpers(course)
    helpers.start([job_for(course, own_copy_with("while True: pass"))], 1)
    while not (workers := set(me.children()) - before):
        time.sleep(0.01)
    helpers.close()
    assert not any(worker.is_running() for worker in workers)
