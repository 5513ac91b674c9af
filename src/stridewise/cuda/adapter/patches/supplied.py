"""Packages that a computer with no GPU usually lacks: we supply flash_attn, and ask for Triton.

A program that only tests whether such a package is installed gets the true answer.
"""

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from stridewise._text.frames import frames_from
from stridewise.cuda.adapter.patches.flash_attn import interface, padding
from stridewise.cuda.adapter.patches.imports import Patcher, finding_first, spec_after
from stridewise.cuda.adapter.patches.making import Patch, around, refuser
from stridewise.cuda.adapter.refusals import NotSimulatedError, refusal

_PACKAGE, _VERSION = "flash_attn", "2.8.3"
_MODULES = {
    _PACKAGE: interface,
    f"{_PACKAGE}.flash_attn_interface": interface,
    f"{_PACKAGE}.bert_padding": padding,
}
_FUNCTIONS = ("flash_attn_", "_flash_attn_", "_wrapped_flash_attn_", "unpad_", "index_")
_FLASH = "flash_attention_2"
_FLASH_ON_THE_HUB = ("kernels-community/flash-attn", "kernels-community/flash-attn2")
_FILES = {"METADATA": f"Name: {_PACKAGE}\nVersion: {_VERSION}\n", "top_level.txt": _PACKAGE}
_CHECKS_IMPORTS = "transformers.dynamic_module_utils"  # it tries those that a model must have
_IMPORTING = ("importlib", "_frozen_importlib", "stridewise.cuda", "stridewise.running")


class _NotSuppliedError(ModuleNotFoundError, NotSimulatedError):
    """A program that can do without the module catches this as usual."""


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_demanded() -> bool:
    """Whether the code that asks for a package cannot go on without it."""
    is_a_search = False
    for frame in frames_from(sys._getframe()):
        module = _module_of(frame)
        if not module.startswith(_IMPORTING):
            return module == _CHECKS_IMPORTS or not (
                is_a_search or _is_in_a_try(frame.f_code, frame.f_lineno)
            )
        is_a_search |= module == "importlib.util"
    return False


@lru_cache(256)
def _is_in_a_try(code: CodeType, lineno: int) -> bool:
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return False
    return any(
        node.body[0].lineno <= lineno < node.handlers[0].lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and node.handlers
    )


def _missing(module: str, name: str) -> Any:
    """The functions that we lack can be imported, and refuse when they are called."""
    if name.startswith(_FUNCTIONS) and f"{module}.{name}" not in _MODULES:
        return refuser(f"{module}.{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Metadata(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Supplier(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "triton" and name.partition(".")[0] != _PACKAGE:
            return None
        real = spec_after(self, name, path)
        if name in _MODULES and (real or path is not None or _is_demanded()):
            return self.stand_in(name, path)
        if real is None and _is_demanded():
            what = refusal(f"{name} unless it is installed", "Install it, or run this on a GPU.")
            raise _NotSuppliedError(*what.args, name=name)
        return real

    def stand_in(self, name: str, path: Any) -> ModuleSpec:
        spec = ModuleSpec(name, self, origin=_MODULES[name].__file__)
        if name == _PACKAGE:  # its other modules are the real ones, if it is installed
            real = spec_after(self, name, path)
            spec.submodule_search_locations = (real and real.submodule_search_locations) or []
        return spec

    def exec_module(self, module: ModuleType) -> None:
        ours = _MODULES[module.__name__]
        vars(module).update({name: getattr(ours, name) for name in ours.__all__})
        vars(module).update(__version__=_VERSION, __getattr__=partial(_missing, module.__name__))

    def find_distributions(self, context: Any = None) -> list[Distribution]:
        is_ours = (getattr(context, "name", None) or _PACKAGE).replace("-", "_") == _PACKAGE
        return [_Metadata()] if is_ours and _PACKAGE in sys.modules else []


def _forget_answers_of_transformers() -> None:
    if module := sys.modules.get("transformers.utils.import_utils"):
        for name, function in list(vars(module).items()):
            if ("flash" in name or "distribution" in name) and hasattr(function, "cache_clear"):
                function.cache_clear()


def _choose_attention(
    original: Any, model: Any, attn_implementation: str | None, *args: Any, **kwargs: Any
) -> Any:
    """Transformers tests for the package first, even for a model that must have it."""
    name = _FLASH if attn_implementation in _FLASH_ON_THE_HUB else attn_implementation
    if name and name != _FLASH and ("/" in name or "flash_attention" in name):
        raise refusal(f'attn_implementation="{name}"', f'Use "{_FLASH}" or "sdpa".')
    if name == _FLASH and _PACKAGE not in sys.modules:
        supplier = next(finder for finder in sys.meta_path if isinstance(finder, _Supplier))
        sys.modules[_PACKAGE] = module = module_from_spec(supplier.stand_in(_PACKAGE, None))
        supplier.exec_module(module)
        _forget_answers_of_transformers()
    return original(model, name, *args, **kwargs)


def _in_transformers(module: ModuleType) -> Iterator[Patch]:
    method = "_check_and_adjust_attn_implementation"
    if hasattr(getattr(module, "PreTrainedModel", None), method):
        yield around(f"{module.__name__}.PreTrainedModel.{method}")(_choose_attention)


def _in_its_flash_attention(module: ModuleType) -> Iterator[Patch]:
    """It keeps the functions that it has imported, and must not mix ours with the real ones."""
    if hasattr(module, "_loaded_implementation"):
        yield module, "_loaded_implementation", None


PATCHERS: dict[str, Patcher] = {
    "transformers.modeling_utils": _in_transformers,
    "transformers.modeling_flash_attention_utils": _in_its_flash_attention,
}


def _take_out_modules() -> dict[str, ModuleType]:
    if _PACKAGE not in sys.modules:
        return {}
    names = [name for name in list(sys.modules) if name.partition(".")[0] == _PACKAGE]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def supplying() -> Iterator[None]:
    real = _take_out_modules()
    try:
        with finding_first(_Supplier()):
            yield
    finally:
        if _take_out_modules():
            _forget_answers_of_transformers()
        sys.modules.update(real)
