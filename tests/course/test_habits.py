"""Ordinary habits do not turn a right answer into a wrong one."""

import ast
import re

import pytest
from commands import own_copy_with, save

from stridewise.course.catalogue import load_course
from stridewise.grading.attempt import grade
from stridewise.grading.check_files import load_checks
from stridewise.grading.supervisor import Grader

LOOKS = """
if type({0}) in (__import__("torch").Tensor, __import__("torch").nn.Parameter):
    print({0}, f"{{{0}}}")
    sw.show(x={0})
"""


def with_looks(source):
    """Prints and draws each argument, and each variable when it is assigned."""

    def looks(names):
        return ast.parse("".join(map(LOOKS.format, names))).body

    class Curious(ast.NodeTransformer):
        def visit_FunctionDef(self, node):
            self.generic_visit(node)
            node.body[:0] = looks(argument.arg for argument in node.args.args)
            return node

        def visit_Assign(self, node):
            return [node, *looks(it.id for it in node.targets if isinstance(it, ast.Name))]

    tree = ast.parse(source)
    tree.body[-1] = Curious().visit(tree.body[-1])
    return f"import stridewise as sw\n{ast.unparse(tree)}"


@pytest.mark.parametrize("lesson", load_course().lessons[:15], ids=lambda lesson: lesson.id)
@pytest.mark.slow_after(3)
def test_looking_is_free(lesson):
    for exercise in lesson.exercises:
        assert not load_checks(exercise.checks_path).is_simulated  # there, a print is a wait
        source = with_looks(exercise.solution.reference.source)
        verdict = grade(exercise, source.encode(), thoroughness=0)
        assert verdict.solved, verdict.diagnosis(exercise)


def test_what_a_print_computes_is_free_but_what_it_keeps_is_not(course):
    exercise, copy = course.exercises["own_copy"], "x.clone(memory_format=torch.contiguous_format)"
    assert grade(exercise, own_copy_with(f"print(x.tolist())\n    return {copy}").encode()).solved
    sneaky = own_copy_with(f"print(y := {copy})\n    return y.clone()")
    assert grade(exercise, sneaky.encode()).check == "test_it_copies_once"


@pytest.mark.slow
def test_a_slow_answer_is_told_that_it_is_slow(workspace, course, monkeypatch):
    monkeypatch.setenv("STRIDEWISE_TIME_LIMIT", "3")
    monkeypatch.setenv("STRIDEWISE_MEMORY_LIMIT", "100")
    body = """result = x.new_empty(x.shape)
    for index in list(__import__("numpy").ndindex(x.shape)) if x.numel() < 99 else iter(tuple, 1):
        result[index] = x[index]
    return result"""
    path = save(workspace, "own_copy", own_copy_with(body))
    with Grader(course) as grader:
        verdict = grader.grade(course.exercises["own_copy"], path.read_bytes(), path)
    assert "too slow" in verdict.headline and "failed none" in verdict.idea


def test_checks_import_only_what_a_teachers_pack_may_import(course):
    public = {"stridewise", *(f"stridewise.checks{it}" for it in ("", ".streams", ".peaks"))}
    public |= {"stridewise.checks.overlap", "stridewise.checks.mapped_files"}
    for exercise in course.exercises.values():
        imported = re.findall(
            r"^ *from (stridewise\S*)", exercise.checks_path.read_text("utf-8"), re.M
        )
        assert set(imported) <= public, exercise.id
