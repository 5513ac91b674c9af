"""Runs what a reader can download or copy, and compares it with what the page shows.

.venv/bin/python tools/run_blocks.py               every lesson
.venv/bin/python tools/run_blocks.py 02_strides    some lessons

Each lesson's script runs in a new Python. Then each block runs with only the code that its icon
copies, in a namespace of its own. It takes a few minutes for the whole course.
"""

import io
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import ModuleType

from stridewise.course.catalogue import Lesson, load_course
from stridewise.site.build import Builder
from stridewise.site.needs import standalone_blocks
from stridewise.site.results import Result

_PLACE = re.compile(r"line \d+|\w+\.py:\d+|\bj\d+")  # and the numbers of ragged dimensions
# Such an output depends on addresses, on all the tensors of the process, or on other processes.
_VARIES = re.compile(r'\bid\(|profile\(("cpu")?\)|num_workers|/proc')


def varies(result: Result) -> bool:
    return bool(_VARIES.search(result.code.source)) and not result.code.prediction


def text_of(result: Result) -> str:
    """What the page shows for a block, as a terminal would."""
    parts = [
        output["text"] if output.get("name") == "stdout" else f"{output['data']['text/plain']}\n"
        for output in result.outputs
        if output.get("name") == "stdout" or "data" in output
    ]
    return "".join(parts)


def comparable(text: str) -> str:
    return "".join(_PLACE.sub("", text).split())


def script_problems(script: str, results: list[Result]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lesson.py").write_text(script, "utf-8")
        program = [sys.executable, "-X", "utf8", "lesson.py"]
        done = subprocess.run(program, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        yield f"the script failed:\n{done.stderr}"
    printed = comparable(done.stdout)
    for result in results:
        if not varies(result) and comparable(text_of(result)) not in printed:
            yield f"the script does not print what the page shows for:\n{result.code.source}"


def block_problems(results: list[Result]) -> Iterator[str]:
    for result, program in zip(results, standalone_blocks(results), strict=True):
        if result.code.hidden:
            continue
        printed, raised = run_alone(program)
        if raised != (result.error["ename"] if result.error else ""):
            yield f"this raised {raised or 'nothing'}:\n{program}"
        elif not is_what_the_page_shows(printed, result):
            yield f"this printed something else:\n{program}\n{printed}"


def is_what_the_page_shows(printed: str, result: Result) -> bool:
    """The whole output. Where its numbers vary, it must still have the same number of lines."""
    if not varies(result):
        return comparable(printed) == comparable(text_of(result))
    return len(printed.strip().splitlines()) == len(text_of(result).strip().splitlines())


def run_alone(program: str) -> tuple[str, str]:
    """What it printed, and the name of its exception."""
    main, printed, raised = ModuleType("__main__"), io.StringIO(), ""
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(printed),
        warnings.catch_warnings(action="ignore"),
    ):
        (path := Path(folder, "block.py")).write_text(program, "utf-8")  # reports quote its lines
        ours, sys.modules["__main__"] = sys.modules["__main__"], main  # where pickle looks
        try:
            exec(compile(program, str(path), "exec"), vars(main))
        except Exception as error:
            raised = type(error).__name__
        finally:
            sys.modules["__main__"] = ours
    return printed.getvalue(), raised


def problems_of(lesson: Lesson, builder: Builder) -> list[str]:
    cells = builder.run(lesson.path, builder.source(lesson.path))
    results = [it for it in cells if isinstance(it, Result)]
    script = builder.build(lesson.path).downloads[f"{lesson.id}.py"]
    return [*script_problems(script, results), *block_problems(results)]


def main() -> int:
    course, failed = load_course(), False
    builder = Builder(course, course.root / ".stridewise" / "cache")
    for lesson in (it for it in course.lessons if it.id in sys.argv[1:] or not sys.argv[1:]):
        problems = problems_of(lesson, builder)
        print(f"{lesson.id}: {len(problems)} problems", *problems, sep="\n\n", flush=True)
        failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
