"""Hides a real accelerator such as a Mac's MPS, which libraries would choose before "cuda"."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stridewise.cuda.adapter.patches.making import Patch, instead

_KINDS = ("mps", "xpu", "mtia")
# These modules remember which devices there are.
_REMEMBERING = ("transformers.utils.import_utils", "accelerate.utils.imports")
_LIGHTNING = ("lightning.fabric.accelerators.mps", "lightning_fabric.accelerators.mps")
_ABOUT_A_DEVICE = re.compile(rf"is_(torch_)?({'|'.join(_KINDS)}|cuda|accelerator|bf16|fp16|tf32)_")


@contextmanager
def answers_forgotten() -> Iterator[None]:
    """An answer from before the block is wrong in it, and one from the block is wrong after it."""
    _forget()
    try:
        yield
    finally:
        _forget()


def _forget() -> None:
    questions = [
        question
        for module in filter(None, map(sys.modules.get, _REMEMBERING))
        for name, question in vars(module).items()
        if _ABOUT_A_DEVICE.match(name)
    ]
    for module in filter(None, map(sys.modules.get, _LIGHTNING)):
        accelerator = getattr(module, "MPSAccelerator", None)
        questions.append(getattr(accelerator, "is_available", None))
    for question in questions:
        if hasattr(question, "cache_clear"):
            question.cache_clear()


def patches() -> Iterator[Patch]:
    yield instead("torch.backends.mps.is_available", lambda: False)
    for kind in _KINDS:
        yield instead(f"torch.{kind}.is_available", lambda: False)
        yield instead(f"torch.{kind}.device_count", lambda: 0)
