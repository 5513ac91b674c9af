"""`stridewise fit`: whether a script fits on a card."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from stridewise.cli import scripts
from stridewise.cli.outputs import Outputs
from stridewise.cli.progress import Progress
from stridewise.course.errors import CourseError
from stridewise.cuda.cards import CARDS, Card, card_sold_as
from stridewise.running import advice, launch, page, stored
from stridewise.running.advice_text import in_a_line
from stridewise.running.fit_text import Result
from stridewise.running.report import Ending
from stridewise.running.request import Request
from stridewise.running.runs import Runs
from stridewise.running.search import PLACEHOLDER, find_largest
from stridewise.running.verdict import Verdict, judge


@dataclass(frozen=True)
class Question:
    gpu: str | None
    memory: str | None
    largest: str | None


def fit(request: Request, question: Question, outputs: Outputs) -> int:
    card = _card(question.gpu, question.memory)
    request, notices = scripts.checked(replace(request, has_values=False))
    if card is None:
        raise CourseError(
            f"Name the card with --gpu ({', '.join(CARDS)}), or give its size with --memory, such "
            "as --memory 24GB. Put the option before the script's name."
        )
    bounds = None if question.largest is None else _bounds(question.largest, request)
    outputs.require_writable()
    python = _python(request.python) if request.python else None
    request = replace(request, python=python, card=card, finds_need=True)
    progress = Progress()
    try:
        if bounds or request.advises:
            with Runs(progress.show, lambda *done: progress.tell(in_a_line(*done))) as runs:
                result = _in_many_runs(request, bounds, notices, runs)
        else:
            result = Result(judge(launch.run(request, progress.show), card), notices)
    finally:
        progress.clear()
    verdict = result.verdict
    outputs.write_json(stored.of_a_verdict(verdict, result.headline, result.search, result.advice))
    if outputs.html:
        outputs.write_page(result.headline, request.program, _sections(result), verdict.answer)
    print(result.as_words())
    return scripts.INTERRUPTED if verdict.report.ending is Ending.INTERRUPTED else verdict.exit_code


def _in_many_runs(
    request: Request, bounds: tuple[int, int] | None, notices: list[str], runs: Runs
) -> Result:
    def with_number(number: int) -> Request:
        words = (word.replace(PLACEHOLDER, str(number)) for word in request.arguments)
        return replace(request, arguments=tuple(words))

    def measure(numbers: list[int]) -> list[Verdict]:
        for number in numbers:
            runs.start(with_number(number), f"with {number}")
        return [runs.verdict(with_number(number)) for number in numbers]

    search = find_largest(*bounds, measure, runs.at_once) if bounds else None
    shown = with_number(search.shown) if search else request
    runs.start(shown, "as it is")
    if request.advises and not search:
        advice.start(shown, runs)
    verdict = runs.verdict(shown)
    runs.shown = verdict.report
    return Result(
        verdict, notices, search, advice.advise(shown, verdict, runs) if request.advises else None
    )


def _sections(result: Result) -> dict[str, str]:
    """Without the script's output and arguments, which may hold secrets."""
    found = result.verdict.report.findings
    return {
        "": page.prose(result.about_the_answer()),
        "Memory over time": page.chart(found, result.verdict.card.total) if found else "",
        "What to change": page.prose(result.about_changes()),
        "What takes the memory": page.prose(result.about_the_memory()),
        "Each module at the peak": page.modules(found) if found else "",
        "What ran": page.prose(result.about_what_ran()),
    }


def _bounds(text: str, request: Request) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,12})\s*:\s*([0-9]{1,12})\s*", text)
    if not found or int(found[1]) > int(found[2]):
        raise CourseError(
            f"--largest: {text!r} is not a range. Give two whole numbers with the smaller one "
            "first, such as --largest 1:512."
        )
    if not any(PLACEHOLDER in word for word in request.arguments):
        raise CourseError(
            "--largest needs {} among the script's arguments, at the place of the number. For "
            f'example: --largest {found[1]}:{found[2]} train.py --batch-size "{{}}"'
        )
    return int(found[1]), int(found[2])


def _card(gpu: str | None, memory: str | None) -> Card | None:
    if gpu is not None and memory is not None:
        raise CourseError("Give either --gpu or --memory, and not both.")
    if memory is None:
        return None if gpu is None else scripts.card_option(gpu)
    try:
        return card_sold_as(memory)
    except ValueError as error:
        raise CourseError(f"--memory: {error}") from None


def _python(given: str) -> str:
    """An environment's folder will do. A link is not followed, as it selects the environment."""
    inside = (Path(given, it) for it in ("bin/python", "Scripts/python.exe", "python.exe"))
    # The folder first, because `env` is also the name of a program.
    found = next(filter(None, map(shutil.which, (*map(str, inside), given))), None)
    if found is None:
        raise CourseError(
            f"--python: {given} is not a Python that can be run. Give the path that "
            '`python -c "import sys; print(sys.executable)"` prints in your environment.'
        )
    return os.path.abspath(found)  # noqa: PTH100
