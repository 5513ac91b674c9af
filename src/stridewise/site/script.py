"""A page's code as a plain script, which shows what the page shows and runs to its end."""

import ast
import re
import textwrap

from stridewise.site.results import Result

_HEADING = re.compile(r"^#{1,2} (.+)$", re.MULTILINE)
_HOW_TO_RUN = """\
This is the code of one lesson of Stridewise. Run it with the course's Python, in the course's
folder. Change the path if your browser saved this file in another place."""
# Each script and each notebook starts with this.
HIDE_THE_GPU = """\
# No lesson needs a real GPU, but any optimizer would take some of its memory.
# To try the code on your own GPU, delete the next line, and start Python again.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
"""
# nbconvert looks for its own templates under sys.prefix, so a venv that borrows packages has none.
_TEMPLATE = """{% for cell in nb.cells %}
{{ cell.source if cell.cell_type == "code" else cell.source | comment_lines }}
{% endfor %}"""


def printing(result: Result) -> str:
    """A notebook shows the value of a last expression, and a script has to print it."""
    source = result.code.source
    if not any(it["output_type"] == "execute_result" for it in result.outputs):
        return source
    last = ast.parse(source).body[-1]
    expression = ast.get_source_segment(source, last) or ""
    if expression.startswith("sw.show("):  # it draws by itself
        return source
    before, _, after = source.rpartition(expression)
    is_a_tuple = isinstance(getattr(last, "value", None), ast.Tuple)
    return f"{before}print({f'({expression})' if is_a_tuple else expression}){after}"


def catching(result: Result) -> str:
    if not result.error:
        return printing(result)
    body = textwrap.indent(result.code.source, "    ")
    handler = 'except Exception as error:\n    print(f"{type(error).__name__}: {error}")'
    return f"try:\n{body}\n{handler}"


def render_script(name: str, cells: list[str | Result]) -> str:
    from nbconvert import PythonExporter  # slow to import, and most builds have it cached
    from nbformat import v4

    run = f"python course.py python ~/Downloads/{name}.py"
    made = [v4.new_markdown_cell(f"{_HOW_TO_RUN}\n\n    {run}")]
    made.append(v4.new_code_cell(f"import os\n\n{HIDE_THE_GPU}"))
    for cell in cells:
        if isinstance(cell, Result):
            made.append(v4.new_code_cell(catching(cell)))
        elif headings := _HEADING.findall(cell):
            made.append(v4.new_markdown_cell(f"--- {headings[-1]} ---"))
    exporter = PythonExporter(raw_template=_TEMPLATE, template_paths=[])
    script, _ = exporter.from_notebook_node(v4.new_notebook(cells=made))
    return script.strip() + "\n"
