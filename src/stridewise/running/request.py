"""What to run, and how. Parent and child share a folder, the *channel*, with these files."""

from dataclasses import dataclass

from stridewise.cuda.cards import Card
from stridewise.running.remedies import Remedy

REQUEST, REPORT, PROGRESS = "request", "report", "progress"
HAS_READ_A_VALUE = "has read a made-up value"
LAUNCHERS = ("accelerate", "torchrun")


@dataclass(frozen=True)
class Request:
    program: str  # a script's path, or a module's name
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    python: str | None = None  # if it is not ours
    is_simulated: bool = True
    has_values: bool = True
    memory: int | None = None  # the room for tensors, if the card does not decide it
    card: Card | None = None
    ranks: int | None = None  # if not given, a launcher decides
    finds_need: bool = False  # run on past a full card, and end long loops early
    steps: int | None = None
    advises: bool = False  # find out which remedies apply
    remedies: frozenset[Remedy] = frozenset()  # to apply
    draws_timeline: bool = False
    # Where writes cannot be diverted: the folders that the child may write to, and the gate's port.
    guard: tuple[tuple[str, ...], int] | None = None

    @property
    def is_a_dry_run(self) -> bool:
        """Whether values may be made up. They are with several ranks, which a launcher can have."""
        return not self.has_values or (self.ranks or 1) > 1 or self.program in LAUNCHERS
