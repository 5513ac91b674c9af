"""The parts of a report that `fit`, `simulate` and `profile` share, in words."""

from collections.abc import Iterator
from pathlib import Path

from stridewise._text.evidence import Part, Table
from stridewise._text.frames import SourceLine
from stridewise._text.words import count, size
from stridewise.course.commands import shown_path
from stridewise.running.report import Cause, Doubt, Report

Parts = Iterator[str | Part]

_MOST_ROWS, _LONGEST_CODE = 8, 80
# For each cause: a few words for the first line, and then the reason with the next step.
_CAUSES = {
    Cause.MADE_UP_SIZE: (
        "a size came from a made-up value",
        "A dry run does not compute values. The script read a made-up number, and used it as a "
        "size. To get an answer, replace the number with the largest one that you expect:",
    ),
    Cause.MADE_UP_BRANCH: (
        "a made-up value chose a branch",
        "A dry run does not compute values, so a made-up number decided this test. Code that may "
        "use the GPU did not run because of that. To get an answer, make the script take the "
        "branch that needs the most memory:",
    ),
    Cause.SIZES_VARY: (
        "the batches vary in size",
        "The sizes of the batches vary here, and the run did not see all of them. A later batch "
        "may be larger, or longer. To get an answer, make the largest batch come first, and give "
        "every batch its size:",
    ),
    Cause.SCHEDULED: (
        "a skipped iteration may need more memory",
        "The memory here may depend on a counter or on a random number, and the run skipped some "
        "iterations. To get an answer, make the script use the largest size, and train all its "
        "layers, from the start. Or give a --steps that is large enough to run the whole loop:",
    ),
    Cause.GROWS: (
        "memory keeps growing",
        "Memory grows in each iteration of this loop, and the loop did not run to its end. The "
        "remaining iterations may add {more}. If the growth stops at some step, give a --steps "
        "that is larger than that step:",
    ),
    Cause.COLLECTED_LESS: (
        "a shortened loop collected too little data",
        "This loop was ended early, and the data that it collected then went to the GPU. All of "
        "the data may need {more} more. To run every loop whole, give a large --steps:",
    ),
    Cause.IDLE_OPTIMIZER: (
        "an optimizer did not get its steps",
        "This optimizer has not taken two steps, so its state may not be counted. To run for "
        "longer, give a larger --steps:",
    ),
    Cause.NOT_REACHED: (
        "some of the script was not reached",
        "This code was not reached, and it may use the GPU, as an evaluation does. To get an "
        "answer, make the script reach it sooner, or run for longer with a larger --steps:",
    ),
    Cause.COMMAND: (
        "a command in the notebook was not run",
        "A notebook's shell commands and magics are not run, and this one may use the GPU. To get "
        "an answer, run `fit` on the script that the command starts:",
    ),
    Cause.WAITS: (
        "a loop did not end",
        "This loop ran for a minute with no work on the GPU, so the run was stopped. To let it "
        "run on, give --steps:",
    ),
    Cause.SKIPPED: (
        "an operator could not be simulated",
        "The simulator refused an operator here, and the script carried on without it. To see "
        "which operator it was, let the error through your `except`:",
    ),
    Cause.LARGEST_SIZE: (
        "a size depends on values",
        "The size of a result depends on values here, as the size of x[mask] does. It was given "
        "the largest size that is possible, so a GPU may need less:",
    ),
    Cause.UNEVEN: (
        "a router may spread the tokens unevenly",
        "Values decide where data goes here, as a router sends tokens to experts. The figures "
        "assume that the data is spread evenly. If it all goes to the same few experts, the peak "
        "may be up to {more} higher:",
    ),
    Cause.FEW_TOKENS: (
        "some experts got no token",
        "The figures assume that a router spreads the tokens evenly over the experts. This batch "
        "has too few tokens to reach every expert, so some gradients and optimizer state may not "
        "be counted. To get an answer, use a larger batch:",
    ),
    Cause.COMPILED: (
        "compiled code may need less",
        "A dry run does not compile. Code under torch.compile usually needs less memory for "
        "activations and temporaries:",
    ),
    Cause.OTHER_KERNEL: (
        "a GPU may use a kernel that needs less",
        "A real GPU may use a fused kernel here that the simulator does not have, so it may need "
        "less memory:",
    ),
    Cause.RECURRENT: (
        "cuDNN's memory for a recurrent layer is not known",
        "A GPU runs this recurrent layer in cuDNN, which may need less memory than the simulator "
        "did, or up to {more} more:",
    ),
    Cause.GRAPHS: (
        "CUDA graphs keep memory of their own",
        "This call makes CUDA graphs on a GPU. They keep their activations and temporaries in a "
        "pool that no other tensor can use. With one shape of input, that may add up to {more}:",
    ),
    Cause.INSIDE_A_KERNEL: (
        "a kernel may need more memory while it runs",
        "A kernel here can take memory of its own while it runs. That may raise the peak by up to "
        "{more}:",
    ),
    Cause.NCCL: (
        "NCCL may need more than we allow for",
        "NCCL takes memory of its own at a group's first collective. The amount depends on the "
        "machine and on its network, and may be up to {more} more than we allow for:",
    ),
    Cause.SHARED_GPU: (
        "every rank would use GPU 0",
        "Every rank uses GPU 0 here. With eight GPUs or fewer in a machine, that GPU may need up "
        "to {more} more. Call torch.cuda.set_device(local_rank) first, and do not name cuda:0:",
    ),
}


def in_short(doubt: Doubt) -> str:
    return _CAUSES[doubt.cause][0]


def cells(line: SourceLine) -> list[str]:
    is_long = len(line.code) > _LONGEST_CODE
    return [line.place, line.code[: _LONGEST_CODE - 3] + "..." if is_long else line.code]


def limited(rows: list[list[str]]) -> Table:
    if len(rows) <= _MOST_ROWS:
        return Table(rows)
    rest = ["", f"and {len(rows) - _MOST_ROWS + 1:,} more", *[""] * (len(rows[0]) - 2)]
    return Table([*rows[: _MOST_ROWS - 1], rest])


def about_doubts(doubts: list[Doubt]) -> Parts:
    for cause in dict.fromkeys(it.cause for it in doubts):
        alike = [it for it in doubts if it.cause is cause]
        yield _CAUSES[cause][1].format(more=size(max(it.more or 0 for it in alike)))
        yield limited([cells(line) for line in dict.fromkeys(it.line for it in alike)])


def about_shortages(report: Report) -> Parts:
    """For a run in which a request that did not fit raised an error."""
    if report.shortages:
        times = count(len(report.shortages), "time")
        yield f"The simulated GPU ran out of memory {times}, at these requests:"
        yield limited(
            [[size(it.nbytes), *cells(it.line)] for it in dict.fromkeys(report.shortages)]
        )


def about_the_confinement(report: Report) -> Parts:
    if report.changes:
        yield "None of your files has changed. A real run would have made these changes:"
        yield limited([[it.kind, shown_path(Path(it.path))] for it in report.changes])
        if written := [Path(it.path).parent for it in report.changes if it.kind != "deleted"]:
            here = all(it.is_relative_to(Path.cwd()) for it in written)
            folder = Path(report.files, *(Path.cwd().parts[1:] if here else ()))
            yield "What the script wrote holds made-up values. It is kept for two weeks in:"
            yield Table([[str(folder)]])
    if report.refused:
        yield (
            "None of your files has changed. This system cannot give a script a private copy of "
            "your files, so the script was not allowed to:"
        )
        yield limited([[it.verb, it.target] for it in report.refused])
        yield "To get past a write, switch saving off, or give the script this output folder:"
        yield Table([[report.writable]])
    if report.withheld:
        yield "These requests were not sent, because they could carry made-up values:"
        yield limited([[f"{times:,}x", what] for what, times in report.withheld.items()])
