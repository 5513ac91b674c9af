"""What a reader copies or downloads. `tools/run_blocks.py` does this for the whole course."""

import ast
import builtins
import os
import re
import runpy
import symtable
import sys
import tomllib
from html import unescape
from importlib.metadata import packages_distributions

import pytest
from commands import run_module

from stridewise.course.catalogue import load_course
from stridewise.site.build import Builder

COURSE = load_course()


def undefined_names(program):
    def used(table):
        yield from (it.get_name() for it in table.get_symbols() if it.is_global())
        for child in table.get_children():
            yield from used(child)

    top = symtable.symtable(program, "block", "exec")
    defined = {it.get_name() for it in top.get_symbols() if it.is_assigned() or it.is_imported()}
    return {it for it in used(top) if it not in defined and not hasattr(builtins, it)}


def test_every_copied_block_and_every_script_defines_its_names(built_site):
    pages = "".join(it.read_text("utf-8") for it in built_site.rglob("*.html"))
    programs = list(map(unescape, re.findall(r'data-copy="([^"]*)"', pages)))
    programs += [(built_site / f"{it.id}.py").read_text("utf-8") for it in COURSE.lessons]
    assert len(programs) > 300
    assert [(undefined_names(it), it) for it in programs if undefined_names(it)] == []


def test_a_copied_example_does_not_bring_earlier_errors_that_it_does_not_need(built_site):
    page = (built_site / "23_out_of_memory.html").read_text("utf-8")
    last = unescape(re.findall(r'data-copy="([^"]*)"', page)[-1])
    assert last.count("simulate_cuda") == 1 and last.count("\n") < 50


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["02_strides", "12_saved_tensors", "17_streams", "23_out_of_memory"]
)
def test_a_script_and_each_block_print_what_the_page_shows(name, built_site):
    problems_of = runpy.run_path(str(COURSE.root / "tools" / "run_blocks.py"))["problems_of"]
    [lesson] = [it for it in COURSE.lessons if it.id == name]
    assert problems_of(lesson, Builder(COURSE, COURSE.root / ".stridewise" / "cache")) == []


DRAWING = """
import torch, stridewise as sw
sw.show(bare=torch.ones(1))
print(sw.show(printed=torch.ones(1)))
figure = sw.show(kept=torch.ones(1))
def inside():
    sw.show(inner=torch.ones(1))
    return sw.show(returned=torch.ones(1))
figure = inside()
raise SystemExit(3)
"""


def test_the_courses_python_runs_a_script_in_which_a_bare_show_draws_once(tmp_path):
    (tmp_path / "draw.py").write_text(DRAWING)
    done = run_module("stridewise", "python", "-B", "draw.py", "--flag", cwd=tmp_path)
    assert re.findall(r"^(\w+) +#", done.stdout, re.MULTILINE) == ["bare", "printed", "inner"]
    assert done.returncode == 3


def test_a_downloaded_script_runs_by_the_command_in_its_first_lines(built_site, tmp_path):
    path = re.search(r"course\.py python (\S+)", (built_site / "02_strides.py").read_text())[1]
    home = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    (tmp_path / "Downloads").mkdir()
    (tmp_path / "Downloads" / "02_strides.py").write_text("print('it ran')")
    assert run_module("stridewise", "python", path, **home).stdout == "it ran\n"
    assert path in run_module("stridewise", "python", "02_strides.py", **home).stderr


def test_notebook_makes_the_file_once_and_opens_it(workspace, tmp_path):
    (tmp_path / "jupyterlab.py").write_text("import sys; print('opened', *sys.argv[1:])")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    path = workspace.root / "notebooks" / "02_strides.ipynb"
    done = run_module("stridewise", "notebook", "2", "--no-browser", PYTHONPATH=paths)
    assert f"opened {path} --no-browser" in done.stdout and "%%exercise" in path.read_text("utf-8")
    path.write_text("my work")
    assert "opened" in run_module("stridewise", "notebook", "02_strides", PYTHONPATH=paths).stdout
    assert path.read_text() == "my work"
    assert "There is no lesson '99'" in run_module("stridewise", "notebook", "99").stderr


def test_every_package_that_the_source_imports_is_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((COURSE.root / "pyproject.toml").read_text("utf-8"))["project"]
    imported = set()
    for path in COURSE.root.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [it.name for it in node.names]
                imported.update(it.partition(".")[0] for it in names)
    owners, declared = packages_distributions(), set(map(plain, project["dependencies"]))
    foreign = imported - sys.stdlib_module_names - {"stridewise"}
    assert {it for it in foreign if declared.isdisjoint(map(plain, owners[it]))} == set()
