"""The downloaded notebooks, as a reader meets them in Jupyter."""

import re

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from stridewise.course.catalogue import load_course
from stridewise.marking.notebooks import cells_of
from stridewise.site.markers import EXERCISES_MARKER
from stridewise.site.notebook import render_notebook

every_lesson = pytest.mark.parametrize("lesson", load_course().lessons, ids=lambda it: it.id)
SITE_MARKUP = r"^!!! |```predict|<!--|\{ \.|<div|markdown=|\]\((?!https://)"


@every_lesson
def test_it_is_valid_and_has_no_site_markup_or_relative_link(lesson, built_site):
    notebook = nbformat.read(built_site / f"{lesson.id}.ipynb", 4)
    nbformat.validate(notebook)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert prose.startswith(f"# {lesson.title}\n")
    cells = [it.source for it in notebook.cells if "%%exercise" in it.source]
    assert cells == [
        f"%load_ext stridewise\n%%exercise {exercise.id}\n{exercise.solution.starter.rstrip()}"
        for exercise in lesson.exercises
    ]
    assert prose.count("<details>") == lesson.path.read_text("utf-8").count("```predict") > 0
    assert re.findall(SITE_MARKUP, re.sub(r"`[^`\n]+`", "code", prose), re.MULTILINE) == []


def run(notebook, folder):
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, kernel, timeout=300, shutdown_kernel="immediate")
    client.execute(cwd=folder, cleanup_kc=True)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


# The site's build has run every lesson's cells. These have exercises, figures, errors and streams.
@pytest.mark.slow
@pytest.mark.parametrize("lesson", ["08_jagged", "17_streams"])
def test_it_runs_from_top_to_bottom_with_no_stray_warning(lesson, built_site, tmp_path):
    cells = run(nbformat.read(built_site / f"{lesson}.ipynb", 4), tmp_path)
    raised = [any(it.output_type == "error" for it in cell.outputs) for cell in cells]
    assert raised == ["raises-exception" in cell.metadata.get("tags", []) for cell in cells]
    outputs = [it for cell in cells for it in cell.outputs]
    assert any("image/svg+xml" in it.get("data", {}) for it in outputs)
    assert [it.text for it in outputs if it.get("name") == "stderr"] == []
    assert "not started" in cells[-1].outputs[0].data["text/html"]


def test_an_exercise_is_graded_in_its_cell(course, tmp_path):
    sources = [
        "%load_ext stridewise",
        "%%exercise own_copy\ndef own_copy(x):\n    print('<b>')\n    return x.contiguous()",
        "%%exercise own_copy\nimport os\nos._exit(3)",
        f"%%exercise own_copy\n{course.exercises['own_copy'].solution.reference.source}",
        "import stridewise as sw\nsw.show(x=own_copy(torch.ones(2)))\nprint('after')",
        "%%exercise own_cpy\npass",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    notebook.cells[-1].metadata.tags = ["raises-exception"]
    _, wrong, crashing, right, drawing, misspelt = (it.outputs for it in run(notebook, tmp_path))
    said = wrong[0].data["text/html"]
    assert "not a copy" in said and "<img" in said and "Hint 3 of 3" in said and "&lt;b&gt;" in said
    assert "own_copy.py:3" in crashing[0].data["text/html"]
    assert right[0].data["text/plain"] == "own_copy: solved."
    assert "image/svg+xml" in drawing[0].data and drawing[1].text == "after\n"
    assert "Did you mean own_copy?" in str(misspelt)


def test_grading_a_class_finds_the_exercises_of_our_own_notebook(course):
    lesson = course.lessons[0]
    notebook = render_notebook(lesson, ["# Title\nText", EXERCISES_MARKER], site="")
    found = [cell.exercise for cell in cells_of(notebook.encode()) if cell.exercise]
    assert found == list(lesson.exercise_ids)
