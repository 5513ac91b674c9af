"""Calls of operators and modules, with the memory that torch's CUDA build needs for each.

A call is one Python expression. The same code measures it on the null GPU and on the simulator.
`trials/operators.py` chooses the calls and records the figures.
"""

import ast
import csv
import gc
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

import stridewise as sw

DATA = Path(__file__).parents[1] / "data"
VERSIONS = ("2.13", "2.14")
MIB = 2**20
ARCHITECTURES = {"a100-80gb": "80", "t4": "75", "l4": "89", "h100": "90"}
# MiB above the inputs. A call with no gradient has only the first two.
FIGURES = ("forward's peak", "alive after forward", "backward's peak", "alive after backward")


@dataclass
class Case:
    operator: str
    card: str
    call: str
    figures: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by version of torch


def read_cases(path=DATA / "operators.tsv"):
    with path.open(newline="") as file:
        return [
            Case(
                row["operator"],
                row["card"],
                row["call"],
                {name: tuple(map(int, row[name].split())) for name in VERSIONS if row[name]},
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]


def write_cases(cases, path=DATA / "operators.tsv"):
    with path.open("w", newline="") as file:
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        table.writerow(["operator", "card", *VERSIONS, "call"])
        for case in cases:
            figures = (" ".join(map(str, case.figures.get(name, ()))) for name in VERSIONS)
            table.writerow([case.operator, case.card, *figures, case.call])


def installed_version():
    return ".".join(torch.__version__.split(".")[:2])


def x(*shape, dtype=torch.float32, order=None, grad=True):
    """An input. `order` lists its dimensions from the outermost in memory to the innermost."""
    tensor = torch.empty_permuted(shape, order or [*range(len(shape))], dtype=dtype, device="cuda")
    return tensor.requires_grad_(grad and (dtype.is_floating_point or dtype.is_complex))


def module(kind, *args, dtype=torch.float32, **kwargs):
    with torch.device("cuda"), torch.backends.cudnn.flags(enabled=False):  # it would pack an LSTM
        return kind(*args, **kwargs).to("cuda", dtype)


def under(context, function):
    def run(*args, **kwargs):
        with context:
            return function(*args, **kwargs)

    return run


def summed(function):
    """The gradient of a sum is one number, expanded, and many kernels copy such a gradient."""

    def run(*args, **kwargs):
        results = filter(torch.is_tensor, tree_leaves(function(*args, **kwargs)))
        return [result.sum() if result.requires_grad else result for result in results]

    return run


_NAMES = {
    **{function.__name__: function for function in (x, module, under, summed)},
    **{name: getattr(torch, name) for name in ("nn", "Tensor", "inf", "nan")},
    "torch": torch,
    "F": torch.nn.functional,
    "parts": lambda function, /, *args, **kwargs: (function, args, kwargs),
}


def _parts_of(call):
    """The function and its arguments, which are made before anything is measured."""
    tree = ast.parse(call, mode="eval")
    tree.body.args.insert(0, tree.body.func)
    tree.body.func = ast.Name("parts", ast.Load())
    return eval(compile(ast.fix_missing_locations(tree), "<case>", "eval"), dict(_NAMES))


def _peak_and_alive(work):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = work()
    after = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()
    return result, tuple(round((nbytes - before) / MIB) for nbytes in after)


def measure(call):
    gc.collect(1)
    torch.cuda.empty_cache()
    with warnings.catch_warnings(action="ignore"):
        function, args, kwargs = _parts_of(call)
        result, forward = _peak_and_alive(lambda: function(*args, **kwargs))
        outputs = [leaf for leaf in tree_leaves(result) if getattr(leaf, "grad_fn", None)]
        if not outputs:
            return forward
        gradients = [torch.empty_like(output) for output in outputs]
        return forward + _peak_and_alive(lambda: torch.autograd.backward(outputs, gradients))[1]


def without_cudnn_attention():
    """The null GPU cannot run that kernel, which an H100 would choose first."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def give_cublas_its_workspaces():
    measure("F.linear(x(64, 64), x(64, 64), x(64))")


def is_close(simulated, real):
    return len(simulated) == len(real) and all(
        abs(ours - theirs) <= max(4, 0.05 * abs(theirs))
        for ours, theirs in zip(simulated, real, strict=True)
    )


def simulated(cases):
    """Each case with the simulator's figures, or with its error."""
    results = []
    for card in dict.fromkeys(case.card for case in cases):
        with sw.simulate_cuda("4TiB", values=False, gpu=card), without_cudnn_attention():
            give_cublas_its_workspaces()
            for case in (case for case in cases if case.card == card):
                try:
                    results.append((case, measure(case.call)))
                except Exception as error:
                    results.append((case, f"{type(error).__name__}: {error}"))
    return results
