"""The outcome of grading one exercise, and how it reads."""

import textwrap
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from stridewise._text import evidence, wrapping
from stridewise._text.evidence import Evidence, Paragraph, Part, Table
from stridewise._text.words import listing, plain
from stridewise._text.wrapping import WIDTH
from stridewise.course.catalogue import Exercise
from stridewise.course.commands import command

MUST_RETURN = "The checks import your file and call your code. So your code must return, not exit."


@dataclass(frozen=True)
class Verdict:
    solved: bool
    check: str = ""  # the check that failed, or the symptoms; empty if none was reached
    headline: str = ""
    evidence: Evidence = ()
    idea: str = ""
    rule: str = ""  # the rule of the whole course that the failure rests on, if any
    output: str = ""  # what the learner's code printed
    breakpoint: int = 0  # the line of the first breakpoint that was met
    is_fatal: bool = False  # the code crashed or passed a limit, so only a worker may run it
    is_error: bool = False  # the grader is at fault, and the answer was not judged
    symptoms: tuple[str, ...] = ()  # of a capstone: those that remain
    share: float = 0.0  # of an unsolved capstone: the part of its points that it has earned

    @property
    def status(self) -> str:
        if self.is_error:
            return "error"
        return "solved" if self.solved else "failed"

    def as_json(self) -> dict[str, Any]:
        return {**asdict(replace(self, evidence=())), "evidence": evidence.as_json(self.evidence)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Verdict":
        parts, symptoms = evidence.from_json(fields["evidence"]), tuple(fields["symptoms"])
        return cls(**{**fields, "evidence": parts, "symptoms": symptoms})

    @property
    def explanation(self) -> Evidence:
        """All that follows the headline."""
        ideas = [it for it in self.idea.split("\n\n") if it.strip()]
        if self.rule:
            ideas.append(f'A rule for every exercise: "{self.rule}"')
        return (*self.evidence, *map(Paragraph, ideas))

    def _repr_html_(self) -> str:
        return evidence.as_html([Paragraph(self.headline or "solved."), *self.explanation])

    def noting_changes(self, changed: list[str]) -> "Verdict":
        """A failure may be due to something that the code did to the whole process."""
        if self.solved or not changed:
            return self
        note = f"Your code also changed {listing(changed[:3])} for the whole program. "
        note += "That affects the checks too, so it may be the cause."
        return replace(self, idea=f"{self.idea}\n\n{note}")

    def title(self, exercise: Exercise, width: int = WIDTH) -> str:
        headline = "solved." if self.solved else self.headline
        return wrapping.prose(plain(f"{exercise.id}: {headline}"), width, later="  ")

    def diagnosis(self, exercise: Exercise, width: int = WIDTH) -> str:
        """What is wrong, the evidence, and the idea behind it."""
        body = evidence.as_text(self.explanation, width)
        return "\n\n".join(filter(None, [self.title(exercise, width), body]))

    def report(self, exercise: Exercise, path: Path | None = None, width: int = WIDTH) -> str:
        """The diagnosis, with what the code printed and where to turn for help."""
        parts = [self.diagnosis(exercise, width)]
        if self.status == "failed" and not exercise.lesson.is_private:
            lesson = wrapping.prose(exercise.lesson.label, width, "  Read: ", " " * 8)
            hint = wrapping.labelled("  Hint: ", command("hint", exercise.id), width)
            parts.append(f"{lesson}\n{hint}")
        if self.breakpoint and path:
            skipped = f"  The breakpoint on line {self.breakpoint} was skipped. To stop there: "
            parts.append(wrapping.labelled(skipped, plain(command("pytest", path)), width))
        if self.output.strip():
            printed = textwrap.indent(plain(self.output.rstrip()), "    ", lambda _: True)
            parts.append(f"  Your code printed:\n{printed}")
        return "\n\n".join(parts)


def graders_fault(*said: str, of: Exercise | None = None) -> Verdict:
    """`of` is the exercise whose checks or reference failed, if the grader itself runs."""
    idea = (
        "This is a fault in Stridewise, or in how it is installed. Your answer was not judged, and "
        "your progress has not changed. Install the versions in requirements.txt again. If that "
        "does not help, report this message to the maintainers of the course."
    )
    if of is not None and of.lesson.is_private:
        idea = (
            "The answer was not judged. This exercise is from a teacher's pack, and the fault is "
            f"most likely in the pack's {of.checks_path.name} or {of.solution_path.name}. The "
            "teacher can mend that file, and test it with `stridewise prove`."
        )
    headline = "the grader failed. This is not a mistake in your code."
    return Verdict(
        False, "", headline, evidence.evidence(*said), idea, is_fatal=True, is_error=True
    )


def where_to_compare(exercise: Exercise, width: int) -> str:
    label = "  Other answers and near misses: "
    return wrapping.labelled(label, command("solution", exercise.id), width)


def remaining_symptoms(verdicts: list[Verdict]) -> Verdict:
    """One verdict for a capstone's symptoms, numbered as its statement numbers them."""
    left = {number: it for number, it in enumerate(verdicts, 1) if not it.solved}
    if not left:
        return Verdict(True)
    parts: list[Part] = []
    symptoms = tuple(f"Symptom {number}: {it.headline}" for number, it in left.items())
    for symptom, it in zip(symptoms, left.values(), strict=True):
        parts += [Paragraph(symptom), *replace(it, rule="").explanation]
    gone = ", ".join(str(number) for number, it in enumerate(verdicts, 1) if it.solved)
    verb = "remains" if len(left) == 1 else "remain"
    headline = f"{len(left)} of {len(verdicts)} symptoms {verb}."
    if gone:
        headline += f" Fixed: {gone}."
    checks = ", ".join(it.check for it in left.values())
    share = 1 - len(left) / len(verdicts)
    return Verdict(False, checks, headline, tuple(parts), symptoms=symptoms, share=share)


def quote_line(filename: str, text: str, lineno: int) -> Table:
    """A line of the learner's file, with its place."""
    lines = text.split("\n")
    code = lines[lineno - 1].strip() if 0 < lineno <= len(lines) else ""
    return Table([[f"{filename}:{lineno}", code[:200]]])
