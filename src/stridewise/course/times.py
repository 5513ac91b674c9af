"""How long a lesson takes. One formula gives every stated time; no class has been timed yet."""

import ast
import re

from stridewise.course.answers import CapstoneFile, Solution

_WORDS_IN_A_MINUTE = 100  # of technical prose and code, in a second language
_FOR_A_PREDICTION, _FOR_A_PLANTED_BUG = 1, 12
_FOR_AN_EXERCISE, _FOR_A_STATEMENT_OF_CODE = 4, 1
_GRAIN = 5


def minutes_to_read(text: str) -> float:
    return len(text.split()) / _WORDS_IN_A_MINUTE + _FOR_A_PREDICTION * len(
        re.findall(r"^```predict", text, re.MULTILINE)
    )


def minutes_to_solve(solution: Solution) -> float:
    if isinstance(solution, CapstoneFile):
        return _FOR_A_PLANTED_BUG * sum(answer.is_starter for answer in solution.others)
    [*_, reference] = ast.parse(solution.reference.source).body
    statements = sum(isinstance(node, ast.stmt) for node in ast.walk(reference)) - 1
    return _FOR_AN_EXERCISE + _FOR_A_STATEMENT_OF_CODE * statements


def rounded(minutes: float) -> int:
    return _GRAIN * round(minutes / _GRAIN)
