"""Every accident at once, each in an exercise of one workspace, under each way to grade."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from commands import make_workspace, run_module, save
from running import Running

from stridewise.course.catalogue import load_course

SECONDS = 12 if sys.platform == "win32" else 3  # under Wine, a first import takes over 3
LIMITS = {
    "STRIDEWISE_TIME_LIMIT": str(SECONDS),
    "STRIDEWISE_MEMORY_LIMIT": "100",
    "STRIDEWISE_OUTPUT_LIMIT": "0.2",
    "STRIDEWISE_FILE_LIMIT": "0.1",
}
HEAD = "import os, sys, time, torch\n"
TOO_LONG = f"did not finish in {SECONDS} seconds"
LEAKS = """
import gc, os, random, sys, numpy, torch
torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False)
torch.manual_seed(5); random.seed(5); numpy.random.seed(5)
os.environ["LEAK"] = "1"; sys.path.append("leak"); gc.disable(); sys.setrecursionlimit(300)
torch.save(1, "leak.pt"); os.chdir(".."); sys.stdout = None
"""
PATCHES = "import torch\ntorch.Tensor.clone = lambda x, **_: x\ntorch.set_default_device('meta')\n"
IS_CLEAN = """
import gc, os, random, sys, numpy, torch
assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()
assert torch.initial_seed() == 0 and random.random() == random.Random(0).random()
assert numpy.random.rand() == numpy.random.RandomState(0).rand()
assert "LEAK" not in os.environ and "leak" not in sys.path and gc.isenabled()
assert sys.getrecursionlimit() > 300 and os.listdir() == [] and sys.stdout
assert (_one := torch.ones(1)).clone() is not _one and _one.is_cpu
"""


def in_the_answer(body):
    return lambda solution: f"{HEAD}def {solution.name}(*_, **__):\n    {body}\n"


def at_import(text):
    return lambda solution: text


def right(change):
    return lambda solution: change(solution.reference.source + "# café\n")


# What to save, and what the verdict must say. ":3" is the learner's line.
CASES = {
    "a loop under a bare except": (
        in_the_answer("while 1:\n        try: time.sleep(9)\n        except: pass"),
        [TOO_LONG, ":4  try:", "STRIDEWISE_TIME_LIMIT"],
    ),
    "a loop in one C call": (in_the_answer("sum(range(10**15))"), [TOO_LONG, ":3  sum("]),
    "a loop at import": (at_import("while True: pass\n"), [TOO_LONG, ":1  while True"]),
    "os._exit": (in_the_answer("os._exit(0)"), ["your code exits", ":3  os._exit(0)"]),
    "a segfault": (
        in_the_answer("import faulthandler; faulthandler._sigsegv()"),
        ["crashed Python", ":3  import"],
    ),
    "endless prints": (
        in_the_answer("while 1: print('again ' * 9)"),
        ["printed or wrote more than 0.2 MiB", ":3  while", "again again", "more bytes"],
    ),
    "a growing list": (
        in_the_answer("kept = [torch.ones(2**18) for _ in iter(int, 1)]"),
        ["more than 100 MiB of memory", ":3  kept", "STRIDEWISE_MEMORY_LIMIT"],
    ),
    "a huge file": (at_import("x = 1\n" * 20_000), ["larger than 0.1 MiB", "FILE_LIMIT"]),
    "a syntax error": (at_import("\ndef broken(:\n"), ["cannot read the file", ":2  def"]),
    "input at import": (at_import("input('name?')\n"), ["EOFError", ":1  input", "keyboard"]),
    "sys.exit at import": (at_import(f"{HEAD}sys.exit()\n"), ["your code exits", ":2  sys.exit"]),
    "a raised Ctrl-C": (in_the_answer("raise KeyboardInterrupt"), ["raised KeyboardInterrupt"]),
    "changed settings": (at_import(LEAKS), ["does not define", "changed torch's default dtype"]),
    "after changed settings": (right(lambda text: text + IS_CLEAN), None),
    "a patched torch": (at_import(PATCHES), ["also changed", "torch.Tensor.clone"]),
    "after a patched torch": (right(lambda text: text + IS_CLEAN), None),
    "a BOM": (right(lambda text: text.encode("utf-8-sig")), None),
    "UTF-16": (right(lambda text: text.replace("\n", "\r\n").encode("utf-16")), None),
    "UTF-16 with no mark": (right(lambda text: text.encode("utf-16-be")), None),
    "cp1252": (right(lambda text: text.encode("cp1252")), None),
    "CRLF and tabs": (right(lambda text: text.replace("\n", "\r\n").replace("    ", "\t")), None),
}
EXERCISE_OF = dict(zip(CASES, load_course().exercises.values(), strict=False))


def save_case(workspace, case):
    exercise = EXERCISE_OF[case]
    save(workspace, exercise.id, CASES[case][0](exercise.solution))


def under_pytest(workspace):
    for case in CASES:
        save_case(workspace, case)
    report = workspace.root / "report.xml"
    done = run_module("pytest", "--junitxml", report, cwd=workspace.root / "exercises", **LIMITS)
    assert done.returncode == 1, done.stdout + done.stderr
    return {
        test.get("name"): test[0].text if len(test) else f"{test.get('name')}: solved."
        for test in ElementTree.parse(report).iter("testcase")
    }


def under_grade(workspace):
    for case in CASES:
        save_case(workspace, case)
    done = run_module("stridewise", "grade", ".", "--json", cwd=workspace.root, **LIMITS)
    assert sorted(path.name for path in workspace.root.iterdir()) == ["exercises", "pytest.ini"]
    return {row["exercise"]: row["message"] for row in map(json.loads, done.stdout.splitlines())}


def under_watch(workspace):
    said = {}
    with Running("stridewise", "watch", cwd=workspace.root, **LIMITS) as watch:
        watch.until("Lesson:")
        for case, exercise in EXERCISE_OF.items():
            save_case(workspace, case)
            watch.until(f"\n{exercise.id}:")
            said[exercise.id] = f"{exercise.id}:{watch.until('Lesson:')}"
    return said


WAYS = {"pytest": under_pytest, "grade": under_grade, "watch": under_watch}


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    cases = [getattr(item, "callspec", None) for item in request.session.items]
    selected = {case.params.get("way") for case in cases if case}
    root = tmp_path_factory.mktemp("accidents")
    with ThreadPoolExecutor(len(WAYS)) as pool:  # much of each run is waiting for a time limit
        return {
            name: pool.submit(way, make_workspace(root / f"under {name} é"))
            for name, way in WAYS.items()
            if name in selected
        }


@pytest.mark.parametrize(
    "way", [pytest.param(way, marks=[] if way == "pytest" else [pytest.mark.slow]) for way in WAYS]
)
@pytest.mark.parametrize("case", CASES)
def test_an_accident_stays_in_its_exercise(outcomes, way, case):
    name = EXERCISE_OF[case].id
    message = outcomes[way].result()[name]
    for words in CASES[case][1] or [f"{name}: solved."]:
        assert words in message or words in re.sub(r"\s+", " ", message), message
    assert "Traceback" not in message and len(message) < 4000
