"""The `stridewise` command. Each subcommand imports what it needs, so that small ones are quick."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from stridewise._text.words import plain
from stridewise.cli.terminal import prepare_streams
from stridewise.course.errors import CourseError
from stridewise.course.launcher import LAUNCHER_VARIABLE

if TYPE_CHECKING:
    from pathlib import Path


def _path(word: str) -> Path:
    from pathlib import Path

    return Path(word)


_exercise = click.argument("exercise", required=False)
_steps = click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="Stop after N steps of each optimizer."
)
_gpu = click.option("--gpu", metavar="CARD", help="Such as t4, l4, rtx4090, a100-80gb or h100.")
_ranks = click.option(
    "--ranks",
    type=click.IntRange(1, 2**17),
    metavar="N",
    help="Run as rank 0 of N, one for each GPU.",
)
_json = click.option("--json", type=_path, metavar="FILE", help="Write the figures here.")
_html = click.option("--html", type=_path, metavar="FILE", help="Write a page to share here.")
_PASSING_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_WHICH = "EXERCISE is an id or a path. The default is the exercise that you are working on."


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.pass_context
def stridewise(context: click.Context) -> int:
    """A course on how PyTorch tensors use memory."""
    if context.invoked_subcommand is None:
        print(context.get_help())
    return 0


@stridewise.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to try first. The default is the port of your first start, usually 8000.",
)
def start(port: int | None) -> int:
    """Serve the site, and grade on every save."""
    from stridewise.cli.serving import serve_and_watch

    return serve_and_watch(port)


@stridewise.command()
def watch() -> int:
    """Grade on every save."""
    from stridewise.cli.watching import watch

    return watch()


@stridewise.command("list", epilog="With EXERCISE, an id or a path, show only its lesson.")
@_exercise
def list_(exercise: str | None) -> int:
    """Show the exercises, and which are solved."""
    from stridewise.cli import exercises

    return exercises.list_exercises(exercise)


@stridewise.command(epilog=_WHICH)
@_exercise
def hint(exercise: str | None) -> int:
    """Show one more hint."""
    from stridewise.cli import exercises

    return exercises.hint(exercise)


@stridewise.command(epilog=_WHICH)
@_exercise
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even if it is not solved.")
def solution(exercise: str | None, yes: bool) -> int:
    """Show the right answers and the near misses."""
    from stridewise.cli import exercises

    return exercises.solution(exercise, yes)


@stridewise.command(epilog=_WHICH)
@_exercise
def reset(exercise: str | None) -> int:
    """Back up your file, and put the starter back."""
    from stridewise.cli import exercises

    return exercises.reset(exercise)


@stridewise.command(context_settings=_PASSING_ON, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[SCRIPT.py [ARGS]...]")
def python(arguments: tuple[str, ...]) -> int:
    """Open the course's Python, or run a script with it."""
    from stridewise.cli import interpreters

    return interpreters.python(list(arguments))


@stridewise.command(
    context_settings=_PASSING_ON,
    epilog="LESSON is a number. The default is your current lesson. OPTIONS go to JupyterLab.",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[LESSON] [OPTIONS]...")
def notebook(words: tuple[str, ...]) -> int:
    """Open a lesson and its exercises in JupyterLab."""
    from stridewise.cli import interpreters

    lesson = words[0] if words and not words[0].startswith("-") else None
    return interpreters.notebook(lesson, list(words[lesson is not None :]))


@stridewise.command(
    epilog="A SUBMISSION is a folder, a zip file, a notebook or a Python file. With none, grade "
    "your own workspace. Exit 0 only if all is solved."
)
@click.argument("folders", nargs=-1, type=_path, metavar="[SUBMISSION]...")
@click.option("--only", metavar="NAMES", help="Exercises or lessons, separated by commas.")
@click.option("--assignment", type=_path, metavar="FILE", help="A list of exercises and points.")
@click.option(
    "--with", "packs", type=_path, multiple=True, metavar="PACK", help="Private exercises."
)
@click.option("--json", is_flag=True, help="Print one object a line, for each exercise.")
@click.option("--csv", type=_path, metavar="FILE", help="Write a row for each submission.")
@click.option("--feedback", type=_path, metavar="DIR", help="Write a page for each student.")
@click.option("--gradescope", type=_path, metavar="FILE", help="Write Gradescope's results file.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="How many to grade at once.")
def grade(folders: tuple[Path, ...], **options: Any) -> int:
    """Grade your whole workspace, or a class."""
    from stridewise.cli.workspace_grading import Options, grade

    return grade(list(folders), Options(**options))


@stridewise.command()
@click.argument("pack", type=_path, metavar="PACK")
def prove(pack: Path) -> int:
    """For teachers: test a private pack, and write its starters."""
    from stridewise.cli.proving import prove

    return prove(pack)


@stridewise.command()
@click.argument("folder", type=_path, metavar="DIR")
def init(folder: Path) -> int:
    """Make a workspace. Nothing is overwritten."""
    from stridewise.cli import setting_up

    return setting_up.init(folder)


@stridewise.command()
def update() -> int:
    """Add new exercises, and refresh untouched starters."""
    from stridewise.cli import setting_up

    return setting_up.update()


@stridewise.command(
    context_settings={"allow_interspersed_args": False},
    epilog="The script may also be a notebook, or `accelerate launch` or `torchrun`. "
    "It changes none of your files, and sends nothing to any service. The exit code "
    "is 0 if it fits, 1 if it does not, 2 if the script failed, and 3 if we cannot tell.",
)
@_gpu
@click.option("--memory", metavar="SIZE", help="The card's size as it is sold, such as 24GB.")
@_ranks
@_steps
@click.option(
    "--largest",
    metavar="LOW:HIGH",
    help="Find the largest number that fits in place of {} in ARGS.",
)
@click.option("--advise", "advises", is_flag=True, help="Measure what each remedy would save.")
@click.option("--python", metavar="PATH", help="The Python of your own environment.")
@_json
@_html
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.argument("program", metavar="(SCRIPT.py | -m MODULE)")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def fit(
    gpu: str | None,
    memory: str | None,
    largest: str | None,
    json: Path | None,
    html: Path | None,
    **request: Any,
) -> int:
    """Say whether a script fits on a GPU, with no GPU."""
    from stridewise.cli.fitting import Question, fit
    from stridewise.cli.outputs import Outputs
    from stridewise.running.request import Request

    return fit(Request(**request), Question(gpu, memory, largest), Outputs(json, html))


@stridewise.command(
    epilog="A and B are each a report from --json, or a snapshot from "
    "torch.cuda.memory._dump_snapshot. A is the older one."
)
@_html
@click.argument("first", type=_path, metavar="A")
@click.argument("second", type=_path, metavar="B")
def compare(first: Path, second: Path, html: Path | None) -> int:
    """Say what grew or shrank between two reports or snapshots."""
    from stridewise.cli.comparing import compare
    from stridewise.cli.outputs import Outputs

    return compare(first, second, Outputs(html=html))


@stridewise.command(context_settings={"allow_interspersed_args": False})
@click.option("--svg", type=_path, metavar="FILE", help="Write the timeline here.")
@_gpu
@click.option("--memory", metavar="SIZE", help="The room for tensors, such as 24GiB.")
@_ranks
@click.option("--no-values", is_flag=True, help="Compute nothing, and change no file.")
@_steps
@click.argument("script", type=_path, metavar="SCRIPT.py")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def simulate(
    script: Path,
    arguments: tuple[str, ...],
    svg: Path | None,
    gpu: str | None,
    memory: str | None,
    ranks: int | None,
    no_values: bool,
    steps: int | None,
) -> int:
    """Run a CUDA script with no GPU: its races, waits and peak."""
    from stridewise.cli.simulating import simulate
    from stridewise.running.request import Request

    request = Request(str(script), arguments, has_values=not no_values, ranks=ranks, steps=steps)
    return simulate(request, svg, memory, gpu)


@stridewise.command(
    context_settings={"allow_interspersed_args": False},
    epilog="FILE is a Python script (.py), or a snapshot from torch.cuda.memory._dump_snapshot.",
)
@_steps
@_json
@_html
@click.argument("file", type=_path, metavar="FILE")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def profile(file: Path, arguments: tuple[str, ...], steps: int | None, **files: Path | None) -> int:
    """Show what is alive at the peak of a script or a snapshot."""
    from stridewise.cli.outputs import Outputs
    from stridewise.cli.profiling import profile

    return profile(file, arguments, steps, Outputs(**files))


def main(argv: Sequence[str] | None = None) -> int:
    prepare_streams()
    name = os.environ.get(LAUNCHER_VARIABLE, "stridewise")
    try:
        with stridewise.make_context(name, list(sys.argv[1:] if argv is None else argv)) as context:
            return int(stridewise.invoke(context))
    except click.exceptions.Exit as done:  # after --help
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:  # as in `stridewise list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CourseError, OSError) as error:
        print(plain(str(error)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
