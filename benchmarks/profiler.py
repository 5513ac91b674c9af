"""`profile` and `values=False`, beside torch's MemTracker.

Run: .venv/bin/python benchmarks/profiler.py
"""

import gc
import re
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import torch
from language_models import LanguageModel, gpt2, seven_billion, train
from ratios import compare, report, seconds
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker

import stridewise as sw

GIB, TURNS = 2**30, 15
LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
Run = tuple[torch.nn.Module, torch.optim.Optimizer, torch.Tensor]


def prepared(model: torch.nn.Module, length: int, device: str = "cpu") -> Run:
    tokens = torch.randint(256, (1, length)).to(device)
    model = model if device == "cpu" else model.to(device)  # a fake model cannot be moved
    return model, torch.optim.AdamW(model.parameters()), tokens


def our_peak(run: Run) -> int:
    with sw.profile() as found:
        train(*run)
    return found.peak_bytes


def their_peak(run: Run) -> int:
    tracker: Any = MemTracker()
    tracker.track_external(*run)
    with tracker:
        train(*run)
    return int(tracker.get_tracker_snapshot("peak")[run[2].device]["Total"])


def same_step(what: str, make: Callable[[], Run]) -> list[bool]:
    train(*(run := make()))  # the first step makes the optimizer's state
    gc.collect()
    ours, theirs = our_peak(run), their_peak(run)
    detail = f"{ours:,} bytes against {theirs:,}"
    return [
        report(f"{what}, difference in the peak", abs(ours / theirs - 1), 0.01, detail),
        added_time(what, run),
    ]


def added_time(what: str, run: Run) -> bool:
    """The arithmetic is most of a step, and varies. So each side gets its best of many turns."""
    sides = (partial(train, *run), partial(our_peak, run), partial(their_peak, run))
    turns = [[seconds(side) for side in sides] for _ in range(TURNS)]
    plain, ours, theirs = (min(times) * 1000 for times in zip(*turns, strict=True))
    detail = f"{ours - plain:,.0f} ms against {theirs - plain:,.0f} ms, on top of {plain:,.0f} ms"
    if theirs <= plain:
        print(f"MISSED {what}, added time: the machine is too noisy to tell; {detail}")
        return False
    return report(f"{what}, added time", (ours - plain) / (theirs - plain), 0.25, detail)


def step_of_7b(how: str) -> float:
    """The seconds to build the model and take a step."""
    if how == "ours":
        with sw.simulate_cuda(values=False):
            return seconds(lambda: our_peak(prepared(seven_billion(), 2048, "cuda")))
    with FakeTensorMode():
        return seconds(lambda: their_peak(prepared(seven_billion(), 2048)))


def steps_of_llama(how: str) -> float:
    """The seconds to build transformers' Llama with 8 billion parameters, and take two steps."""
    transformers = import_module("transformers")
    llama, config = transformers.LlamaForCausalLM, transformers.LlamaConfig(**LLAMA_8B)

    def build(device: str) -> Run:
        with torch.device(device):
            model, tokens = llama(config), torch.randint(256, (1, 2048))
        return model, torch.optim.AdamW(model.parameters()), tokens

    def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, tokens: Any) -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def ours() -> None:
        with sw.simulate_cuda(values=False), sw.profile():
            run = build("cuda")
            for _ in range(2):
                step(*run)

    def theirs() -> None:
        with FakeTensorMode():
            run = build("cpu")
            tracker: Any = MemTracker()
            tracker.track_external(*run)
            with tracker:
                for _ in range(2):
                    step(*run)
                    tracker.reset_mod_stats()  # it refuses a second step otherwise

    return seconds(ours if how == "ours" else theirs)


LARGE_MODELS = {"7b": step_of_7b, "llama": steps_of_llama}


def in_this_process(model: str, how: str) -> int:
    """Prints the seconds, without the imports, and the process's peak in KiB."""
    with sw.simulate_cuda(), FakeTensorMode():  # both sides' imports
        pass
    taken = LARGE_MODELS[model](how)
    print(taken, re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return 0


def large_model(what: str, model: str, at_most: float, most_gib: float) -> list[bool]:
    def in_a_new_process(how: str) -> list[float]:
        command = [sys.executable, __file__, model, how]
        return list(map(float, subprocess.check_output(command).split()))

    pairs = [(in_a_new_process("ours"), in_a_new_process("theirs")) for _ in range(3)]
    ratio = median(ours[0] / theirs[0] for ours, theirs in pairs)
    times = f"{pairs[-1][0][0]:.1f} s against {pairs[-1][1][0]:.1f} s"
    resident = max(ours[1] for ours, _ in pairs) * 1024
    memory = f"{resident / 2**20:,.0f} MiB against {most_gib:g} GiB"
    return [
        report(f"{what}, time", ratio, at_most, times),
        report(f"{what}, memory", resident / (most_gib * GIB), 1, memory),
    ]


def many_steps(steps: int) -> None:
    run = prepared(LanguageModel(256, 32, 2, 2), 16)
    with sw.profile():
        for _ in range(steps):
            train(*run)


def python_heap(steps: int) -> int:
    """Apart from the list of all objects, which the profile makes once, at its start."""
    run = prepared(LanguageModel(256, 32, 2, 2), 16)
    with sw.profile():
        tracemalloc.start()
        for _ in range(steps):
            train(*run)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def small_gpt2() -> Run:
    """All its layers and operators, at a width where the arithmetic takes little time."""
    return prepared(LanguageModel(1024, 48, 12, 12), 32)


def main() -> int:
    met = same_step("a narrow GPT-2", small_gpt2)
    met += same_step("GPT-2", lambda: prepared(gpt2(), 256))
    met += large_model("a 7B step", "7b", 1, 1.5)
    if find_spec("transformers"):
        met += large_model("an 8B Llama and two steps", "llama", 0.035, 1)
    else:
        print("skipped: an 8B Llama and two steps. Install transformers to measure that goal.")
    met.append(compare("10x the steps", partial(many_steps, 300), partial(many_steps, 30), 12))
    few, many = python_heap(100), python_heap(1000)
    met.append(report("10x the steps, memory", many / few, 1.5, f"{many:,} bytes against {few:,}"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(in_this_process(*sys.argv[1:]) if sys.argv[1:] else main())
