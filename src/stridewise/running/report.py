"""What a run found, as plain data. `verdict` judges it, and `text` puts it into words."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from stridewise._text.frames import SourceLine
from stridewise.guard.rules import Attempt
from stridewise.profiling.result import Findings
from stridewise.running.remedies import Remedy


class Ending(Enum):
    FINISHED = auto()
    HAD_ENOUGH = auto()  # we stopped it, after its steps
    INTERRUPTED = auto()
    FAILED = auto()
    OUT_OF_MEMORY = auto()
    NOT_SIMULATED = auto()  # it uses something that the simulator refuses
    CONFINED = auto()  # it needed something that a dry run may not do
    NOT_STARTED = auto()


class Cause(Enum):
    """Why the memory on a real GPU may differ from what the run saw."""

    MADE_UP_SIZE = auto()
    MADE_UP_BRANCH = auto()
    SIZES_VARY = auto()
    SCHEDULED = auto()  # it depends on the iteration, and some iterations were skipped
    GROWS = auto()
    COLLECTED_LESS = auto()  # a shortened loop collected data, which then went to the GPU
    IDLE_OPTIMIZER = auto()
    NOT_REACHED = auto()
    COMMAND = auto()  # of a notebook; it was not run, and may start a program that uses the GPU
    WAITS = auto()  # a loop that does no work, and may never end
    SKIPPED = auto()  # the script caught the simulator's refusal of an operator
    LARGEST_SIZE = auto()
    UNEVEN = auto()  # we spread the tokens evenly over the experts
    FEW_TOKENS = auto()  # some experts got none
    COMPILED = auto()
    OTHER_KERNEL = auto()
    RECURRENT = auto()
    GRAPHS = auto()
    INSIDE_A_KERNEL = auto()
    NCCL = auto()
    SHARED_GPU = auto()  # the other ranks use ours


class Doubt(NamedTuple):
    cause: Cause
    line: SourceLine
    more: int | None = None  # the most bytes that it can add; None if nothing limits them
    may_be_less: bool = False


class ShortLoop(NamedTuple):
    line: SourceLine
    ran: int
    length: int | None
    assumes_sizes: bool  # its items are batches, and we did not look at all of them


class Shortage(NamedTuple):
    """A request for which the card had no room."""

    line: SourceLine
    nbytes: int


class Need(NamedTuple):
    room: int  # the least that the allocator must be able to reserve
    workspaces: int  # of cuBLAS; they are part of the peak
    certain: int  # bytes that were alive together, whatever the doubts
    nccl: int = 0  # outside the allocator
    room_if_expandable: int | None = None  # if advice was asked for, and the setting was off


class Change(NamedTuple):
    kind: Literal["new", "replaced", "deleted"]
    path: str


@dataclass
class Report:
    ending: Ending
    problem: str = ""  # the last line of the error, if one ended the run
    last_line: SourceLine | None = None  # where the run ended, if not at the end of the script
    findings: Findings | None = None
    operations: int = 0  # on the simulated GPU
    ranks: int = 1
    has_a_group: bool = False
    races: int = 0
    race_reports: str = ""
    waits: str = ""
    notes: list[str] = field(default_factory=list)
    timeline: str = ""  # SVG
    shortages: list[Shortage] = field(default_factory=list)
    need: Need | None = None
    doubts: list[Doubt] = field(default_factory=list)
    short_loops: list[ShortLoop] = field(default_factory=list)
    has_evaluated: bool = False
    has_read_values: bool = False  # made-up ones
    offers: dict[Remedy, str] = field(default_factory=dict)  # each with the lines to add
    versions: dict[str, str] = field(default_factory=dict)  # of torch and some other packages
    # What the confinement did.
    refused: list[Attempt] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    withheld: dict[str, int] = field(default_factory=dict)  # requests, and how many of each
    files: str = ""  # the folder that has the changed files, each below its full path
    writable: str = ""  # where writes could not be diverted: a folder that the script may use
    output: str = ""  # the file with what the script printed, if that was kept from the terminal
