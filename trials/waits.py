"""Compares where the host waits on the null GPU and in the simulator, on torch's own samples.

Run it with `python trials/on_null_gpu.py trials/waits.py`.
"""

import argparse
import multiprocessing
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import stridewise as sw
from stridewise._torch.process import import_compiler

SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "support"
sys.path.append(str(SUPPORT))
import driver  # noqa: E402
import waiting_samples as samples  # noqa: E402

_LONGEST_WAIT = 30  # seconds for one line
_LINES_IN_A_SIMULATION = 200
REFUSED = "refused"
_KNOWN = {
    "torch.select_scatter(g": "backward waits if the source is on the CPU, and we miss that",
    "torch.linalg.matrix_rank(": "with atol on the CPU, both raise an error; a GPU waits first",
    "T.addbmm_(": "with no values, it cannot resize its first argument",
    "T.to_sparse(": "with no values, it raises torch's own NotImplementedError",
}
_NOT_RECORDED = ("normal", "combinations", "linalg.matrix_sqrth")  # torch 2.13 and 2.14 differ


def in_children(work: Callable[[list[Any]], Iterator[Any]], items: list[Any]) -> list[Any]:
    """One answer for each item, or None if it crashed or hung: no kernel writes its results."""

    def child(rest: list[Any], pipe: Any) -> None:
        for answer in work(rest):
            pipe.send(answer)

    answers: list[Any] = []
    while len(answers) < len(items):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=child, args=(items[len(answers) :], theirs))
        process.start()
        theirs.close()
        try:
            while len(answers) < len(items) and ours.poll(_LONGEST_WAIT * (1 if answers else 10)):
                answers.append(ours.recv())
        except EOFError:
            pass
        if len(answers) < len(items):
            answers.append(None)
        process.kill()
        process.join()
    return answers


def spelled(counts: list[int]) -> Iterator[dict[str, str]]:
    """Each line, with the name of its operator or module."""
    import wait_samples  # in a child, because it starts CUDA, which cannot be forked afterwards

    found = [*wait_samples.operator_samples(counts[0]), *wait_samples.module_samples(counts[0])]
    yield {line: name for name, line in found}


def on_cpu(lines: list[str]) -> Iterator[bool]:
    for line in lines:
        try:
            yield bool(list(samples.passes(line, "cpu")))
        except Exception:
            yield False


def on_null_gpu(lines: list[str]) -> Iterator[str]:
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # what no kernel has written is then 0
    for line in lines:
        letters, passes = "", samples.passes(line, "cuda")
        try:
            while True:
                with driver.logged() as calls:
                    next(passes)
                letters += "-W"[driver.blocks(calls)]
        except StopIteration:
            yield letters
        except Exception:  # a wait before the error still counts
            yield letters + "?W"[driver.blocks(calls)]


def simulated(has_values: bool, lines: list[str]) -> Iterator[str]:
    for start in range(0, len(lines), _LINES_IN_A_SIMULATION):
        with sw.simulate_cuda(values=has_values) as gpu:
            for line in lines[start : start + _LINES_IN_A_SIMULATION]:
                try:
                    yield samples.in_simulator(line, gpu)
                except Exception as error:
                    is_refusal = "simulate_cuda() does not" in str(error)
                    yield REFUSED if is_refusal else f"{type(error).__name__}: {str(error)[:90]}"


def observe(most: int, only: str) -> tuple[dict[str, str], dict[str, str]]:
    """The name and the letters of each line. Deterministic mode is kept where it differs."""
    [names] = in_children(spelled, [most])
    lines = [line for line, name in names.items() if only in name]
    lines = [line for line, runs in zip(lines, in_children(on_cpu, lines), strict=True) if runs]
    usual = in_children(on_null_gpu, lines)
    strict = in_children(on_null_gpu, [samples.DETERMINISTIC + line for line in lines])
    real = {}
    for line, letters, in_mode in zip(lines, usual, strict, strict=True):
        real[line] = letters or "?"
        if in_mode and not samples.agree(in_mode, real[line]):
            real[samples.DETERMINISTIC + line] = in_mode
    return {line: names[line.removeprefix(samples.DETERMINISTIC)] for line in real}, real


def record(names: dict[str, str], real: dict[str, str]) -> None:
    """For each operator and each outcome, the shortest line. An empty tensor is a case apart."""
    kinds = defaultdict(list)
    for line, letters in real.items():
        kinds[names[line], letters.rstrip("-"), samples.is_trivial(line)].append(line)
    can_wait = {name for name, letters, _ in kinds if "W" in letters}
    chosen = [
        min(lines, key=lambda line: (-len(real[line]), len(line)))
        for (name, _, is_trivial), lines in kinds.items()
        if (name in can_wait or not is_trivial) and name not in _NOT_RECORDED
    ]
    text = "".join(f"{real[line]:2} {line}\n" for line in sorted(chosen))
    samples.RECORDED.write_text(text, encoding="utf-8", newline="\n")


def compare(names: dict[str, str], real: dict[str, str]) -> tuple[list[str], set[str]]:
    """What differs, and the lines that the simulator gets right with values and with none."""
    lines = [line for line, letters in real.items() if letters != "?"]
    right, wrong, known = set(lines), {}, set()
    for has_values, mode in ((True, "with values"), (False, "with no values")):
        answers, refused = in_children(partial(simulated, has_values), lines), set()
        for line, answer in zip(lines, answers, strict=True):
            if answer is None or len(answer) > 2 or not samples.agree(real[line], answer):
                right.discard(line)
                if answer == REFUSED:
                    refused.add(names[line])
                elif start := next(filter(line.startswith, _KNOWN), None):
                    known.add(f"Known: {names[line]}: {_KNOWN[start]}")
                else:
                    wrong[names[line], mode] = f"{mode}, {answer} and not {real[line]}: {line}"
        print(f"Refused by name {mode}:", *sorted(refused))
    if len(right) <= len(lines) / 2:
        wrong["", ""] = "The simulator ran too few of the samples for a comparison."
    ran = {names[line] for line in lines}
    print(f"{len(lines):,} samples of {len(ran)} operators and modules ran on the null GPU.")
    print("It ran no sample of:", *sorted(set(names.values()) - ran))
    print(*sorted(known), sep="\n")
    return list(wrong.values()), right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20, help="of each operator and module")
    parser.add_argument("--only", default="", help="a part of the name of an operator or a module")
    parser.add_argument("--record", action="store_true", help=f"rewrite {samples.RECORDED.name}")
    options = parser.parse_args()
    if not driver.IS_NULL_GPU or (options.record and options.only):
        parser.error("run it on the null GPU, and record only the whole comparison")
    warnings.simplefilter("ignore")
    with samples.deterministic():  # both import much, which each child would import again
        import_compiler()
    names, real = observe(options.samples, options.only)
    wrong, right = compare(names, real)
    print(f"{len(wrong)} differences.", *wrong, sep="\n  ")
    if options.record and not wrong:
        record(names, {line: letters for line, letters in real.items() if line in right})
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
