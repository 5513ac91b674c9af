"""Loads an exercise's file of checks."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from stridewise._text.evidence import continuing
from stridewise._text.frames import as_foreign
from stridewise.checks.cases import Cases
from stridewise.checks.generated import Generator
from stridewise.course.errors import CourseError
from stridewise.course.rules import Rule

CHECK_SUFFIX = as_foreign("", "the check")
_RENAMED = {"assert_peak_at_most": "assert_holds_at_most"}
_IF_IT_RAISES = "If it raises: "


@dataclass(frozen=True)
class Check:
    """A `test_*` function. Its docstring is the headline, then the idea behind the check."""

    name: str
    function: Callable[..., None]
    headline: str
    idea: str
    idea_if_raised: str

    @classmethod
    def of(cls, name: str, function: Callable[..., None]) -> "Check":
        described, _, if_raised = (inspect.getdoc(function) or "").partition(_IF_IT_RAISES)
        headline, _, idea = described.partition("\n\n")
        headline = continuing(headline)  # it follows "own_copy: "
        return cls(name, function, " ".join(headline.split()), idea.strip(), if_raised)

    @property
    def cases(self) -> Cases:
        return getattr(self.function, "cases", lambda: [("", {})])

    @property
    def rule(self) -> Rule | None:
        return getattr(self.function, "rule", None)

    @property
    def is_symptom(self) -> bool:
        return hasattr(self.function, "is_symptom")


@dataclass(frozen=True)
class CheckFile:
    checks: list[Check]
    generators: dict[str, Generator]
    ranks: int  # of the simulation that its answers need; 0 if they need none

    @property
    def is_simulated(self) -> bool:
        return self.ranks > 0


def show_lines_of(filename: str, text: str) -> None:
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)


def _migrated(tree: ast.Module) -> ast.Module:
    """A teacher's pack may use a name that `stridewise.checks` had in an earlier release."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "stridewise.checks":
            for alias in (it for it in node.names if it.name in _RENAMED):
                alias.name, alias.asname = _RENAMED[alias.name], alias.asname or alias.name
    return tree


@cache
def load_checks(path: Path) -> CheckFile:
    text, filename = path.read_text(encoding="utf-8"), f"{path}{CHECK_SUFFIX}"
    show_lines_of(filename, text)
    module = sys.modules[f"checks of {path.stem}"] = ModuleType(f"checks of {path.stem}")
    names = vars(module)
    has_old_names = any(name in text for name in _RENAMED)  # a walk of the tree is slow
    code = _migrated(ast.parse(text, filename)) if has_old_names else text
    exec(compile(code, filename, "exec"), names)
    checks = [Check.of(name, value) for name, value in names.items() if name.startswith("test_")]
    if not checks:
        raise CourseError(f"{path} has no checks. Add a test_* function.")
    generators = {name: it for name, it in names.items() if isinstance(it, Generator)}
    return CheckFile(checks, generators, names.get("RANKS", 1) if names.get("SIMULATED") else 0)
