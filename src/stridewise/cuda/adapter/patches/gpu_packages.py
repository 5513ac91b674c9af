"""Packages of kernels that only a real GPU can run. Libraries use plain torch without them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise._text.frames import is_installed
from stridewise.cuda.adapter import active
from stridewise.cuda.adapter.patches.making import Patch, around
from stridewise.cuda.guesses import Guess

_PACKAGES = ("triton", "xformers")
_HIDDEN = (
    "A library asked whether the package {} is installed, and was told that it is not. Its kernels "
    "need a real GPU. So the library may have used other code than it would on a GPU."
)
_HUB_SWITCH = "USE_HUB_KERNELS"
_NO_HUB = "Kernels from the Hugging Face Hub were switched off, because they need a real GPU."


@contextmanager
def hub_kernels_off() -> Iterator[None]:
    """Otherwise transformers downloads CUDA kernels for any model that it loads onto a GPU."""
    if _HUB_SWITCH in os.environ:
        yield
        return
    os.environ[_HUB_SWITCH] = "NO"
    try:
        yield
    finally:
        os.environ.pop(_HUB_SWITCH, None)
        if "transformers.integrations.hub_kernels" in sys.modules:
            active.require().note(_NO_HUB)


def _find_spec(original: Any, name: str, package: str | None = None) -> Any:
    spec = original(name, package)
    if spec is None or name not in _PACKAGES or not is_installed(spec.origin or ""):
        return spec
    active.require().note(_HIDDEN.format(name), None if name == "triton" else Guess.OTHER_KERNEL)
    return None


def patches() -> Iterator[Patch]:
    yield around("importlib.util.find_spec")(_find_spec)
