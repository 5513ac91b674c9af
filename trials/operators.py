"""Records what each operator and module needs on the null GPU, as test data. Run it there.

It measures the calls that have no figures for the installed version of torch.
"""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import operator_cases
from operator_cases import ARCHITECTURES, Case

Figures = tuple[int, ...]

# The null GPU runs these, but its figures mean nothing: it reads every mask as all False.
_SIZED_BY_VALUES = re.compile(
    r"\.(argwhere|bincount|combinations|masked_s(elect|catter)|nonzero|to_sparse|unique\w*)\)?\("
    r"|num_classes=-1|ctc_loss.*int64\), x.*int64\), x"
    r"|(masked|index)_fill.*, x\(\)\)$|index_put.*\(x\([\d, ]*dtype=torch.bool"
)
_MOST_MIB = 64 * 1024
_SPARE_SAMPLES = 3
_MOST_SECONDS = 5


class NullGpu:
    """Another process, because a call that needs values can crash there."""

    def __init__(self) -> None:
        self._pools: dict[str, ProcessPoolExecutor] = {}
        self.measure = cache(self._measure)

    def _measure(self, card: str, call: str) -> Figures | None:
        if card not in self._pools:
            spawn = multiprocessing.get_context("spawn")
            self._pools[card] = ProcessPoolExecutor(1, spawn, _start, (ARCHITECTURES[card],))
        try:
            return self._pools[card].submit(_measure, call).result()
        except BrokenExecutor:
            del self._pools[card]
            return None


def _start(architecture: str) -> None:
    os.environ |= {"NULL_GPU_SM": architecture, "NULL_GPU_MIB": str(4 * _MOST_MIB)}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the allocator warns of each call that is too big
    operator_cases.give_cublas_its_workspaces()
    gc.freeze()


def _measure(call: str) -> Figures | None:
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)  # millions of tiny steps
    try:
        with operator_cases.without_cudnn_attention():
            figures: Figures = operator_cases.measure(call)
    except Exception:
        return None
    finally:
        faulthandler.cancel_dump_traceback_later()
    return figures if max(figures) <= _MOST_MIB else None


def from_the_databases(gpu: NullGpu, seed: int) -> Iterator[Case]:
    from operator_samples import calls_of, groups

    card = next(iter(ARCHITECTURES))
    for name, wanted in groups(seed):
        taken: list[str] = []
        for samples, count in wanted:
            enough = len(taken) + count
            for sample in samples[: count + _SPARE_SAMPLES]:
                call = next((call for call in calls_of(sample) if gpu.measure(card, call)), None)
                if call and call not in taken:
                    taken.append(call)
                if len(taken) == enough:
                    break
            if not taken:  # it needs a library that the null GPU does not have
                break
        print(name, len(taken), flush=True)
        yield from (Case(name, card, call) for call in taken or [""])


def everyday() -> Iterator[Case]:
    from everyday_calls import attention_calls, convolution_calls, other_calls

    for name, call in (*other_calls(), *convolution_calls()):
        yield from (
            Case(name, card, call) for card in list(ARCHITECTURES)[: 4 if name == "sum" else 1]
        )
    for card in ARCHITECTURES:
        name = "nn.functional.scaled_dot_product_attention"
        yield from (Case(name, card, call) for call in attention_calls())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--choose", type=int, metavar="SEED", help="choose the calls again first")
    parser.add_argument("--file", type=Path, default=operator_cases.DATA / "operators.tsv")
    options, gpu = parser.parse_args(), NullGpu()
    if options.choose is None:
        cases = operator_cases.read_cases(options.file)
    else:
        cases = list(from_the_databases(gpu, options.choose))
    known = {(case.card, case.call) for case in cases}
    cases += [case for case in everyday() if (case.card, case.call) not in known]
    version = operator_cases.installed_version()
    for case in cases:
        if _SIZED_BY_VALUES.search(case.call):
            case.figures = {}
        elif case.call and not case.figures.get(version):
            case.figures[version] = gpu.measure(case.card, case.call) or ()
    measured = {case.operator for case in cases if case.figures}
    cases = [case for case in cases if case.call or case.operator not in measured]
    operator_cases.write_cases(sorted(cases, key=lambda case: case.operator), options.file)


if __name__ == "__main__":
    main()
