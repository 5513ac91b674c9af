"""Runs PyTorch's own samples of every operator and module on the simulated GPU and on the CPU."""

import argparse
import gc
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map

import stridewise as sw

Case = tuple[str, Callable[[str], Any]]  # a name, and a function of the device
# Their results are uninitialised memory.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
# In evaluation, a GPU returns the statistics, as the meta kernel does. The CPU leaves them empty.
LARGER_ON_A_GPU = ("native_batch_norm", "_native_batch_norm_legit")
# On a GPU too, these arguments must stay on the CPU.
HOST_ARGUMENTS = {"tensor_split": 1}


def placed(device: str, values: Any) -> Any:
    def place(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided:
                return value.to(device)
            # The whole storage moves, because a sample may be a view with gaps.
            whole = value.new_empty(0).set_(value.untyped_storage()).detach().to(device, copy=True)
            view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
            return view.requires_grad_(value.requires_grad)
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

    return tree_map(place, values, is_leaf=lambda it: isinstance(it, torch.Size))


def with_gradients(result: Any, inputs: Any) -> list[Any]:
    outputs = [it for it in tree_leaves(result) if getattr(it, "requires_grad", False)]
    leaves = [it for it in tree_leaves(inputs) if getattr(it, "requires_grad", False)]
    if not outputs or not leaves:
        return [result]
    total = sum(it.abs().sum() for it in outputs)
    return [result, torch.autograd.grad(total, leaves, allow_unused=True)]


def operator_cases(samples_of_each: int) -> Iterator[Case]:
    for op in op_db:
        supported = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
        dtype = next(
            (it for it in (torch.float32, torch.int64, torch.cfloat) if it in supported), 0
        )
        if not dtype or op.name.startswith(UNDEFINED) or op.name.startswith("jiterator"):
            continue
        learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        samples = op.sample_inputs("cpu", dtype, requires_grad=learns and dtype != torch.int64)
        for sample in islice(samples, samples_of_each):

            def run(device: str, op: Any = op, sample: Any = sample) -> Any:
                args, kwargs = placed(device, ([sample.input, *sample.args], sample.kwargs))
                if (position := HOST_ARGUMENTS.get(op.name)) is not None:
                    args[position] = sample.args[position - 1]
                return with_gradients(op(*args, **kwargs), args)

            yield op.full_name, run


def module_cases(samples_of_each: int) -> Iterator[Case]:
    for info in module_db:
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
        for sample in islice(info.module_inputs_func(info, **options), samples_of_each):
            if sample.forward_input is None:
                continue

            def run(device: str, info: Any = info, sample: Any = sample) -> Any:
                made, given = deepcopy(sample.constructor_input), sample.forward_input
                module = info.module_cls(*made.args, **made.kwargs).to(device)
                args, kwargs = placed(device, (given.args, given.kwargs))
                return with_gradients(module(*args, **kwargs), [args, list(module.parameters())])

            yield info.name, run


def shapes(result: Any) -> list[Any]:
    leaves = tree_leaves(result)
    return [(it.shape, it.dtype) if torch.is_tensor(it) else type(it) for it in leaves]


def outcome(run: Callable[[str], Any], has_values: bool) -> tuple[str, str]:
    try:
        torch.manual_seed(0)
        expected = run("cpu")
    except Exception as error:
        return "fails on the CPU too", str(error)
    try:
        with sw.simulate_cuda(values=has_values) as gpu:
            torch.manual_seed(0)
            got = run("cuda")
            on_host = [it for it in tree_leaves(got) if torch.is_tensor(it) and not it.is_cuda]
    except Exception as error:
        is_refusal = isinstance(error, NotImplementedError) and "simulate_cuda" in str(error)
        return "refused by name" if is_refusal else "WRONG", f"{type(error).__name__}: {error}"
    if has_values:
        try:
            torch.testing.assert_close(got, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
        except AssertionError as error:
            return "WRONG", str(error)
    elif shapes(got) != shapes(expected):
        if any("largest size" in it for it in gpu.notes):
            return "bounded, with a note", ""
        return "WRONG", f"{shapes(got)}, not {shapes(expected)}"
    if gpu.races or (on_host and gpu.timeline.operations):
        return "WRONG", "a false race" if gpu.races else "a result is on the CPU"
    return "the same as the CPU", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-values", action="store_true", help="compare only shapes and dtypes")
    parser.add_argument("--samples", type=int, default=30, help="of each operator and module")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # a block with no values looks through all objects, and the databases have many
    wrong: dict[str, str] = {}
    for title, cases in (("operators", operator_cases), ("modules", module_cases)):
        counts, names = Counter[str](), set()
        for name, run in cases(options.samples):
            if options.no_values and name in LARGER_ON_A_GPU:
                continue
            verdict, why = outcome(run, not options.no_values)
            counts[verdict] += 1
            names.add(name)
            if verdict == "WRONG":
                wrong[name] = why
        print(f"{len(names)} {title}:", ", ".join(f"{n} {it}" for it, n in counts.most_common()))
    for name, why in wrong.items():
        print(f"  {name}: {' '.join(why.split())[:150]}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
