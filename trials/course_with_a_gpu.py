"""Runs every lesson and every right answer on a machine that has a GPU, or on the null GPU.

Each lesson runs as it is downloaded, which hides the GPU, and as it is copied, which does not. The
two must print the same, and must not open a CUDA context, which takes the GPU's memory.

Name some lessons to run only those, with their exercises. It needs Linux.
"""

import ast
import io
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import ModuleType

import torch

from stridewise._torch.process import import_compiler
from stridewise.course.catalogue import Lesson, load_course
from stridewise.grading.supervisor import Grader
from stridewise.site.script import HIDE_THE_GPU
from stridewise.site.source import Code, read_cells

# Such an output depends on addresses, or on other processes.
VARIES = re.compile(r"\bid\(|num_workers|/proc")


def printed_by(cell: Code, path: Path, names: dict[str, object]) -> str:
    """As in a notebook, with the value of a last expression."""
    path.write_text(cell.source, "utf-8")  # reports quote its lines
    *statements, last = ast.parse(cell.source).body
    with redirect_stdout(io.StringIO()) as printed:
        try:
            exec(compile(ast.Module(statements, []), path.name, "exec"), names)
            if not isinstance(last, ast.Expr):
                exec(compile(ast.Module([last], []), path.name, "exec"), names)
            else:
                print(eval(compile(ast.Expression(last.value), path.name, "eval"), names))
        except Exception as error:
            if type(error).__name__ != cell.raises and not cell.prediction:
                raise
            print(type(error).__name__)
    return "" if VARIES.search(cell.source) else printed.getvalue()


def run_here(cells: list[Code], hides_the_gpu: bool) -> list[tuple[str, bool]]:
    """For each cell: what it printed, and whether a context was open afterwards."""
    if hides_the_gpu:
        exec(HIDE_THE_GPU, {"os": os})
    else:  # torch's own check opens a context, even for parameters on the CPU
        torch.optim.Optimizer._accelerator_graph_capture_health_check = lambda _: None
    warnings.simplefilter("ignore")
    main = sys.modules["__main__"] = ModuleType("__main__")  # where pickle looks
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return [
            (printed_by(cell, Path(f"cell{n}.py"), vars(main)), torch.cuda.is_initialized())
            for n, cell in enumerate(cells)
        ]


def run(cells: list[Code], *, hides_the_gpu: bool) -> list[tuple[str, bool]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(run_here, cells, hides_the_gpu).result()


def problems_of(lesson: Lesson) -> Iterator[str]:
    cells = [cell for cell in read_cells(lesson.path.read_text("utf-8")) if isinstance(cell, Code)]
    without, with_gpu = run(cells, hides_the_gpu=True), run(cells, hides_the_gpu=False)
    for cell, (expected, _), (printed, _) in zip(cells, without, with_gpu, strict=True):
        if printed != expected:
            yield f"{cell.source}\nprinted:\n{printed}\nand with the GPU hidden:\n{expected}"
    for results in (without, with_gpu):
        if opened := [cell for cell, (_, is_open) in zip(cells, results, strict=True) if is_open]:
            yield f"this opened a CUDA context:\n{opened[0].source}"


def rejected_answers(lesson: Lesson, grader: Grader) -> Iterator[str]:
    for exercise in lesson.exercises:
        others = [answer for answer in exercise.solution.others if not answer.caught_by]
        for answer in (exercise.solution.reference, *others):
            verdict = grader.grade(exercise, answer.source.encode(), Path(f"{exercise.id}.py"))
            if not verdict.solved:
                yield verdict.diagnosis(exercise)


def main() -> int:
    course, failed = load_course(), False
    lessons = [lesson for lesson in course.lessons if lesson.id in sys.argv[1:] or not sys.argv[1:]]
    grader = Grader(course)
    import_compiler()  # or each lesson would spend seconds on it
    for lesson in lessons:
        problems = [*problems_of(lesson), *rejected_answers(lesson, grader)]
        print(f"{lesson.id}: {len(problems)} problems", *problems, sep="\n\n", flush=True)
        failed |= bool(problems)
    grader.close()
    # Only now, because CUDA does not survive a fork.
    return int(failed) if torch.cuda.is_available() else sys.exit("There is no GPU here.")


if __name__ == "__main__":
    sys.exit(main())
