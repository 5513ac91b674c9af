"""The parts of torch and Python that no mode sees, replaced for as long as a simulation lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stridewise.cuda.adapter.patches import (
    bitsandbytes,
    builds,
    distributed,
    fast_path,
    gpu_packages,
    libraries,
    namespaces,
    other_devices,
    saving,
    sharding,
    sleeping,
    statistics,
    storages,
    supplied,
    triton_kernels,
    weights,
)
from stridewise.cuda.adapter.patches.imports import patched_once_imported

_PATCHERS = bitsandbytes.PATCHERS | builds.PATCHERS | supplied.PATCHERS | triton_kernels.PATCHERS
_PATCHERS |= sharding.PATCHERS
_ABSENT = object()
_prepared: list[tuple[Any, str, Any, Any]] = []  # each patch, with the original last


@contextmanager
def patched() -> Iterator[None]:
    """Making the patches takes longer than a short simulation, so they are kept."""
    if not _prepared or any(vars(it[0]).get(it[1], _ABSENT) is not it[3] for it in _prepared):
        modules = (
            builds,
            namespaces,
            statistics,
            storages,
            saving,
            libraries,
            sleeping,
            gpu_packages,
            fast_path,
            other_devices,
            distributed,
        )
        patches = {it[:2]: it[2] for module in modules for it in module.patches()}
        _prepared[:] = [(*at, new, vars(at[0]).get(at[1], _ABSENT)) for at, new in patches.items()]
    for owner, name, replacement, _ in _prepared:
        setattr(owner, name, replacement)
    try:
        with (
            gpu_packages.hub_kernels_off(),
            other_devices.answers_forgotten(),
            supplied.supplying(),
            patched_once_imported(_PATCHERS),
            weights.not_loaded(),
        ):
            yield
    finally:
        for owner, name, _, original in _prepared:
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
