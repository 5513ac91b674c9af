"""The learner's loop, against what everyone knows: cold pytest on a one-line torch test."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from ratios import Work, cold_pytest, compare, report, run, seconds

from stridewise.course.catalogue import load_course


def save_to_verdict(workspace: Path, *, pause: float) -> float:
    """The median over the course. Each save is the reference answer, so every check runs."""
    program = [sys.executable, "-m", "stridewise", "watch"]
    pipes = subprocess.PIPE
    with subprocess.Popen(program, cwd=workspace, stdin=pipes, stdout=pipes, text=True) as watch:
        assert watch.stdout and watch.stdin
        lines = watch.stdout

        def save(name: str) -> None:
            exercise = load_course().exercises[name]
            answer = f"{exercise.solution.reference.source}# {time.time()}\n"
            (workspace / exercise.relative_path).write_text(answer, encoding="utf-8")
            next(line for line in lines if line == f"{name}: solved.\n")

        next(line for line in lines if line.startswith("Lesson:"))
        save("own_copy")  # the first verdict waits for torch
        times = []
        for name in load_course().exercises:
            time.sleep(pause)
            times.append(seconds(partial(save, name)))
        watch.communicate("q\n")
    return median(times)


def whole_course(workspace: Path, cold: Work) -> bool:
    """The goal is for each exercise, so that the course can grow."""
    exercises = len(load_course().exercises)
    work = partial(run, "pytest", "--solutions", cwd=workspace)
    times = [(seconds(work), seconds(cold)) for _ in range(5)]
    ratio = median(ours / theirs for ours, theirs in times)
    ours, theirs = (median(side) for side in zip(*times, strict=True))
    detail = f"{ours:.1f} s for {exercises} exercises, against {theirs:.1f} s"
    return report("pytest --solutions, for each exercise", ratio / exercises, 0.05, detail)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        cold, met = cold_pytest(Path(folder)), []
        for number, (pause, when) in enumerate([(0, "at once"), (1, "a second")]):
            workspace = Path(folder, f"workspace{number}")
            run("stridewise", "init", str(workspace), cwd=Path(folder))
            ours = save_to_verdict(workspace, pause=pause)
            theirs = median(seconds(cold) for _ in range(3))
            detail = f"{ours * 1000:.0f} ms, {theirs / ours:.0f} times as fast"
            met.append(
                report(f"save to verdict, {when} after the last", ours / theirs, 1 / 25, detail)
            )

        def against_cold(goal: float, place: Path, *program: str) -> bool:
            what = f"{' '.join(program)} ({place.name})"
            return compare(what, partial(run, *program, cwd=place), cold, goal)

        own_copy = str(load_course().exercises["own_copy"].relative_path)
        met.append(against_cold(1.0, workspace, "pytest", own_copy))
        met.append(whole_course(workspace, cold))
        # In the checkout, no starter is on record, so each is derived: the slowest case.
        met.append(against_cold(0.12, load_course().root, "stridewise", "list"))
        fresh = Path(folder, "fresh")
        run("stridewise", "init", str(fresh), cwd=Path(folder))
        met += [against_cold(0.12, fresh, "stridewise", it) for it in ("list", "hint", "--help")]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
