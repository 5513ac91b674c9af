"""What `fit`, `simulate` and `profile` check before they run a script."""

import re
from dataclasses import replace
from pathlib import Path

import click

from stridewise._text import notebooks
from stridewise.course.errors import CourseError
from stridewise.course.text import decode
from stridewise.cuda.cards import Card, card_named
from stridewise.running.report import Ending
from stridewise.running.request import LAUNCHERS, Request

FAILURE, INTERRUPTED = 2, 130
_PYTHON = re.compile(r"python[\d.]*")
_READS_ARGUMENTS = re.compile(r"argv|[Pp]arse|click|typer|fire|tyro|hydra|absl|[Ff]lags|CLI")


def exit_code(ending: Ending) -> int:
    if ending is Ending.INTERRUPTED:
        return INTERRUPTED
    return 0 if ending in (Ending.FINISHED, Ending.HAD_ENOUGH) else FAILURE


def checked(request: Request) -> tuple[Request, list[str]]:
    """The request as the child takes it, and what the user should know about its arguments."""
    program, arguments = request.program, request.arguments
    name, is_a_file = Path(program).name.removesuffix(".exe"), Path(program).is_file()
    if request.is_module:
        return request, notices_about(arguments, None)
    if name == "deepspeed":
        raise CourseError("The deepspeed launcher is not simulated, and neither is DeepSpeed.")
    if name == "trl":
        raise CourseError(
            "trl starts another process, which is not simulated. Name its script as a module: "
            "`fit -m trl.scripts.sft` in place of `trl sft`."
        )
    if _PYTHON.fullmatch(name):
        raise CourseError(
            f"Leave out `{program}`, and name only the script. To run it in another environment, "
            "give that environment to `fit` with --python."
        )
    if name in LAUNCHERS and (is_a_file or program == name):
        return replace(request, program=name), notices_about(arguments, None)
    require_script(Path(program))
    return request, notices_about(arguments, Path(program))


def require_script(script: Path) -> None:
    if not script.is_file():
        raise CourseError(f"There is no file {script}. Name the Python script to run.")
    if notebooks.is_a_notebook(str(script)):
        try:
            notebooks.read(str(script.absolute()))
        except notebooks.NotebookError as error:
            raise CourseError(f"{script} cannot be run. {error}") from None


def card_option(name: str) -> Card:
    try:
        return card_named(name)
    except ValueError as error:
        raise CourseError(
            f"--gpu: {error} For another card, give its size with --memory."
        ) from None


def notices_about(arguments: tuple[str, ...], script: Path | None) -> list[str]:
    """Our own options after the script's name go to the script, which may ignore them."""
    ours = {name for it in click.get_current_context().command.params for name in it.opts}
    text = decode(script.read_bytes()) if script else ""
    named = [it for word in arguments if (it := word.partition("=")[0]) in ours and it[:2] == "--"]
    for option in named:
        # Without --no-values, the run would really write its checkpoints.
        may_be_read = option != "--no-values" and (not script or _READS_ARGUMENTS.search(text))
        if option not in text and not may_be_read:
            raise CourseError(
                f"{' and '.join(named)} came after the script's name, where options go to the "
                f"script. The script does not seem to read {option}, so nothing was run. Put our "
                "options before the script's name."
            )
    return [
        f"Note: {option} came after the script's name, so it went to the script. If it was meant "
        "for us, put it before the script's name."
        for option in named
    ]
