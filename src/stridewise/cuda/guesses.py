"""The moments at which the simulator cannot know what a GPU would do."""

from enum import Enum, auto


class Assumption(str):
    """A note that a verdict on memory rests on, so that `fit` shows it too."""


class Guess(Enum):
    # The program read a made-up value.
    PRINTED = auto()
    FRACTION = auto()  # or a truth value
    WHOLE_NUMBER = auto()
    SPREAD = auto()  # how many rows a router sent somewhere, or whether it sent any
    # A GPU may need less memory.
    LARGEST_SIZE = auto()
    COMPILED = auto()
    OTHER_KERNEL = auto()
    # It may need more.
    RECURRENT = auto()
    GRAPHS = auto()
    REFUSED = auto()  # an operator did not run, and the program may carry on without it
