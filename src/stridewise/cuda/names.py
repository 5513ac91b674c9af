"""What a report calls each stream: the name that the user's own code has for it."""

import re

from stridewise._text.frames import SourceLine
from stridewise.cuda.clocks import HOST, Lane
from stridewise.trace.ids import DEFAULT_STREAM

_NAME = r"(?<![\w.\])])((?!\d)\w+(?:\.\w+|\[\d+\])*)"

# Names are read from the source line. Reading a frame's locals would keep its tensors alive.
MADE = re.compile(rf"^{_NAME}(?:: [\w.]+)? = (?:[\w.]+\.)?Stream\(")
ASKED_FOR = re.compile(rf"^{_NAME}(?:: [\w.]+)? = (?:[\w.]+\.)?current_stream\(\)\s*(?:#|$)")
SELECTED = re.compile(rf"\b(?:set_)?stream\({_NAME}\)")
WAITING = re.compile(rf"{_NAME}\.wait_(?:stream|event)\(")
WAITED_FOR = re.compile(rf"\.wait_stream\({_NAME}\)")


def by_number(lane: Lane) -> str:
    return {HOST: "host", DEFAULT_STREAM: "default stream"}.get(lane, f"stream {lane}")


class StreamNames:
    def __init__(self) -> None:
        self._users: dict[Lane, str] = {}
        self.of_collectives: set[Lane] = set()
        self._descriptions = {HOST: "the CPU", DEFAULT_STREAM: "the default stream"}

    def learn(self, lane: Lane, line: SourceLine, use: re.Pattern[str]) -> None:
        """The first name stays. A line with two uses of one kind does not say which this is."""
        if lane in self._users or lane == DEFAULT_STREAM or line.is_foreign:
            return
        if len(found := use.findall(line.code)) == 1:
            self._users[lane] = f"`{found[0]}`"

    def describe(self, lane: Lane, description: str) -> None:
        """What to call a stream if the user's code never names it."""
        self._descriptions[lane] = description

    def in_a_sentence(self, lane: Lane) -> str:
        name = self._name(lane)
        namesakes = [it for it in {**self._descriptions, **self._users} if self._name(it) == name]
        return f"{name} #{namesakes.index(lane) + 1}" if len(namesakes) > 1 else name

    def as_a_label(self, lane: Lane) -> str:
        return self.in_a_sentence(lane).removeprefix("the ").replace("`", "")

    def _name(self, lane: Lane) -> str:
        return self._users.get(lane) or self._descriptions.get(lane) or by_number(lane)
