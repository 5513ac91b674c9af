"""Each right answer to an exercise on streams, in a plain program that a real GPU can run."""

import runpy
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from stridewise.checks.streams import simulated_job
from stridewise.course.catalogue import load_course
from stridewise.cuda.adapter.gpu_use import requiring_gpu_work
from stridewise.grading.check_files import load_checks

EXERCISES = [
    exercise
    for exercise in load_course().exercises.values()
    if "SIMULATED = True" in exercise.checks_path.read_text("utf-8")
]
each = pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.id)


def right_programs(exercise):
    plain_run, solution = runpy.run_path(str(exercise.checks_path))["plain_run"], exercise.solution
    for answer in [solution.reference, *solution.others]:
        if answer.caught_by is None:
            names = {"__name__": "answer"}
            exec(answer.source, names)
            program = names[solution.name] if solution.name else SimpleNamespace(**names)
            yield partial(plain_run, program)


@each
def test_under_the_simulator(exercise):
    for program in right_programs(exercise):
        ranks = load_checks(exercise.checks_path).ranks
        with simulated_job(ranks) as gpu, requiring_gpu_work("plain_run"):
            got, intended = program()
        assert got == intended and not gpu.races


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no real GPU here")
@each
def test_on_a_real_gpu(exercise):
    if load_checks(exercise.checks_path).ranks > 1:
        pytest.skip("it needs one process for each of several GPUs")
    for program in right_programs(exercise):
        got, intended = program()
        assert got == intended


@each
def test_every_answer_is_plain_torch(exercise):
    solution = exercise.solution
    sources = [solution.starter, *(it.source for it in [solution.reference, *solution.others])]
    assert not any("stridewise" in source or "simulate_cuda" in source for source in sources)
