"""Shows on stderr that a long command is still at work."""

import shutil
import sys

from stridewise._text.words import plain

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """One line that changes on a terminal, and a new line now and then anywhere else."""

    def __init__(self) -> None:
        self._is_terminal, self._lines, self._width = sys.stderr.isatty(), 0, 0

    def show(self, seconds: float, doing: str) -> None:
        line = f"Running for {seconds:.0f} s: {doing or 'starting'}"
        if self._is_terminal:
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(line)
        elif seconds > (self._lines + 1) * _SECONDS_BETWEEN_LINES:
            self._lines += 1
            print(line, file=sys.stderr, flush=True)

    def tell(self, line: str) -> None:
        """A line that stays."""
        self.clear()
        print(plain(line), file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
