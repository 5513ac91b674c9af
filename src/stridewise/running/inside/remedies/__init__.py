"""Finds out which remedies apply to the running script, and applies those that were chosen.

Each remedy must do to memory what its lines do when the user adds them by hand.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stridewise.cuda.cards import Chip
from stridewise.running.inside.remedies import checkpointing, habits, optimizers, precision
from stridewise.running.inside.remedies.training import Training
from stridewise.running.remedies import Remedy

_EXPANDABLE = """\
# At the top of the script, before anything uses the GPU:
import os
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True\""""


@contextmanager
def trying(chosen: frozenset[Remedy], chip: Chip) -> Iterator[Callable[[], dict[Remedy, str]]]:
    """Call the result at the end, for each remedy that applies, with the lines to add."""
    with ExitStack() as undo:
        training = Training(chosen, undo)
        parts = (
            precision.Precision(training, chip),
            checkpointing.Checkpointing(training),
            optimizers.Optimizers(training),
            habits.Habits(training),
        )
        yield lambda: {
            Remedy.EXPANDABLE: _EXPANDABLE,
            **{remedy: lines for part in parts for remedy, lines in part.offers()},
        }
