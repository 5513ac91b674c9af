"""Finds the largest number that fits, in few runs.

The need is no straight line in the number: the peak moves from one phase to another, and
fragmentation comes and goes. So a line through two runs only chooses what to try next. The result
is always a number that ran and fits, beside a next number that ran and does not.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from stridewise.cuda.cards import CONTEXT
from stridewise.running.verdict import Answer, Verdict, margin

PLACEHOLDER = "{}"
_FIRST_SHARE = 8  # the first round tries HIGH, and a number that is this many times smaller
_NEAR, _AROUND = 0.15, 0.02  # far from any run, the guess is uncertain, so we try on both sides

Measure = Callable[[list[int]], list[Verdict]]


@dataclass(frozen=True)
class Search:
    low: int
    high: int
    tried: dict[int, Verdict]
    largest: int | None  # None if nothing fits, or if a run that decides it gave no answer
    shown: int  # the run that the report is about


def find_largest(low: int, high: int, measure: Measure, at_once: int) -> Search:
    tried: dict[int, Verdict] = {}
    numbers = [high, max(low, high // _FIRST_SHARE)]
    gaps: list[int] = []
    while True:
        numbers = list(dict.fromkeys(numbers))
        tried.update(zip(numbers, measure(numbers), strict=True))
        fitting = [number for number in tried if tried[number].answer is Answer.FITS]
        below = max(fitting, default=low - 1)
        above = min((number for number in tried if number > below), default=high + 1)
        guess = _guess(tried)
        is_unclear = above in tried and not tried[above].is_too_large
        # If the card has room up to a run that failed, the search cannot get past that failure.
        is_stuck = is_unclear and below >= low and guess is not None and guess >= above
        if above - below == 1 or is_stuck:
            largest = None if is_unclear or below < low else below
            shown = above if largest is None else largest
            return Search(low, high, dict(sorted(tried.items())), largest, shown)
        gaps.append(above - below)
        is_slow = len(gaps) > 3 and gaps[-1] > gaps[-3] / 2
        if is_unclear and below < low:  # the script may fail with any number
            numbers = [low, *_spread(low, above, at_once - 1)]
        elif guess is None or is_slow:
            numbers = _spread(below, above, at_once)
        else:
            numbers = _around(guess, tried, below, above, at_once)


def _guess(tried: dict[int, Verdict]) -> float | None:
    """Where the need reaches the card's size. None if the runs do not show that yet."""
    whole = sorted(number for number, verdict in tried.items() if verdict.is_whole)
    small = [number for number in reversed(whole) if tried[number].has_room]
    large = [number for number in whole if not tried[number].has_room]
    # The peak curves upwards, so a line through two runs on one side can only guess too high.
    pairs = [side[:2] for side in (small, large) if len(side) > 1]
    if not pairs and small and large:
        pairs = [[small[0], large[0]]]
    guesses = [guess for pair in pairs if (guess := _on_a_line(tried, *pair)) is not None]
    return min(guesses, default=-math.inf if len(large) > 1 and not small else None)


def _on_a_line(tried: dict[int, Verdict], near: int, far: int) -> float | None:
    """The slope comes from the peaks, which fragmentation does not disturb."""
    needed, peak, total = tried[near].needed or 0, tried[near].peak, tried[near].card.total
    slope = (tried[far].peak - peak) / (far - near) * (needed - CONTEXT) / peak
    return near + (total - margin(total) - needed) / slope if slope > 0 else None


def _around(
    guess: float, tried: dict[int, Verdict], below: int, above: int, at_once: int
) -> list[int]:
    guess = min(max(guess, below), above - 1)
    is_near = any(abs(number - guess) <= _NEAR * guess for number in tried)
    step = 1 if is_near else max(1, round(2 * _AROUND * guess))
    count = min(max(at_once, 2), -(-(above - below - 1) // step))
    first = math.ceil(guess - step * count / 2 + 1e-9)
    first = max(min(first, above - 1 - step * (count - 1)), below + 1)
    return [first + step * place for place in range(count)]


def _spread(below: int, above: int, count: int) -> list[int]:
    """Numbers between the two, at equal ratios."""
    start = max(below, 1)
    points = (start * (above / start) ** ((place + 1) / (count + 1)) for place in range(count))
    return [min(max(round(point), below + 1), above - 1) for point in points]


def has_no_effect(search: Search) -> bool:
    peaks = [verdict.peak for verdict in search.tried.values() if verdict.is_whole]
    return len(peaks) > 1 and all(first == second for first, second in pairwise(peaks))
