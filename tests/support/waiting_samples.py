"""Runs a line of `waiting_samples.txt`, and finds out whether the host waits in it.

A line is Python, and makes its own tensors with the functions below. Making them never waits.
"""

import re
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

RECORDED = Path(__file__).with_suffix(".txt")  # by `trials/waits.py --record`
DETERMINISTIC = "deterministic: "


class Names(dict):
    """What a line can use."""

    def __init__(self, device):
        self.device, self.leaves = device, []
        self.random = torch.Generator().manual_seed(0)
        super().__init__(torch=torch, nn=torch.nn, F=torch.nn.functional, T=torch.Tensor)
        self.update(inf=torch.inf, nan=torch.nan, device=device, on=self.on)
        self.update(f=self.floats, g=self.with_gradient, i=self.integers, t=self.listed)

    def on(self, thing):
        moved = thing.to(self.device, non_blocking=True)
        if isinstance(moved, torch.nn.Module):
            self.leaves += moved.parameters()
        return moved

    def floats(self, *shape, dtype=torch.float32):
        return self.on((0.1 + 0.8 * torch.rand(shape, generator=self.random)).to(dtype))

    def with_gradient(self, *shape, **options):
        self.leaves.append(self.floats(*shape, **options).requires_grad_())
        return self.leaves[-1]

    def integers(self, low, high, *shape, dtype=torch.int64):
        return self.on(torch.randint(low, high + 1, shape, generator=self.random).to(dtype))

    def listed(self, values, dtype=None):
        return self.on(torch.tensor(values, dtype=dtype))


@contextmanager
def deterministic(is_on=True):
    torch.use_deterministic_algorithms(is_on, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def passes(line, device):
    """Runs the line, pauses, and then runs its backward pass, if it has one."""
    names = Names(device)
    with deterministic(line.startswith(DETERMINISTIC)):
        result = eval(line.removeprefix(DETERMINISTIC), names)
        yield
        outputs = [leaf for leaf in tree_leaves(result) if getattr(leaf, "requires_grad", False)]
        if outputs and names.leaves:
            ones = list(map(torch.ones_like, outputs))
            torch.autograd.grad(outputs, names.leaves, ones, allow_unused=True)
            yield


def in_simulator(line, gpu):
    """A letter for each pass: W if the host waits, and - if it does not."""
    letters, before = "", sum(sync.count for sync in gpu.syncs)
    for _ in passes(line, "cuda"):
        after = sum(sync.count for sync in gpu.syncs)
        letters, before = letters + "-W"[after > before], after
    return letters


def agree(recorded, simulated):
    """? is a pass that the null GPU could not finish, and no later pass was recorded."""
    pairs = zip(recorded, simulated.ljust(len(recorded), "-"), strict=False)
    return all(real in ("?", ours) for real, ours in pairs)


def is_trivial(line):
    """Whether its first tensor is a scalar or is empty. Many operators then take a short cut."""
    first = re.search(r"\b(?:[fg]\(|i\(\S+ -?\d+)([-\d, ]*)|\bt\((\[?)", line)
    if first is None or first[2]:
        return False
    sizes = re.findall(r"\d+", first[1] or "")
    return not sizes or "0" in sizes


def recorded():
    return {line[3:]: line[:2].strip() for line in RECORDED.read_text("utf-8").splitlines()}
